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
pub(super) struct ReplayLog {
    replays: VecDeque<Replay>,
    blocks: u64,
}

#[derive(Debug)]
struct Replay {
    sequence: u64,
    /// The count at the end of this replay.
    blocks: u64,
}

impl ReplayLog {
    #[inline]
    pub(super) fn push(&mut self, sequence: u64, blocks: u64) {
        self.blocks += blocks;
        self.replays.push_back(Replay { sequence, blocks: self.blocks });
    }

    /// Takes back the last `push`.
    pub(super) fn pop(&mut self, blocks: u64) {
        self.blocks -= blocks;
        self.replays.pop_back();
    }

    /// The replay, later than `succeeded`, that was running when the count was `blocks`.
    pub(super) fn find(&self, blocks: u64, succeeded: u64) -> Option<u64> {
        let is_earlier = |replay: &Replay| replay.blocks < blocks || replay.sequence <= succeeded;
        self.replays.get(self.replays.partition_point(is_earlier)).map(|replay| replay.sequence)
    }

    /// Forgets the replays that no report can belong to.
    pub(super) fn prune(&mut self, status_page: &StatusPage) {
        // Read before the report, so that a report from any of these replays is seen below.
        let ended = self.replays.partition_point(|replay| status_page.has_ended(replay.sequence));
        match status_page.report() {
            None => drop(self.replays.drain(..ended)),
            Some((report, _)) => {
                // A stream has one report. It belongs to the first replay to reach its count, or to
                // the next if that one had been seen to succeed.
                let reached =
                    self.replays.partition_point(|replay| replay.blocks < report.replayed_blocks);
                self.replays.truncate(reached + 1);
            }
        }
    }
}
