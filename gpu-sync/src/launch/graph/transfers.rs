//! Nodes that copy and fill.

#![allow(unsafe_code)]

use std::iter;

use bytemuck::Pod;

use smallvec::smallvec;

use super::builder::Needs;
use super::node::NodeInfo;
use super::{GraphBuilder, Node};
use crate::driver::{Current, Pattern, RawStream};
use crate::error::{Bytes, Result};
use crate::primitives::signal::Notifier;
use crate::runtime::admission::{Direction, Queues};
use crate::runtime::memory::{self, Region, SharedUse, Slice, SliceMut};
use crate::runtime::stream::Access;

/// The driver runs a fill of this size as a kernel. It runs one of 4 KiB without a kernel.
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
        let source = source.into();
        let target = target.into().0;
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
        let target = target.into().0.region();
        let value = bytemuck::bytes_of(&value);
        let if_empty = (target.bytes == 0).then_some(Pattern::Byte(0));
        match memory::pattern_for(target, value).or(if_empty) {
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
        // SAFETY: the node keeps the target alive, and the pattern was chosen to suit its size.
        self.add_transfer(info, target, |current, stream| unsafe {
            current.fill(target.address(), target.bytes, pattern, stream)
        })
    }

    /// Copies `source` to the start of `target`, and then doubles that until it is full.
    fn add_copies(&mut self, name: &str, source: Region<'_>, target: Region<'_>) -> Result<Node> {
        let mut info = writing(name, target);
        info.shared_uses.push(SharedUse::new(source.allocation, Access::Read));
        let crossing = Direction::between(source.host_start(), target.host_start());
        info.queues = Queues::of_copy(crossing);
        // An empty copy adds no driver node, so later nodes follow its predecessors.
        info.runs_on_sms = crossing.is_none() && target.bytes > 0;
        self.add_transfer(info, target, |current, stream| {
            let first = (source, target.part(0, source.bytes));
            let mut copies = iter::once(first).chain(memory::doublings(target, source.bytes));
            // SAFETY: the two regions have one size, and do not overlap. The node keeps both
            // alive, and no Rust reference ever covers a buffer.
            copies.try_for_each(|(from, into)| unsafe {
                current.copy(from.address(), into.address(), into.bytes, stream)
            })
        })
    }

    /// Adds the calls that `record` makes, unless `target` is empty.
    fn add_transfer(
        &mut self,
        info: NodeInfo,
        target: Region<'_>,
        record: impl FnOnce(&Current<'_>, &RawStream) -> Result<()>,
    ) -> Result<Node> {
        self.add(info, Needs::Buffers, |cursor, _| match target.bytes {
            0 => Ok(()),
            _ => cursor.chain(record),
        })
    }
}

fn writing(name: &str, target: Region<'_>) -> NodeInfo {
    let label = format!("{name} {}", Bytes(target.bytes as u64));
    let shared_uses = smallvec![SharedUse::new(target.allocation, Access::Write)];
    NodeInfo { label, shared_uses, ..NodeInfo::default() }
}
