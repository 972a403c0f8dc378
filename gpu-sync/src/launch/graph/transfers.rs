//! Nodes that copy and fill.

#![allow(unsafe_code)]

use bytemuck::Pod;

use super::builder::Needs;
use super::node::NodeInfo;
use super::{GraphBuilder, Node};
use crate::driver::Pattern;
use crate::error::{Bytes, Result};
use crate::primitives::signal::Notifier;
use crate::runtime::admission::{Direction, Queues};
use crate::runtime::memory::{self, Region, SharedUse, Slice, SliceMut};
use crate::runtime::stream::Access;

/// The driver makes a fill of this size with a kernel, and one of 4 KiB without.
const LARGE_FILL: usize = 1 << 20;

impl GraphBuilder {
    /// Adds a copy between buffers of the same length, on the device or pinned.
    ///
    /// # Errors
    ///
    /// As for [`Stream::copy`](crate::Stream::copy).
    pub fn copy<'a, T: Pod>(
        &mut self,
        source: impl Into<Slice<'a, T>>,
        target: impl Into<SliceMut<'a, T>>,
    ) -> Result<Node> {
        let (source, target) = (source.into(), target.into().0);
        memory::check_lengths(source.len(), target.len())?;
        source.region().check_apart(target.region())?;
        self.add_copies("copy", source.region(), target.region())
    }

    /// Adds a write of `value` to every element of `target`.
    ///
    /// # Errors
    ///
    /// As for [`Stream::fill`](crate::Stream::fill).
    pub fn fill<'a, T: Pod>(
        &mut self,
        target: impl Into<SliceMut<'a, T>>,
        value: T,
    ) -> Result<Node> {
        let (target, value) = (target.into().0.region(), bytemuck::bytes_of(&value));
        match memory::pattern_for(target, value).or((target.bytes == 0).then_some(Pattern::Byte(0)))
        {
            Some(pattern) => self.add_fill("fill", target, pattern),
            None => {
                let seed = self.stream.upload(&memory::seed_for(target, value))?;
                self.add_copies("fill", seed.slice(..)?.region(), target)
            }
        }
    }

    /// Adds a return of every signal to 0, so that each replay can use them as flags. It is ordered
    /// with the nodes that take them.
    ///
    /// # Errors
    ///
    /// As for [`Stream::reset`](crate::Stream::reset).
    pub fn reset(&mut self, signals: &Notifier) -> Result<Node> {
        self.add_fill("reset", signals.signals.cells(), Pattern::Byte(0))
    }

    fn add_fill(&mut self, name: &str, target: Region<'_>, pattern: Pattern) -> Result<Node> {
        let info = NodeInfo { runs_on_sms: target.bytes >= LARGE_FILL, ..writing(name, target) };
        self.add(info, Needs::Buffers, |cursor, _| {
            if target.bytes == 0 {
                return Ok(());
            }
            // SAFETY: the graph holds it. The pattern suits the region.
            cursor.chain(|current, stream| unsafe {
                current.fill(target.address(), target.bytes, pattern, stream)
            })
        })
    }

    /// Copies `source` to the start of `target`, and then doubles that until it is full.
    fn add_copies(&mut self, name: &str, source: Region<'_>, target: Region<'_>) -> Result<Node> {
        let mut info = writing(name, target);
        info.shared_uses.push(SharedUse::new(source.allocation, Access::Read));
        let crossing = Direction::between(source.host_start(), target.host_start());
        info.queues = Queues::of_copy(crossing);
        // With no bytes it adds nothing, and later nodes follow what it would have.
        info.runs_on_sms = crossing.is_none() && target.bytes > 0;
        self.add(info, Needs::Buffers, |cursor, _| {
            if target.bytes == 0 {
                return Ok(());
            }
            cursor.chain(|current, stream| {
                let first = (source, target.part(0, source.bytes));
                // SAFETY: they are of one size, and apart. The graph holds both, and no reference
                // ever covers a buffer.
                let copy = |(from, into): (Region<'_>, Region<'_>)| unsafe {
                    current.copy(from.address(), into.address(), into.bytes, stream)
                };
                [first]
                    .into_iter()
                    .chain(memory::doublings(target, source.bytes))
                    .try_for_each(copy)
            })
        })
    }
}

fn writing(name: &str, target: Region<'_>) -> NodeInfo {
    let label = format!("{name} {}", Bytes(target.bytes as u64));
    NodeInfo {
        label,
        shared_uses: vec![SharedUse::new(target.allocation, Access::Write)],
        ..NodeInfo::default()
    }
}
