//! Which replay of a graph a report belongs to, when its kernels were not told.

use std::collections::VecDeque;

use crate::runtime::status_page::StatusPage;

/// A stream's replays that may yet turn out to have failed.
///
/// The first blocks of a graph's plain kernels add to one count on the device, and a report gives
/// that count. So a report is of the first replay by whose end the count has got so far.
#[derive(Debug, Default)]
pub(super) struct ReplayLog {
    replays: VecDeque<Replay>,
    blocks: u64,
}

#[derive(Debug)]
struct Replay {
    sequence: u64,
    /// The count at its end.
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

    /// Forgets the replays that no report can be of.
    pub(super) fn prune(&mut self, status_page: &StatusPage) {
        // Asked first, so that a report of any of these is seen below.
        let ended = self.replays.partition_point(|replay| status_page.has_ended(replay.sequence));
        match status_page.report() {
            None => drop(self.replays.drain(..ended)),
            Some((report, _)) => {
                // A stream has one report. It is of the first replay to reach its count, or of the
                // next if that one had been seen to succeed.
                let reached =
                    self.replays.partition_point(|replay| replay.blocks < report.replayed_blocks);
                self.replays.truncate(reached + 1);
            }
        }
    }
}
