//! Work whose kernels do not tell the host when it starts and ends, so that its stream must.
//!
//! Anything behind a waiter takes one of the device's few hardware queues, even a write of one
//! word. So the end of a foreign waiter is announced only once other work follows it. Until then,
//! whoever needs to know asks the driver whether its stream is idle.

#![allow(unsafe_code)]

use super::submission::Queue;
use super::{Submission, Timeline};
use crate::base::sync::Arc;
use crate::driver::ValueOperation::Write;
use crate::error::Result;
use crate::runtime::admission::WaitSet;
use crate::runtime::status_page::Milestone;

impl Timeline {
    /// Has the stream tell the host, when it gets here, that some work has got that far.
    pub(super) fn tell<const N: usize>(
        &self,
        milestones: [Milestone; N],
        sequence: u64,
    ) -> Result<()> {
        let writes = milestones.map(|it| Write(self.status_page.address_of(it), sequence));
        // SAFETY: the timeline keeps the words until its stream has drained.
        unsafe { self.gpu.enter()?.operate_on_values(&self.raw, writes) }
    }
}

impl Submission<'_> {
    /// Has the stream tell the host, and any kernels of ours in this work, that it has started.
    pub(crate) fn tell_started(&self) -> Result<()> {
        self.timeline.tell([Milestone::Replaying, Milestone::Started], self.sequence)
    }

    /// Has the stream tell the host that this work has ended.
    pub(crate) fn tell_finished(&self) -> Result<()> {
        self.timeline.tell([Milestone::Finished], self.sequence)
    }

    /// As [`enqueue_party`](Self::enqueue_party), for work with a foreign kernel.
    pub(crate) fn enqueue_silent_party(
        &mut self,
        mut wait_set: WaitSet,
        enqueue: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (waits, stream) = (wait_set.waits, Arc::downgrade(&self.queue.epoch.timeline));
        wait_set.operations += 2;
        self.admit_and_enqueue(wait_set, Some(stream), |submission| {
            submission.tell_started()?;
            enqueue(submission)
        })?;
        if waits {
            self.queue.silent_waiter = self.sequence;
        }
        Ok(())
    }
}

impl Queue {
    /// Called once the gate has admitted more work.
    pub(super) fn speak_for_silent_waiter(&mut self, timeline: &Timeline) -> Result<()> {
        if !timeline.has_ended(self.silent_waiter) {
            timeline.tell([Milestone::Finished], self.silent_waiter)?;
        }
        self.silent_waiter = 0;
        Ok(())
    }
}
