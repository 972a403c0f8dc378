//! The accesses that are recorded for each word of a region or of a block's shared memory.

use std::rc::Rc;

use super::event::{DEVICE_DOMAIN, Event, Publication};
use crate::base::lanes::Lanes;
use crate::causality::{Agent, Clock};
use crate::program::operation::Strength;

const PAGE_SHIFT: u32 = 10;
const PAGE_BYTES: u64 = 1 << PAGE_SHIFT;

/// Only the pages that have been accessed take memory.
#[derive(Debug, Default)]
pub(crate) struct Shadow {
    pages: Vec<Page>,
}

/// Its cells are as large as every access so far allows: one for a whole page that has only been
/// copied, and one for each byte if a kernel has used bytes.
#[derive(Clone, Debug)]
struct Page {
    cell_shift: u32,
    /// Up to the last that has been accessed.
    cells: Vec<Cell>,
}

impl Shadow {
    /// Calls `visit` with each cell of a range, and its offset.
    #[inline]
    pub(super) fn for_each_cell<E>(
        &mut self,
        mut offset: u64,
        length: u64,
        mut visit: impl FnMut(&mut Cell, u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let end = offset + length;
        while offset < end {
            let index = (offset >> PAGE_SHIFT) as usize;
            if index >= self.pages.len() {
                self.pages.resize(index + 1, Page { cell_shift: PAGE_SHIFT, cells: Vec::new() });
            }
            let page = &mut self.pages[index];
            let start = offset % PAGE_BYTES;
            let stop = (start + end - offset).min(PAGE_BYTES);
            page.prepare((start | stop).trailing_zeros(), stop);
            for cell in &mut page.cells
                [(start >> page.cell_shift) as usize..(stop >> page.cell_shift) as usize]
            {
                visit(cell, offset)?;
                offset += 1 << page.cell_shift;
            }
        }
        Ok(())
    }

    /// What the last write to a word has released to the whole device.
    pub(super) fn released_at(&mut self, offset: u64) -> Option<Clock> {
        let released = |cell: &mut Cell, _| {
            cell.is_write_observed = true;
            Err(cell.publication().and_then(|flag| flag.clocks.get(DEVICE_DOMAIN)).cloned())
        };
        self.for_each_cell(offset, 8, released).err()?
    }
}

impl Page {
    /// Makes the cells no larger than `cell_shift` says, and adds those up to `stop`.
    #[inline]
    fn prepare(&mut self, cell_shift: u32, stop: u64) {
        if cell_shift < self.cell_shift || stop >> self.cell_shift > self.cells.len() as u64 {
            self.grow(cell_shift.min(self.cell_shift), stop);
        }
    }

    #[cold]
    fn grow(&mut self, cell_shift: u32, stop: u64) {
        if cell_shift < self.cell_shift {
            let parts = 1 << (self.cell_shift - cell_shift);
            self.cells =
                self.cells.drain(..).flat_map(|cell| std::iter::repeat_n(cell, parts)).collect();
            self.cell_shift = cell_shift;
        }
        let needed = ((stop >> cell_shift) as usize).next_power_of_two();
        self.cells.reserve_exact(needed.saturating_sub(self.cells.len()));
        self.cells.resize_with(needed.max(self.cells.len()), Cell::default);
    }
}

/// The last write, and two other accesses since. With more, a race with one that has been forgotten
/// is missed, so the two are chosen to be far apart.
#[derive(Clone, Debug, Default)]
pub(super) struct Cell {
    /// The write, the latest other access, and an older one.
    events: [Option<Rc<Event>>; 3],
    lanes: [Lanes; 3],
    repeaters: Repeaters,
    /// An atomic has read the write, which orders it before all that the reader does next.
    is_write_observed: bool,
}

/// The other threads that have written the same value as the last write. A reader may have
/// synchronised with any of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Repeaters {
    #[default]
    None,
    InWritersBlock,
    Anywhere,
}

/// An earlier access, and those of its lanes that race with a new one.
pub(super) type Conflict = (Rc<Event>, Lanes);

/// Tells which lanes of earlier events happen before a new one.
pub(super) struct Prober<'a> {
    event: &'a Event,
    known: &'a Clock,
    /// The last answer for each of a cell's slots. Neighbouring cells often hold the same events.
    /// Holding the event keeps its address from being reused.
    answers: [Option<(Rc<Event>, Lanes, bool)>; 3],
}

impl<'a> Prober<'a> {
    pub(super) fn new(event: &'a Event, known: &'a Clock) -> Self {
        Self { event, known, answers: [None, None, None] }
    }

    /// Those of `old_lanes` that do not happen before all of `lanes`.
    #[inline]
    fn unordered(&mut self, slot: usize, old: &Rc<Event>, old_lanes: Lanes, lanes: Lanes) -> Lanes {
        let (ordered, is_same_warp) = match &self.answers[slot] {
            Some((known, ordered, is_same_warp)) if Rc::ptr_eq(known, old) => {
                (*ordered, *is_same_warp)
            }
            _ => self.look_up(slot, old),
        };
        let own = if is_same_warp && lanes.is_power_of_two() { lanes } else { 0 };
        old_lanes & !ordered & !own
    }

