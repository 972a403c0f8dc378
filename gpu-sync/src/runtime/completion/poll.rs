//! Polling for the end of queued work, by a blocked caller or by the query thread.

use std::time::{Duration, Instant};

use super::{Completion, Watchdog};
use crate::error::Result;
use crate::runtime::status_page::ReportStage;
use crate::runtime::stream::SyncPoint;

/// How often to ask the driver about work that reports its own end. The query still matters: it
/// makes the driver submit queued work, and it is how a lost context is noticed.
const QUERY_INTERVAL: Duration = Duration::from_micros(100);
/// How long to wait for the rest of a report whose kernel neither ends nor completes it.
const REPORT_GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct CompletionPoll {
    /// The stream has been asked to write to the status page when the work ends.
    is_report_requested: bool,
    start: Option<Instant>,
    last_query: Duration,
    /// How long the wait had lasted when it first saw an incomplete report of a fault.
    report_begun: Option<Duration>,
    watchdog: Watchdog,
}

impl CompletionPoll {
    /// For a thread that has nothing else to do until the work ends.
    pub(super) fn for_blocking_wait(work: &Completion) -> Self {
        let is_report_requested =
            !work.is_reported && work.point.timeline().request_end_report(work.point.sequence);
        Self { is_report_requested, ..Self::default() }
    }

    /// The time since the first poll that found the work unfinished.
    fn waited(&mut self) -> Duration {
        self.start.get_or_insert_with(Instant::now).elapsed()
    }

    /// Whether the work has succeeded. It fails as soon as the work is known to.
    pub(super) fn poll(&mut self, work: &Completion, must_query: bool) -> Result<bool> {
        let outcome = self.poll_without_flush(work, must_query);
        if !matches!(outcome, Ok(false)) {
            work.point.timeline().gpu.flush_printf();
        }
        outcome
    }

    fn poll_without_flush(&mut self, work: &Completion, must_query: bool) -> Result<bool> {
        let SyncPoint { ref epoch, sequence } = work.point;
        if !work.point.has_ended() {
            let waited = self.waited();
            let has_report = match epoch.timeline.status_page.report_through(sequence) {
                Some(ReportStage::Complete) => true,
                Some(ReportStage::Begun) => {
                    waited - *self.report_begun.get_or_insert(waited) >= REPORT_GRACE
                }
                Some(ReportStage::Counting) | None => false,
            };
            if has_report {
                epoch.known_outcome(sequence)?;
            }
            let will_report = work.is_reported || self.is_report_requested;
            if will_report && !must_query && waited - self.last_query < QUERY_INTERVAL {
                return Ok(false);
            }
            self.last_query = waited;
            if !work.point.query()? {
                return self.watchdog.check(&work.point).map(|()| false);
            }
        }
        epoch.outcome(sequence).map(|()| true)
    }
}
