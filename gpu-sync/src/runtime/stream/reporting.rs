//! How the host learns that work has started and ended.
//!
//! Asking the driver is slow, and says nothing of a start. So work that matters to other work
//! writes its sequence number to two words of the stream's status page.

#![allow(unsafe_code)]

use super::{Submission, Timeline};
use crate::driver::ValueOperation::Write;
use crate::error::Result;
use crate::runtime::status_page::Milestone;

/// Who writes those words for a piece of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reporting {
    /// Nobody does, and the host asks the driver.
    #[default]
    None,
    /// The kernel: block 0 writes the start, and the last block to end writes the end.
    Kernel,
    /// The stream, by writes that the work queues for itself.
    Stream,
    /// The stream, in one driver call with a wait between the two writes. The first write also
    /// shows that earlier work has ended, so that needs no marker.
    StreamWait,
    /// The stream, on behalf of a foreign kernel. Anything behind a waiter takes one of the
    /// device's few hardware queues, even a write of one word. So the write of the end is queued
    /// only once other work follows. Until then, the host asks the driver if the stream is idle.
    Deferred,
}

impl Reporting {
    /// Whether the host can count on both writes.
    #[inline]
    pub(crate) fn is_immediate(self) -> bool {
        matches!(self, Self::Kernel | Self::Stream | Self::StreamWait)
    }
}

impl Timeline {
    /// Queues writes of `sequence` to words of the status page.
    pub(super) fn report<const N: usize>(
        &self,
        milestones: [Milestone; N],
        sequence: u64,
    ) -> Result<()> {
        let writes =
            milestones.map(|milestone| Write(self.status_page.address_of(milestone), sequence));
        // SAFETY: the timeline keeps the status page until its stream has drained.
        unsafe { self.gpu.enter()?.operate_on_values(&self.raw, writes) }
    }
}

impl Submission<'_> {
    /// Readies the stream for work that reports its progress.
    ///
    /// That may need a marker. Other streams must be able to follow the work ahead of a waiter
    /// without following the waiter. And to say why work has not started, the host must be able to
    /// tell whether the work just ahead of it has ended.
    pub(super) fn prepare_to_report(
        &mut self,
        reporting: Reporting,
        is_waiter: bool,
    ) -> Result<()> {
        let needs_marker = match reporting {
            Reporting::None | Reporting::StreamWait => false,
            Reporting::Deferred => is_waiter,
            Reporting::Kernel | Reporting::Stream => {
                is_waiter || self.queue.last_reported + 1 != self.sequence
            }
        };
        if needs_marker {
            self.mark_earlier_work()?;
        }
        if is_waiter {
            self.timeline.note_waiter(self.sequence);
        }
        if reporting.is_immediate() {
            self.queue.last_reported = self.sequence;
            return Ok(());
        }
        self.queue.unreported_waiter = if is_waiter { self.sequence } else { 0 };
        self.report_started()
    }

    /// Has the stream tell the host, and any kernels of ours in this work, that it has started.
    pub(crate) fn report_started(&self) -> Result<()> {
        self.timeline.report([Milestone::Replaying, Milestone::Started], self.sequence)
    }

    /// Has the stream tell the host that this work has ended.
    pub(crate) fn report_finished(&self) -> Result<()> {
        self.timeline.report([Milestone::Finished], self.sequence)
    }

    /// Queues the write that [`Reporting::Deferred`] has put off, when more work is admitted.
    pub(super) fn report_deferred_end(&mut self) -> Result<()> {
        if !self.timeline.has_ended(self.queue.unreported_waiter) {
            self.timeline.report([Milestone::Finished], self.queue.unreported_waiter)?;
        }
        self.queue.unreported_waiter = 0;
        Ok(())
    }
}
