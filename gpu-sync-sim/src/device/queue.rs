//! The work that waits in streams.

use std::collections::{BTreeMap, VecDeque};
use std::ptr;
use std::sync::Arc;

use gpu_sync_sys::driver::CUresult;

use super::Handle;
use super::memory::Memory;
use crate::bytes::RawBytes;
use crate::execution::{Fault, Invocation};
use crate::occupancy::Footprint;
use crate::signal::Signal;

#[derive(Debug)]
pub(crate) enum Action {
    Launch(Grid),
    Transfer(Transfer),
    Free(usize),
    /// Ends when the signal has fired.
    Await(Signal),
    /// Does nothing, but its end can be awaited.
    Mark,
}

/// A launch, and how far it has come.
#[derive(Debug)]
pub(crate) struct Grid {
    pub(crate) invocation: Arc<Invocation>,
    pub(crate) footprint: Footprint,
    pub(crate) is_cooperative: bool,
    /// Lower is more urgent.
    pub(crate) priority: i32,
    /// Its number in its stream, which varies the schedule from launch to launch.
    pub(crate) number: u64,
    pub(crate) started: Quorum,
    pub(crate) released: Quorum,
    pub(crate) ended: Quorum,
}

/// Counts a grid's blocks, and fires when all have been counted.
#[derive(Debug, Default)]
pub(crate) struct Quorum {
    pub(crate) blocks: u64,
    pub(crate) signal: Signal,
}

impl Quorum {
    pub(super) fn count(&mut self, all_blocks: u64) {
        self.blocks += 1;
        if self.blocks == all_blocks {
            self.signal.fire();
        }
    }
}

/// A copy or a fill.
#[derive(Debug)]
pub(crate) struct Transfer {
    pub(crate) target: usize,
    pub(crate) length: usize,
    pub(crate) source: Source,
    /// The target is ordinary host memory, which the caller keeps valid by waiting.
    pub(crate) target_is_pageable: bool,
}

#[derive(Debug)]
pub(crate) enum Source {
    Allocation(usize),
    /// A copy of ordinary host memory, made during the call.
    Staged(RawBytes),
    /// Repeated, a whole number of times.
    Pattern(Vec<u8>),
}

