//! Finds which replay of a graph a report belongs to, when its kernels were not given a sequence
//! number.

use std::collections::VecDeque;

use crate::runtime::status_page::StatusPage;

/// A stream's replays that may yet turn out to have failed.
///
/// The first few blocks of each of a graph's plain kernels add to one count on the device, and a
/// report gives that count. The host knows what the count will be at the end of each replay. If
/// those are 2, 4 and 6, a report that gives 3 belongs to the second replay.
#[derive(Debug, Default)]
pub(super) struct ReplayLog(VecDeque<Run>);

/// Replays with consecutive sequence numbers, each of which adds the same to the count. A run lasts
/// until the count at which the next one starts, so a replay that continues it is not logged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Run {
    /// The sequence number of its first replay.
    pub(super) first: u64,
    /// The count before that replay.
    pub(super) start: u64,
    pub(super) blocks_each: u64,
}

impl ReplayLog {
    pub(super) fn push(&mut self, run: Run) {
        self.0.push_back(run);
    }

    /// The replay, later than `succeeded`, that was running when the count was `blocks`.
    pub(super) fn find(&self, blocks: u64, succeeded: u64) -> Option<u64> {
        let ends = self.0.iter().skip(1).map(|next| next.start).chain([u64::MAX]);
        self.0.iter().zip(ends).find_map(|(run, end)| {
            let reached = blocks.saturating_sub(run.start + 1) / run.blocks_each;
            let index = reached.max((succeeded + 1).saturating_sub(run.first));
            (index < (end - run.start) / run.blocks_each).then_some(run.first + index)
        })
    }

    /// Forgets the runs that no report can belong to.
    pub(super) fn prune(&mut self, status_page: &StatusPage) {
        // Read before the report, so that a report from any of these runs is seen below. The last
        // run to have been reached may still go on.
        let reached = self.0.partition_point(|run| status_page.has_ended(run.first - 1));
        match status_page.report() {
            None => drop(self.0.drain(..reached.saturating_sub(1))),
            // A stream has one report. It belongs to the first replay to reach its count, or to the
            // next if that one had been seen to succeed.
            Some((report, _)) => self.0.retain(|run| run.start < report.replayed_blocks),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn runs_blame_the_replay_that_a_list_of_every_replay_would(
            steps in prop::collection::vec((1..3u64, 1..4u64), 1..12),
            blocks in 0..30u64,
            succeeded in 0..20u64,
        ) {
            let mut log = ReplayLog::default();
            let mut replays = Vec::new();
            let mut next = Run::default();
            for (gap, blocks_each) in steps {
                let run = Run { first: next.first + gap - u64::from(next.first > 0), blocks_each, ..next };
                if run != next {
                    log.push(run);
                }
                next = Run { first: run.first + 1, start: run.start + blocks_each, blocks_each };
                replays.push((run.first, next.start));
            }
            let is_blamed = |&(sequence, end): &(u64, u64)| end >= blocks && sequence > succeeded;
            if let Some((sequence, _)) = replays.into_iter().find(is_blamed) {
                prop_assert_eq!(log.find(blocks, succeeded), Some(sequence));
            }
        }
    }
}
