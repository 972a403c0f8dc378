//! The launches that have yet to start, so that a wait for one that cannot get SMs can give up.

use std::collections::VecDeque;

use super::{Marker, Submission, Timeline};
use crate::base::sync::{Mutex, rank};
use crate::driver::Current;
use crate::error::Result;
use crate::runtime::admission::StartLimit;
use crate::runtime::status_page::StatusPage;

/// Launches with consecutive sequence numbers and one limit.
#[derive(Debug)]
struct Run {
    first: u64,
    last: u64,
    limit: StartLimit,
    /// Just ahead of a launch that may follow another library's work, which has no sequence number.
    marker: Option<Marker>,
}

#[derive(Debug)]
pub(crate) struct Starts(Mutex<rank::Starts, VecDeque<Run>>);

impl Starts {
    pub(super) fn new() -> Self {
        // Allocated now, so that launches seldom need to.
        Self(Mutex::new(VecDeque::with_capacity(16)))
    }

    /// Notes that the submission's kernels will report their start.
    pub(super) fn expect(&self, submission: &Submission<'_>, limit: StartLimit) {
        let sequence = submission.sequence;
        let mark = || submission.timeline.new_marker(&submission.enter()?, sequence - 1);
        let may_follow_others = !submission.can_hold() && !submission.is_held();
        // The launch itself meets the failure, if it lasts.
        let Ok(marker) = may_follow_others.then(mark).transpose() else { return };
        let mut runs = self.0.lock();
        match runs.back_mut() {
            Some(run) if run.last + 1 == sequence && run.limit == limit && marker.is_none() => {
                run.last = sequence
            }
            _ => {
                if runs.len() == runs.capacity() {
                    forget_started(&mut runs, &submission.timeline.status_page);
                }
                runs.push_back(Run { first: sequence, last: sequence, limit, marker });
            }
        }
    }
}

impl Timeline {
    /// The first launch that has not started, with its sequence number, unless another library's work
    /// is still ahead of it.
    pub(crate) fn first_unstarted(
        &self,
        current: &Current<'_>,
    ) -> Result<Option<(u64, StartLimit)>> {
        let mut runs = self.starts.0.lock();
        let started = forget_started(&mut runs, &self.status_page);
        let Some(run) = runs.front() else { return Ok(None) };
        let is_reached =
            run.marker.as_ref().map_or(Ok(true), |marker| self.has_fired(current, marker))?;
        Ok(is_reached.then(|| (run.first.max(started + 1), run.limit)))
    }
}

/// Returns the last work that has started.
fn forget_started(runs: &mut VecDeque<Run>, status_page: &StatusPage) -> u64 {
    let started = status_page.started();
    // A launch that the driver refused ends without starting.
    while runs.front().is_some_and(|run| run.last <= started || status_page.has_ended(run.last)) {
        runs.pop_front();
    }
    started
}
