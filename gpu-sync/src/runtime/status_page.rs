//! A stream's status page: pinned words through which its kernels and the host talk.
//!
//! The device writes the sequence number of the last work to have started or ended, and a report if
//! a kernel fails. The host writes cancels, heartbeats and the end of a stream wait. The device's
//! side is `watch.cuh` and `report.cuh`.

#![allow(unsafe_code)]

use std::mem::offset_of;

use crate::base::abi::{self, StatusRecord};
use crate::base::sync::{AtomicU64, Mutex, Ordering, rank};
use crate::driver::pool::{PinnedBlock, PinnedPool};
use crate::driver::{Address, Current, trace};
use crate::error::{Error, LongWait, Result};
use crate::runtime::kernel_name::KernelName;

/// The first piece of a stream's work to fail. All that follows it fails too.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) sequence: u64,
    pub(crate) error: Error,
}

impl Failure {
    /// The earlier of two failures, or `first` if both are of the same work.
    pub(crate) fn earliest(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        first.into_iter().chain(second).min_by_key(|failure| failure.sequence)
    }
}

/// How much of a report the device has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReportStage {
    /// The faulting thread has not yet left its kernel.
    Begun,
    /// A child grid failed to launch. The report counts such grids until the work has ended.
    Counting,
    Complete,
}

/// A word of the status page that holds the sequence number of the last work to have got that far.
/// Its value is the word's offset.
#[derive(Clone, Copy, Debug)]
#[repr(usize)]
pub(crate) enum Milestone {
    Started = offset_of!(StatusRecord, started),
    /// A graph has started. Its kernels read their sequence number here.
    Replaying = offset_of!(StatusRecord, replay),
    /// The stream has stopped ahead of the work, for the host to check that its input succeeded.
    Arrived = offset_of!(StatusRecord, arrived),
    /// The host has let the stream go on. Only the host writes this.
    Opened = offset_of!(StatusRecord, opened),
    Finished = offset_of!(StatusRecord, finished),
    /// The work has ended, and a waiting thread asked the stream to say so. That thread does not
    /// hold the stream's lock, so its write may land behind later work's. In `Finished`, that would
    /// lower the number.
    Reached = offset_of!(StatusRecord, reached),
}

/// The words through which one stream's kernels and the host tell each other things. Using them
/// takes no driver call, so it works while the driver is blocked and after the context has died.
#[derive(Debug)]
#[repr(align(64))] // Release tasks spin on it, while other threads change its `Arc`'s count.
pub(crate) struct StatusPage {
    record: PinnedBlock,
    /// The last work that a query of the driver has shown to have ended.
    ended: AtomicU64,
    /// The stamp of the last long wait of a kernel's that was traced.
    traced_stamp: AtomicU64,
    /// A long wait of the stream's own: for a signal, or at a host step.
    stream_wait: Mutex<rank::StreamWait, Option<LongWait>>,
}

const CANCEL_FROM: usize = offset_of!(StatusRecord, cancel_from);
const HOST_FAILED: usize = offset_of!(StatusRecord, host_failed);
const REPORT_STAGE: usize = offset_of!(StatusRecord, report_stage);
const REPORT: usize = offset_of!(StatusRecord, report);
const REPORT_WORDS: usize = size_of::<abi::Report>() / 8;

impl StatusPage {
    pub(crate) fn new(pool: &'static PinnedPool, current: &Current<'_>) -> Result<Self> {
        let record = pool.take_zeroed(current, size_of::<StatusRecord>())?;
        let status_page = Self {
            record,
            ended: AtomicU64::new(0),
            traced_stamp: AtomicU64::new(0),
            stream_wait: Mutex::default(),
        };
        // Kernels that have no sequence number read this one, so cancelling from 1 reaches them.
        status_page.word(Milestone::Replaying as usize).store(1, Ordering::Relaxed);
        Ok(status_page)
    }

