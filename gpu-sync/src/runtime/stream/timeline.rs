//! How far a stream has got.
//!
//! Each piece of work has a *sequence number*, from 1. Queueing it records no event. To learn that
//! it has ended, or to make another stream wait for it, we use a *marker*: usually an event
//! recorded later on the same stream. A marker is put ahead of anything that may block, so the
//! first marker after some work never waits for more than kernels that end by themselves.
//!
//! Say that stream A has kernels 1 and 2, and then a waiter, 3. Stream B is to read the output of
//! 1, and then release the waiter. An event recorded now would be behind 3, and B would deadlock.
//! But queueing 3 put a marker after 2, so B waits for that.
//!
//! A borrowed stream's owner may begin to capture it at any time, and any call of ours on it would
//! then ruin that capture. So each piece of work on it gets its marker at once, and only those
//! markers are queried.

use std::collections::VecDeque;

use super::spares::Spares;
use super::starts::Starts;
use crate::base::abi;
use crate::base::sync::{Arc, AtomicBool, AtomicU64, Mutex, Ordering, rank};
use crate::driver::ValueOperation::Await;
use crate::driver::pool::Lease;
use crate::driver::{Address, Current, Pattern, RawEvent, RawStream};
use crate::error::Result;
use crate::runtime::admission::QueryStream;
use crate::runtime::device::{DeviceBlock, Gpu, StreamPool};
use crate::runtime::status_page::{Milestone, StatusPage};
use crate::runtime::threads::{OrderedTasks, SerialQueue};

/// Enough for a full launch queue, so that launches do not allocate.
const USUAL_MARKERS: usize = 16;

/// A point in a stream that the host can ask about, and other streams can wait for.
#[derive(Debug)]
pub(super) struct Marker {
    /// When it has fired, this work has ended.
    sequence: u64,
    kind: MarkerKind,
}

#[derive(Debug)]
enum MarkerKind {
    Event(Lease<RawEvent>),
    /// No event: the marker fires when this later work reports its start. That saves recording one.
    Started(u64),
}

/// Who owns a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ownership {
    /// Ours, for the user.
    Own,
    /// A job's or a service's, which passes its failure on to the plan's stream.
    Private,
    /// Another library's.
    Borrowed,
}

/// One stream's progress. It is dropped only after the stream has [drained](Self::has_drained).
#[derive(Debug)]
pub(crate) struct Timeline {
    pub(crate) gpu: Gpu,
    pub(crate) raw: Lease<RawStream>,
    /// After `raw`, so that it is dropped later.
    pub(crate) stream_pool: Arc<StreamPool>,
    pub(crate) status_page: Arc<StatusPage>,
    ownership: Ownership,
    /// The device's copy of the stream's state, where kernels look for a failure.
    status_state: DeviceBlock,
    accepted: AtomicU64,
    submitted: AtomicU64,
    /// The last held work that a live waiter is known to need. It is only a hint.
    pub(super) needed: AtomicU64,
    pub(super) starts: Starts,
    pub(crate) spares: Spares,
    last_waiter: AtomicU64,
    /// [`request_end_report`](Self::request_end_report) has queued a write, which belongs to no
    /// work. It changes under the markers' lock.
    was_report_requested: AtomicBool,
    /// In order. The lock also keeps an event from being reused while it is waited for.
    markers: Mutex<rank::Markers, VecDeque<Marker>>,
    pub(super) release_tasks: Arc<OrderedTasks>,
    /// The query thread has a task that queries this stream on behalf of its release tasks.
    pub(super) is_queried: AtomicBool,
    /// The query thread's tasks for futures and callbacks.
    pub(crate) completions: Arc<OrderedTasks>,
    pub(crate) callbacks: Arc<SerialQueue>,
}

