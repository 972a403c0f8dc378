//! Telling a stream's kernels of a failure that only the host knows of.
//!
//! Say a kernel on stream A fails, and a kernel on stream B reads its output and sends that through
//! a channel. B inherits the failure, but only on the host: its kernel sees a healthy stream, and
//! would send half-written data. So B waits just ahead of that kernel, until a release task has
//! read the outcome of A. If A has failed, the task sets the *host-failed byte* in B's status page.
//! B copies that into its stop flag on the device, so its kernels then send nothing.
//!
//! That wait needs only the release thread, so it does not count as a waiter.
//!
//! A stream wait or a host step that fails tells later kernels through the same byte.

#![allow(unsafe_code)]

use super::{ReleaseThreads, Submission, SyncPoint};
use crate::driver::ValueOperation::{Await, Write};
use crate::error::{Error, Result};
use crate::runtime::status_page::Milestone;

impl Submission<'_> {
    /// Notes that this work may fail for a reason that its stream's kernels cannot see.
    pub(super) fn note_unchecked_input(&mut self) {
        let (first, last) = self.queue.unchecked.unwrap_or((self.sequence, self.sequence));
        self.queue.unchecked = Some((first.min(self.sequence), last.max(self.sequence)));
    }

    /// Fails this work and all that follows, for a reason that the host has found.
    pub(crate) fn fail(&mut self, error: Error) {
        self.queue.epoch.fail(self.sequence, error);
        self.note_unchecked_input();
    }

    /// Makes the kernels that are queued next find the stream stopped, if it has failed by then.
    /// Called once this work follows all that it must.
    pub(crate) fn stop_if_input_fails(&mut self) -> Result<()> {
        let sequence = self.sequence;
        if let Some((first, last)) = self.queue.unchecked.filter(|&(first, _)| first <= sequence) {
            if !self.queue.epoch.has_input_succeeded(first..=sequence) {
                // The check may wait, so the end of earlier work must be visible without it.
                self.mark_earlier_work()?;
                self.await_input_check()?;
            }
            // Held work behind this may have inputs of its own.
            self.queue.unchecked = (last > sequence).then_some((sequence + 1, last));
        }
        self.forward_host_failure()
    }

    /// Notes that the host may fail the stream during this work.
    pub(crate) fn note_host_may_fail(&mut self) {
        self.queue.host_may_have_failed = true;
    }

    /// Queues a copy of the host-failed byte to the device, if that may have been set. Kernels
    /// behind a wait that failed must find the stream stopped, so that they send nothing. The copy
    /// is put off until there is such a kernel.
    #[inline]
    pub(crate) fn forward_host_failure(&mut self) -> Result<()> {
        if self.queue.host_may_have_failed { self.copy_host_failure() } else { Ok(()) }
    }

    #[cold]
    fn copy_host_failure(&mut self) -> Result<()> {
        // Held work that failed has set the device's byte alone, and a copy would clear that.
        if !self.queue.is_stopped {
            self.timeline.copy_host_failed(&self.enter()?, self.stream())?;
        }
        self.queue.host_may_have_failed = false;
        Ok(())
    }

    fn await_input_check(&mut self) -> Result<()> {
        let release_threads = ReleaseThreads::get()?;
        let SyncPoint { epoch, sequence } = self.point();
        let status_page = &self.timeline.status_page;
        let operations = [
            Write(status_page.address_of(Milestone::Arrived), sequence),
            Await(status_page.address_of(Milestone::Opened), sequence),
        ];
        // SAFETY: both words are in the status page, which the timeline keeps until its stream has
        // drained.
        unsafe { self.enter()?.operate_on_values(self.stream(), operations) }?;
        release_threads.add(&self.point(), move || {
            let status_page = &epoch.timeline.status_page;
            if status_page.arrived() < sequence {
                return false;
            }
            if epoch.outcome_so_far(sequence).is_err() {
                status_page.set_host_failed();
            }
            status_page.open(sequence);
            true
        });
        self.note_host_may_fail();
        Ok(())
    }
}