    /// Gives the lanes that the clock has, and whether program order counts too.
    fn look_up(&mut self, slot: usize, old: &Rc<Event>) -> (Lanes, bool) {
        let origin = &self.event.origin;
        let (ordered, is_same_warp) = match self.event.strength {
            Strength::NonCoherent => (old.lanes_in(&origin.block.launch.base), false),
            // Only a copy's read asks for a proxy fence, since `cuda::memcpy_async` overwrites
            // plain stores without one.
            Strength::Async if !self.event.is_write && old.strength != Strength::Async => {
                (self.known.proxied_lanes_at(old.agent(), old.origin.time), false)
            }
            _ => (
                old.lanes_in(self.known),
                Rc::ptr_eq(&old.origin.block, &origin.block) && old.unit == origin.warp,
            ),
        };
        let finished = &origin.block.launch.finished_reads;
        let ordered =
            ordered | if old.is_write || ordered == u32::MAX { 0 } else { old.lanes_in(finished) };
        self.answers[slot] = Some((Rc::clone(old), ordered, is_same_warp));
        (ordered, is_same_warp)
    }

    /// Whether any access that `old`'s block has made since could happen before the new event.
    #[cold]
    fn may_follow_block_of(&self, old: &Event) -> bool {
        let block = &old.origin.block;
        let is_known = |warp| self.known.lanes_at(block.agent(warp), old.origin.time) != 0;
        Rc::ptr_eq(block, &self.event.origin.block) || (0..Agent::WHOLE_BLOCK).any(is_known)
    }
}

impl Cell {
    pub(super) fn publication(&self) -> Option<&Rc<Publication>> {
        self.events[0].as_ref()?.published.as_ref()
    }

    /// Whether the last write is by just these lanes of the event's warp.
    pub(super) fn was_written_by(&self, event: &Event, lanes: Lanes) -> bool {
        let is_same_warp = |old: &Rc<Event>| {
            Rc::ptr_eq(&old.origin.block, &event.origin.block) && old.unit == event.unit
        };
        self.lanes[0] == lanes && self.events[0].as_ref().is_some_and(is_same_warp)
    }

    #[inline]
    pub(super) fn read(
        &mut self,
        prober: &mut Prober<'_>,
        event: &Rc<Event>,
        lanes: Lanes,
    ) -> Result<(), Conflict> {
        match self.repeaters {
            Repeaters::None if !self.is_write_observed => {
                self.check(0, prober, lanes)?;
                self.is_write_observed = event.scope().is_some() && self.publication().is_some();
            }
            Repeaters::InWritersBlock if !self.is_write_observed => {
                if let Err(conflict) = self.check(0, prober, lanes)
                    && !prober.may_follow_block_of(&conflict.0)
                {
                    return Err(conflict);
                }
            }
            _ => {}
        }
        self.remember(event, lanes);
        Ok(())
    }

    #[inline]
    pub(super) fn write(
        &mut self,
        prober: &mut Prober<'_>,
        event: &Rc<Event>,
        lanes: Lanes,
    ) -> Result<(), Conflict> {
        if !self.is_write_observed {
            self.check(0, prober, lanes)?;
        }
        for slot in 1..3 {
            // A later plain access may still race with an atomic that this one does not follow.
            if self.check(slot, prober, lanes)? {
                self.events[slot] = None;
            }
        }
        self.replace_write(event, lanes, Repeaters::None);
        Ok(())
    }

    /// Records a write of the value that is there already. It races with nothing earlier.
    pub(super) fn rewrite(&mut self, prober: &mut Prober<'_>, event: &Rc<Event>, lanes: Lanes) {
        if event.published.is_some() {
            return self.replace_write(event, lanes, Repeaters::Anywhere);
        }
        if let Err((old, _)) = self.check(0, prober, lanes) {
            let is_near =
                Rc::ptr_eq(&old.origin.block, &event.origin.block) && event.agent().is_warp();
            let repeaters = if is_near { Repeaters::InWritersBlock } else { Repeaters::Anywhere };
            self.repeaters = self.repeaters.max(repeaters);
        }
        self.remember(event, lanes);
    }

    fn replace_write(&mut self, event: &Rc<Event>, lanes: Lanes, repeaters: Repeaters) {
        self.events[0] = Some(Rc::clone(event));
        self.lanes[0] = lanes;
        self.repeaters = repeaters;
        self.is_write_observed = false;
    }

    /// Fails if the access in `slot` races with the prober's. Otherwise tells whether it happens
    /// before that.
    #[inline]
    fn check(&self, slot: usize, prober: &mut Prober<'_>, lanes: Lanes) -> Result<bool, Conflict> {
        let Some(old) = &self.events[slot] else { return Ok(true) };
        match prober.unordered(slot, old, self.lanes[slot], lanes) {
            0 => Ok(true),
            _ if old.is_atomic_with(prober.event) => Ok(false),
            unordered => Err((Rc::clone(old), unordered)),
        }
    }

    #[inline]
    fn remember(&mut self, event: &Rc<Event>, lanes: Lanes) {
        if self.events[1].as_ref().is_some_and(|latest| Rc::ptr_eq(latest, event)) {
            self.lanes[1] |= lanes;
            return;
        }
        let distance = |slot: usize| match &self.events[slot] {
            None => 0,
            Some(old) if !Rc::ptr_eq(&old.origin.block, &event.origin.block) => 3,
            Some(old) if old.unit != event.unit => 2,
            Some(_) => u8::from(self.lanes[slot] & !lanes != 0),
        };
        if distance(1) >= distance(2).max(1) {
            self.events.swap(1, 2);
            self.lanes[2] = self.lanes[1];
        }
        self.events[1] = Some(Rc::clone(event));
        self.lanes[1] = lanes;
    }
}