impl Transfer {
    fn run(&self, memory: &Memory) -> Result<(), Fault> {
        let live = |address| match memory.owner(address, self.length) {
            Ok(Some(_)) => Ok(ptr::with_exposed_provenance_mut::<u8>(address)),
            _ => Err(Fault::new(
                CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
                format!("a queued copy or fill uses the memory at {address:#x}, which is freed"),
            )),
        };
        let target = match self.target_is_pageable {
            true => ptr::with_exposed_provenance_mut(self.target),
            false => live(self.target)?,
        };
        let (source, chunk) = match &self.source {
            Source::Allocation(address) => (live(*address)?.cast_const(), self.length),
            Source::Staged(bytes) => (bytes.as_ptr().cast_const(), self.length),
            Source::Pattern(pattern) => (pattern.as_ptr(), pattern.len()),
        };
        // SAFETY: the source has `chunk` bytes, and the target is live for `length`, no fewer.
        unsafe { target.copy_from(source, chunk) };
        let mut filled = chunk;
        while filled < self.length {
            let more = filled.min(self.length - filled);
            // SAFETY: both ranges lie in the target, one on each side of `filled`.
            unsafe { target.add(filled).copy_from_nonoverlapping(target, more) };
            filled += more;
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Work {
    /// Its place in the order of submission to the device.
    ticket: u64,
    /// It may begin when this has fired.
    after: Signal,
    action: Action,
    done: Signal,
}

impl Work {
    fn grid(&self) -> Option<&Grid> {
        if let Action::Launch(grid) = &self.action { Some(grid) } else { None }
    }

    fn is_running(&self) -> bool {
        self.grid().is_some_and(|grid| grid.started.blocks > 0)
    }

    /// Does whatever needs no SM, and tells whether the work is over.
    fn finish(&self, memory: &mut Memory) -> Result<bool, Fault> {
        match &self.action {
            Action::Launch(grid) => return Ok(grid.ended.signal.has_fired()),
            Action::Await(signal) => return Ok(signal.has_fired()),
            Action::Transfer(transfer) => transfer.run(memory)?,
            Action::Free(address) => memory.finish_free(*address),
            Action::Mark => {}
        }
        Ok(true)
    }
}

/// Where to find a queued launch.
#[derive(Clone, Copy, Debug)]
pub(super) struct GridKey {
    stream: Handle,
    ticket: u64,
}

/// The unfinished work of every stream that has any. It outlasts a stream's destruction.
#[derive(Debug, Default)]
pub(crate) struct Queues {
    streams: BTreeMap<Handle, VecDeque<Work>>,
    tickets: u64,
}

impl Queues {
    /// Returns the signal of the work's end.
    pub(super) fn push(&mut self, stream: Handle, after: Signal, action: Action) -> Signal {
        let done = match &action {
            Action::Launch(grid) => grid.ended.signal.clone(),
            _ => Signal::default(),
        };
        self.tickets += 1;
        let work = Work { ticket: self.tickets, after, action, done: done.clone() };
        self.streams.entry(stream).or_default().push_back(work);
        done
    }

    pub(super) fn clear(&mut self) {
        self.streams.clear();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    pub(crate) fn depth(&self, stream: Handle) -> usize {
        self.streams.get(&stream).map_or(0, VecDeque::len)
    }

    pub(crate) fn holds_a_launch(&self) -> bool {
        self.streams.values().flatten().any(|work| work.grid().is_some())
    }

    pub(super) fn running_grids(&self) -> usize {
        self.streams.values().flat_map(begun).filter(|work| work.is_running()).count()
    }

    pub(super) fn grid(&mut self, key: GridKey) -> Option<&mut Grid> {
        let mut queue = self.streams.get_mut(&key.stream)?.iter_mut();
        match &mut queue.find(|work| work.ticket == key.ticket)?.action {
            Action::Launch(grid) => Some(grid),
            _ => None,
        }
    }

    /// Finishes and removes all the work that can be, and tells whether there was any.
    pub(super) fn retire(
        &mut self,
        memory: &mut Memory,
        connections: usize,
    ) -> Result<bool, Fault> {
        let horizon = self.horizon(connections);
        let mut any = false;
        for queue in self.streams.values_mut() {
            let mut index = 0;
            while let Some(work) = queue.get(index).filter(|work| work.after.has_fired()) {
                if (work.ticket <= horizon || work.is_running()) && work.finish(memory)? {
                    work.done.fire();
                    queue.remove(index);
                    any = true;
                } else {
                    index += 1;
                }
            }
        }
        self.streams.retain(|_, queue| !queue.is_empty());
        Ok(any)
    }

    /// The launches that have blocks to place now, the most urgent first.
    pub(super) fn launchable(&self, connections: usize) -> Vec<GridKey> {
        let horizon = self.horizon(connections);
        let mut found = Vec::new();
        for (&stream, queue) in &self.streams {
            let within = begun(queue).filter(|work| work.ticket <= horizon || work.is_running());
            found.extend(within.filter_map(|work| {
                let grid = work.grid().filter(|grid| !grid.started.signal.has_fired())?;
                Some((grid.priority, GridKey { stream, ticket: work.ticket }))
            }));
        }
        found.sort_by_key(|&(priority, key)| (priority, key.ticket));
        found.into_iter().map(|(_, key)| key).collect()
    }

    /// The last ticket that can reach the device. Work that waits behind a kernel holds one of the
    /// hardware's few queues, and when all are held, nothing submitted later gets through.
    fn horizon(&self, connections: usize) -> u64 {
        let holder = |queue: &VecDeque<Work>| {
            queue.front()?.grid()?;
            Some(queue.iter().find(|work| !work.after.has_fired())?.ticket)
        };
        let mut holders: Vec<_> = self.streams.values().filter_map(holder).collect();
        holders.sort_unstable();
        holders.get(connections - 1).copied().unwrap_or(u64::MAX)
    }
}

/// The work that its stream no longer holds back.
fn begun(queue: &VecDeque<Work>) -> impl Iterator<Item = &Work> {
    queue.iter().take_while(|work| work.after.has_fired())
}