impl Timeline {
    /// What a trace calls it.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        self.raw.handle().addr()
    }

    /// The caller must zero the status state.
    pub(super) fn new(
        gpu: Gpu,
        stream_pool: &Arc<StreamPool>,
        raw: Lease<RawStream>,
        ownership: Ownership,
    ) -> Result<Self> {
        let current = gpu.enter()?;
        let status_page = Arc::new(StatusPage::new(gpu.pinned_pool(), &current)?);
        gpu.admission().add_stream(&status_page);
        Ok(Self {
            gpu,
            status_page,
            status_state: DeviceBlock::new(gpu, &current, size_of::<abi::StatusState>(), &raw)?,
            raw,
            ownership,
            stream_pool: Arc::clone(stream_pool),
            last_waiter: AtomicU64::new(0),
            accepted: AtomicU64::new(0),
            submitted: AtomicU64::new(0),
            needed: AtomicU64::new(0),
            starts: Starts::new(),
            spares: Spares::default(),
            was_report_requested: AtomicBool::new(false),
            markers: Mutex::new(VecDeque::with_capacity(USUAL_MARKERS)),
            release_tasks: Arc::default(),
            is_queried: AtomicBool::new(false),
            completions: Arc::default(),
            callbacks: Arc::default(),
        })
    }

    pub(crate) fn is_private(&self) -> bool {
        self.ownership == Ownership::Private
    }

    #[inline]
    pub(crate) fn is_borrowed(&self) -> bool {
        self.ownership == Ownership::Borrowed
    }

    pub(crate) fn status_state(&self) -> Address {
        self.status_state.address()
    }

    /// Queues a copy of the host-failed byte to the status state, where kernels see it. `stream` is
    /// this one, or is being captured for a graph that is to run on it.
    #[allow(unsafe_code)]
    pub(crate) fn copy_host_failed(&self, current: &Current<'_>, stream: &RawStream) -> Result<()> {
        let source = self.status_page.host_failed_address();
        let target = self.status_state() + abi::HOST_FAILED_BYTE;
        // SAFETY: the timeline keeps both bytes until its work has ended.
        unsafe { current.copy(source, target, 1, stream) }
    }

    /// Queues a write that stops the stream on the device, as a kernel's failure does.
    #[allow(unsafe_code)]
    pub(super) fn stop(&self, current: &Current<'_>) -> Result<()> {
        let target = self.status_state() + abi::HOST_FAILED_BYTE;
        // SAFETY: the timeline keeps that byte until its work has ended.
        unsafe { current.fill(target, 1, Pattern::Byte(1), &self.raw) }
    }

    /// The last work that has a sequence number. It may be held.
    #[inline]
    pub(crate) fn accepted(&self) -> u64 {
        self.accepted.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn note_accepted(&self, sequence: u64) {
        self.accepted.store(sequence, Ordering::Release);
    }

    /// The last work that the driver has been given.
    #[inline]
    pub(crate) fn submitted(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn note_submitted(&self, sequence: u64) {
        self.submitted.store(sequence, Ordering::Release);
    }

    /// Notes the last waiter. The following [`note_submitted`](Self::note_submitted) publishes it.
    pub(super) fn note_waiter(&self, sequence: u64) {
        self.last_waiter.store(sequence, Ordering::Relaxed);
    }

    /// Whether the work is known to have ended, with no driver call.
    #[inline]
    pub(crate) fn has_ended(&self, sequence: u64) -> bool {
        self.status_page.has_ended(sequence)
    }

    /// Enters the device's context, and [polls](Self::poll).
    pub(crate) fn query(&self, sequence: u64) -> Result<bool> {
        self.poll(&self.gpu.enter()?, sequence)
    }

    /// Asks the driver whether work has ended.
    pub(crate) fn poll(&self, current: &Current<'_>, sequence: u64) -> Result<bool> {
        if self.has_ended(sequence) {
            return Ok(true);
        }
        let submitted = self.submitted();
        let waiter = self.last_waiter.load(Ordering::Relaxed);
        // The work may be held, or still being queued. An idle stream then says nothing about it.
        if sequence > submitted {
            return Ok(false);
        }
        // A marker behind a waiter would take a hardware queue, so do without one where we can.
        let needs_no_marker =
            sequence == submitted || (waiter <= sequence && !self.has_ended(waiter));
        let reached = if needs_no_marker && !self.is_borrowed() {
            current.is_idle(&self.raw)?.then_some(sequence)
        } else {
            let ask =
                |marker: &Marker| Ok(self.has_fired(current, marker)?.then_some(marker.sequence));
            self.with_marker(current, sequence, ask)?.flatten()
        };
        if let Some(reached) = reached {
            self.status_page.note_ended(reached);
        }
        Ok(self.has_ended(sequence))
    }

    /// Makes sure that a marker follows submitted work, unless that has ended.
    pub(crate) fn mark(&self, current: &Current<'_>, sequence: u64) -> Result<()> {
        self.with_marker(current, sequence, |_| Ok(())).map(drop)
    }

    /// Lets submitted work be seen to end without waiting for later work, unless a marker would
    /// stand behind a waiter.
    pub(crate) fn mark_unless_behind_waiter(&self, sequence: u64) -> Result<()> {
        let is_held = sequence > self.submitted();
        let waiter = self.last_waiter.load(Ordering::Relaxed);
        if is_held || self.has_ended(sequence) || !self.has_ended(waiter) {
            return Ok(());
        }
        self.mark(&self.gpu.enter()?, sequence)
    }

    /// Calls `enqueue`, whose first operation writes that `sequence` has started, and makes that
    /// write the marker of earlier work.
    pub(super) fn mark_by_start(
        &self,
        sequence: u64,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // Held throughout, so that nobody records an event for earlier work behind this.
        let mut markers = self.markers.lock();
        self.forget_ended(&mut markers);
        enqueue()?;
        if markers.back().is_none_or(|last| last.sequence < sequence - 1) {
            let kind = MarkerKind::Started(sequence);
            markers.push_back(Marker { sequence: sequence - 1, kind });
        }
        Ok(())
    }

    /// Has the stream tell the host when its last work ends, which is sooner than a query can.
    /// Returns false if `sequence` is not that work, or if the write might stand behind a waiter.
    pub(crate) fn request_end_report(&self, sequence: u64) -> bool {
        let admission = self.gpu.admission();
        if self.has_ended(sequence)
            || (admission.may_have_waiter() && admission.live_waiter().is_some())
        {
            return false;
        }
        // A waiter that another thread is queueing has by now either left a marker, which is seen
        // below, or not reached the driver.
        let markers = self.markers.lock();
        let may_request = !self.is_borrowed()
            && sequence == self.submitted()
            && markers.back().is_none_or(|last| last.sequence < sequence)
            && !self.has_ended(sequence);
        if may_request {
            self.was_report_requested.store(true, Ordering::Relaxed);
        }
        may_request && self.report([Milestone::Reached], sequence).is_ok()
    }

    /// Whether a stream that gets no more work is done with the timeline's memory. A requested end
    /// report may still be queued when the work ahead of it has been seen to end.
    pub(super) fn has_drained(&self, current: &Current<'_>) -> Result<bool> {
        if !self.poll(current, self.accepted())? {
            return Ok(false);
        }
        let _no_more_requests = self.markers.lock();
        Ok(!self.was_report_requested.load(Ordering::Relaxed) || current.is_idle(&self.raw)?)
    }

    /// Gives a borrowed stream's work its marker, before it counts as submitted. Work that
    /// `is_empty` shares the last one, with no driver call.
    pub(super) fn mark_borrowed(&self, sequence: u64, is_empty: bool) -> Result<()> {
        let mut markers = self.markers.lock();
        match markers.back_mut() {
            _ if is_empty && self.has_ended(sequence - 1) => self.status_page.note_ended(sequence),
            Some(last) if last.sequence + u64::from(is_empty) >= sequence => {
                last.sequence = sequence
            }
            // The work before has no marker, since recording that failed.
            _ if is_empty => {}
            _ => markers.push_back(self.new_marker(&self.gpu.enter()?, sequence)?),
        }
        Ok(())
    }

    /// Makes `follower` wait for submitted work of this stream.
    ///
    /// # Safety
    ///
    /// The timeline lasts until `follower` is past this wait.
    #[allow(unsafe_code)]
    pub(super) unsafe fn make_wait(
        &self,
        current: &Current<'_>,
        follower: &RawStream,
        sequence: u64,
    ) -> Result<()> {
        let wait = |marker: &Marker| match marker.kind {
            MarkerKind::Event(ref event) => current.wait_for_event(follower, event),
            MarkerKind::Started(next) => {
                let started = self.status_page.address_of(Milestone::Started);
                // SAFETY: the word is in this timeline's status page, which the caller keeps until
                // the wait is over.
                unsafe { current.operate_on_values(follower, [Await(started, next)]) }
            }
        };
        self.with_marker(current, sequence, wait).map(drop)
    }

    /// Notes the work that fired markers show to have ended, and frees their events for reuse.
    pub(super) fn pop_fired_markers(&self, current: &Current<'_>) -> Result<()> {
        let mut markers = self.markers.lock();
        while let Some(marker) = markers.front() {
            if !self.has_ended(marker.sequence) && !self.has_fired(current, marker)? {
                break;
            }
            self.status_page.note_ended(marker.sequence);
            markers.pop_front();
        }
        Ok(())
    }

    /// Visits the first marker after `sequence`, recording one if need be. Gives `None` if the
    /// work has ended.
    fn with_marker<T>(
        &self,
        current: &Current<'_>,
        sequence: u64,
        visit: impl FnOnce(&Marker) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut markers = self.markers.lock();
        self.forget_ended(&mut markers);
        // Checked under the lock: work that blocks has by now either marked what is ahead of it,
        // found that ended, or not been queued. So a new marker cannot land behind it.
        if self.has_ended(sequence) {
            return Ok(None);
        }
        let index = markers.partition_point(|marker| marker.sequence < sequence);
        if index == markers.len() {
            markers.push_back(self.new_marker(current, self.submitted())?);
        }
        visit(&markers[index]).map(Some)
    }

    pub(super) fn has_fired(&self, current: &Current<'_>, marker: &Marker) -> Result<bool> {
        match marker.kind {
            MarkerKind::Event(ref event) => current.has_fired(event),
            MarkerKind::Started(next) => Ok(self.status_page.started() >= next),
        }
    }

    fn forget_ended(&self, markers: &mut VecDeque<Marker>) {
        while markers.front().is_some_and(|marker| self.has_ended(marker.sequence)) {
            markers.pop_front();
        }
    }

    pub(super) fn new_marker(&self, current: &Current<'_>, sequence: u64) -> Result<Marker> {
        let event = self.gpu.lease_event(current, false)?;
        current.record(&event, &self.raw)?;
        Ok(Marker { sequence, kind: MarkerKind::Event(event) })
    }
}

impl QueryStream for Timeline {
    fn query(&self, sequence: u64) -> Result<()> {
        Timeline::query(self, sequence).map(drop)
    }
}