    /// The word at `offset` bytes.
    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the block is that large, aligned and initialised. Atomics allow the device's
        // writes, and the host uses it in no other way.
        let words: &[_; size_of::<StatusRecord>() / 8] =
            unsafe { self.record.start().cast().as_ref() };
        &words[offset / 8]
    }

    #[inline]
    fn last_at(&self, milestone: Milestone) -> u64 {
        self.word(milestone as usize).load(Ordering::Acquire)
    }

    pub(crate) fn address(&self) -> Address {
        self.record.address()
    }

    pub(crate) fn address_of(&self, milestone: Milestone) -> Address {
        self.address() + milestone as Address
    }

    /// The address of the *host-failed byte*, which says that the stream had failed by the end of
    /// some wait for the host.
    pub(crate) fn host_failed_address(&self) -> Address {
        self.address() + HOST_FAILED as Address
    }

    /// Sets the host-failed byte. The following [`open`](Self::open) publishes it.
    pub(crate) fn set_host_failed(&self) {
        self.word(HOST_FAILED).store(1, Ordering::Relaxed);
    }

    /// Ends the stream wait that has started. The work behind it sees all the caller's writes.
    pub(crate) fn open(&self, sequence: u64) {
        self.word(Milestone::Opened as usize).store(sequence, Ordering::Release);
    }

    /// Sets the heartbeat: a number that changes while the process runs, or 0 for none. It
    /// publishes no other data.
    pub(crate) fn set_heartbeat(&self, beats: u32) {
        self.word(offset_of!(StatusRecord, heartbeat)).store(beats.into(), Ordering::Relaxed);
    }

    /// The last work to have reached [`Milestone::Arrived`].
    pub(crate) fn arrived(&self) -> u64 {
        self.last_at(Milestone::Arrived)
    }

    /// The last work whose wait the host has ended.
    pub(crate) fn opened(&self) -> u64 {
        self.last_at(Milestone::Opened)
    }

    /// The last work to have reported that it has started.
    pub(crate) fn started(&self) -> u64 {
        self.last_at(Milestone::Started)
    }

    /// Whether the work is known to have ended. If so, its writes and all earlier work's are
    /// visible.
    #[inline]
    pub(crate) fn has_ended(&self, sequence: u64) -> bool {
        self.ended.load(Ordering::Acquire) >= sequence
            || self.last_at(Milestone::Finished) >= sequence
            || self.last_at(Milestone::Reached) >= sequence
    }

    pub(crate) fn note_ended(&self, sequence: u64) {
        self.ended.fetch_max(sequence, Ordering::Release);
    }

    /// Cancels `sequence` and all that follows. The word publishes no other data, and callers hold
    /// the epoch's lock, so the load and the store do not race.
    pub(crate) fn cancel_from(&self, sequence: u64) {
        if self.first_cancelled().is_none_or(|first| sequence < first) {
            self.word(CANCEL_FROM).store(sequence, Ordering::Relaxed);
        }
    }

    pub(crate) fn first_cancelled(&self) -> Option<u64> {
        Some(self.word(CANCEL_FROM).load(Ordering::Acquire)).filter(|&sequence| sequence != 0)
    }

    /// The stage of a report on `sequence` or earlier work. Reading that acquires the rest of the
    /// report.
    #[inline]
    pub(crate) fn report_through(&self, sequence: u64) -> Option<ReportStage> {
        let stage = match self.word(REPORT_STAGE).load(Ordering::Acquire) {
            abi::REPORT_CLAIMED => ReportStage::Begun,
            abi::REPORT_COMPLETE if self.is_of_lost_launch() => ReportStage::Counting,
            abi::REPORT_COMPLETE => ReportStage::Complete,
            _ => return None,
        };
        (self.word(REPORT).load(Ordering::Relaxed) <= sequence).then_some(stage)
    }

    fn is_of_lost_launch(&self) -> bool {
        let kernel_and_fault = self.word(REPORT + offset_of!(abi::Report, kernel));
        let [_, fault]: [u32; 2] = bytemuck::cast(kernel_and_fault.load(Ordering::Relaxed));
        fault == abi::Fault::Launch as u32
    }

    /// The report so far, if there is one.
    pub(crate) fn report(&self) -> Option<(abi::Report, ReportStage)> {
        let stage = self.report_through(u64::MAX)?;
        Some((self.report_at(REPORT), stage))
    }

    /// The loads acquire, so that a later one cannot move ahead of them.
    fn report_at(&self, offset: usize) -> abi::Report {
        let word = |index: usize| self.word(offset + 8 * index).load(Ordering::Acquire);
        bytemuck::cast::<[u64; REPORT_WORDS], _>(std::array::from_fn(word))
    }

    /// A wait on the stream that has lasted long, and goes on. The first call to see it traces it.
    pub(crate) fn long_wait(&self) -> Option<LongWait> {
        let read_stamp =
            || self.word(offset_of!(StatusRecord, long_wait_stamp)).load(Ordering::Acquire);
        let stamp = read_stamp();
        if stamp == 0 {
            return self.stream_wait.lock().clone();
        }
        let raw = self.report_at(offset_of!(StatusRecord, long_wait));
        // Another wait may have been writing over it.
        let wait =
            LongWait::from_report(&raw, KernelName::look_up).filter(|_| read_stamp() == stamp)?;
        if self.traced_stamp.swap(stamp, Ordering::Relaxed) != stamp {
            trace::long_wait(wait.clone());
        }
        Some(wait)
    }

    /// Notes that a wait of the stream's own has lasted long; or with `None`, that it is over.
    pub(crate) fn set_stream_wait(&self, wait: Option<LongWait>) {
        *self.stream_wait.lock() = wait;
    }

    /// The low bits of the heartbeat at which every thread of the running work was last seen to be
    /// blocked, or 0.
    pub(crate) fn blocked_at(&self) -> u16 {
        self.word(offset_of!(StatusRecord, blocked_at)).load(Ordering::Relaxed) as u16
    }

    /// A wrapping count of the times that a blocked block had been released, as of
    /// [`blocked_at`](Self::blocked_at).
    pub(crate) fn releases(&self) -> u16 {
        (self.word(offset_of!(StatusRecord, blocked_at)).load(Ordering::Relaxed) >> 16) as u16
    }

    /// Tells kernels which of their waits can never end. See `abi::StatusRecord::deadlocked`.
    pub(crate) fn set_deadlocked(&self, key: u64) {
        self.word(offset_of!(StatusRecord, deadlocked)).store(key, Ordering::Relaxed);
    }

    /// Whether [`failure`](Self::failure) would find one.
    #[inline]
    pub(crate) fn shows_failure(&self) -> bool {
        self.word(REPORT_STAGE).load(Ordering::Acquire) != 0 || self.first_cancelled().is_some()
    }

    /// The first failure that the page shows: a report or a cancel. `sequence_of` says which work a
    /// report belongs to.
    pub(crate) fn failure(&self, sequence_of: impl FnOnce(&abi::Report) -> u64) -> Option<Failure> {
        let reported = self.report().map(|(report, stage)| {
            let error =
                Error::from_report(&report, stage != ReportStage::Begun, KernelName::look_up);
            Failure { sequence: sequence_of(&report), error }
        });
        let cancelled = |sequence| Failure { sequence, error: Error::Cancelled };
        Failure::earliest(reported, self.first_cancelled().map(cancelled))
    }

    /// Forgets the failure of a stream that runs no kernel. A thread that then finds no failure here
    /// has acquired the epoch's own record of it.
    pub(crate) fn clear_failure(&self) {
        let report = (REPORT_STAGE..REPORT + 8 * REPORT_WORDS).step_by(8);
        for offset in report.chain([CANCEL_FROM, HOST_FAILED]) {
            self.word(offset).store(0, Ordering::Release);
        }
    }
}
