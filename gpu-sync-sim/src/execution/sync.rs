//! Synchronisation within a block: `__syncthreads` and the warp operations.
//!
//! As on a GPU, no thread waits for one that has exited.

use std::collections::VecDeque;
use std::iter;
use std::ops::{BitOr, BitXor};

use super::fiber::ThreadRequest;
use crate::base::UNWRITTEN;
use crate::hardware::profile::WARP_SIZE;
use crate::image::abi::Request;

const LANES: usize = WARP_SIZE as usize;

/// A runnable thread, with the reply to its last request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ReadyThread {
    pub(super) thread: usize,
    pub(super) reply: u64,
}

impl ReadyThread {
    pub(super) fn new(thread: usize) -> Self {
        Self { thread, reply: 0 }
    }
}

#[derive(Debug)]
pub(super) struct BlockSync {
    pub(super) ready: VecDeque<ReadyThread>,
    live: usize,
    at_barrier: Vec<usize>,
    /// The number of threads at the barrier whose predicate is not zero, for `__syncthreads_count`.
    predicate_count: u64,
    warps: Vec<Warp>,
}

#[derive(Debug)]
struct Warp {
    live: u32,
    waiting: u32,
    /// Valid for the lanes that wait.
    requests: [ThreadRequest; LANES],
}

impl BlockSync {
    pub(super) fn new(threads: usize) -> Self {
        let warp = |first| Warp {
            live: u32::MAX >> LANES.saturating_sub(threads - first),
            waiting: 0,
            requests: [ThreadRequest { kind: Request::SyncWarp, value: 0, mask: 0, source: 0 };
                LANES],
        };
        Self {
            ready: (0..threads).map(ReadyThread::new).collect(),
            live: threads,
            at_barrier: Vec::new(),
            predicate_count: 0,
            warps: (0..threads).step_by(LANES).map(warp).collect(),
        }
    }

    pub(super) fn all_have_exited(&self) -> bool {
        self.live == 0
    }

    pub(super) fn arrive_at_barrier(&mut self, thread: usize, value: u64) {
        self.at_barrier.push(thread);
        self.predicate_count += u64::from(value != 0);
        self.release_barrier_if_full();
    }

    pub(super) fn arrive_in_warp(&mut self, thread: usize, request: ThreadRequest) {
        let warp = &mut self.warps[thread / LANES];
        let lane = thread % LANES;
        warp.requests[lane] = request;
        warp.waiting |= 1 << lane;
        self.complete_if_all_arrived(thread / LANES, lane);
    }

    pub(super) fn exit(&mut self, thread: usize) {
        self.live -= 1;
        let warp = thread / LANES;
        self.warps[warp].live &= !(1 << (thread % LANES));
        for lane in lanes(self.warps[warp].waiting) {
            self.complete_if_all_arrived(warp, lane);
        }
        self.release_barrier_if_full();
    }

    /// Says what the threads are waiting for, when none of them can run.
    pub(super) fn describe_deadlock(&self) -> String {
        let in_warps = self.warps.iter().enumerate().filter_map(|(index, warp)| {
            let ThreadRequest { kind, mask, .. } = warp.requests[lanes(warp.waiting).next()?];
            Some(format!("warp {index} waits in a {kind:?} for the lanes {mask:#010x}"))
        });
        let at_barrier = format!("{} threads wait in __syncthreads", self.at_barrier.len());
        in_warps.take(1).chain([at_barrier]).collect::<Vec<_>>().join(", and ")
    }

    /// The last thread to arrive leaves first, which exposes code that assumes an order of threads.
    fn release_barrier_if_full(&mut self) {
        if self.at_barrier.len() == self.live {
            let reply = std::mem::take(&mut self.predicate_count);
            self.ready.extend(
                self.at_barrier.drain(..).rev().map(|thread| ReadyThread { thread, reply }),
            );
        }
    }

    /// Completes `lane`'s operation if all the lanes of its mask have made the same request.
    fn complete_if_all_arrived(&mut self, index: usize, lane: usize) {
        let warp = &mut self.warps[index];
        let ThreadRequest { kind, mask, .. } = warp.requests[lane];
        let members = mask & warp.live;
        let agrees =
            |lane: usize| (warp.requests[lane].kind, warp.requests[lane].mask) == (kind, mask);
        if members & !warp.waiting != 0 || !lanes(members).all(agrees) {
            return;
        }
        warp.waiting &= !members;
        let common = warp.combine(kind, members);
        for lane in lanes(members) {
            let reply = common.unwrap_or_else(|| warp.reply_for(lane, members));
            // Run these lanes next: a warp's next operation usually follows soon, and its stacks
            // are in cache.
            self.ready.push_front(ReadyThread { thread: index * LANES + lane, reply });
        }
    }
}

impl Warp {
    /// The result of an operation that gives every lane the same one, or `None` for a match or a
    /// shuffle.
    fn combine(&self, kind: Request, members: u32) -> Option<u64> {
        let values = lanes(members).map(|lane| self.requests[lane].value);
        match kind {
            Request::SyncWarp => Some(0),
            Request::Ballot => Some(self.select(members, |value| value != 0)),
            Request::ReduceAdd => values.reduce(u64::wrapping_add),
            Request::ReduceMax => values.max(),
            Request::ReduceOr => values.reduce(u64::bitor),
            Request::ReduceXor => values.reduce(u64::bitxor),
            _ => None,
        }
    }

    /// The reply to a match or a shuffle.
    fn reply_for(&self, lane: usize, members: u32) -> u64 {
        let ThreadRequest { kind, value: own, source, .. } = self.requests[lane];
        if kind == Request::Match {
            self.select(members, |value| value == own)
        } else if members.checked_shr(source).is_some_and(|rest| rest & 1 == 1) {
            self.requests[source as usize].value
        } else {
            u64::from_ne_bytes([UNWRITTEN; 8])
        }
    }

    fn select(&self, members: u32, test: impl Fn(u64) -> bool) -> u64 {
        lanes(members).map(|lane| u64::from(test(self.requests[lane].value)) << lane).sum()
    }
}

fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.checked_sub(1)?;
        Some(lane)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(threads: usize) -> BlockSync {
        let mut sync = BlockSync::new(threads);
        sync.ready.clear();
        sync
    }

    fn sum(mask: u32, value: u64) -> ThreadRequest {
        ThreadRequest { kind: Request::ReduceAdd, value, mask, source: 0 }
    }

    #[test]
    fn an_exit_completes_what_waited_for_that_thread() {
        let mut block = running(3);
        block.arrive_in_warp(0, sum(0b111, 4));
        block.arrive_in_warp(1, sum(0b111, 5));
        assert!(block.ready.is_empty());
        block.exit(2);
        assert_eq!(block.ready, [1, 0].map(|thread| ReadyThread { thread, reply: 9 }));

        block.ready.clear();
        block.arrive_at_barrier(0, 7);
        block.exit(1);
        assert_eq!(block.ready, [ReadyThread { thread: 0, reply: 1 }]);
    }

    #[test]
    fn a_lane_that_waits_under_another_mask_has_not_arrived() {
        let mut block = running(3);
        block.arrive_in_warp(1, sum(0b110, 10));
        block.arrive_in_warp(0, sum(0b011, 1));
        assert!(block.ready.is_empty());
        block.arrive_in_warp(2, sum(0b110, 20));
        assert_eq!(block.ready, [2, 1].map(|thread| ReadyThread { thread, reply: 30 }));
    }
}
