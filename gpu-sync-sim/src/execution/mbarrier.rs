//! mbarriers: barriers that live in a word of shared memory, and can also count the bytes of
//! copies.

use gpu_sync_ptx::Scope;

use super::executor::Executor;
use super::segment::{Place, Segment};
use crate::base::Fault;
use crate::base::lanes::{self, Lanes};
use crate::program::Row;
use crate::program::operation::{CopyGroup, Mbarrier, MbarrierAction, Ordering, Strength};
use crate::race::{CopyUnit, Direction, Footprint};

/// The bits of each count in an mbarrier's word.
const COUNT_BITS: u32 = 20;
const PHASE_BIT: u32 = 61;
/// The word's top bits while it is an mbarrier. Neither 0 nor poisoned memory has them.
const TAG: u64 = 0b01;

/// An mbarrier's word, unpacked.
#[derive(Clone, Copy)]
struct State {
    pending: i64,
    expected: i64,
    /// The bytes that are expected, less those that have arrived.
    bytes: i64,
    phase: u64,
}

impl State {
    fn unpack(word: u64) -> Option<Self> {
        let count = |index: u32| (word >> (index * COUNT_BITS)) as i64 & ((1 << COUNT_BITS) - 1);
        let bytes = (word << (64 - PHASE_BIT)) as i64 >> (64 - PHASE_BIT + 2 * COUNT_BITS);
        (word >> 62 == TAG).then_some(Self {
            pending: count(0),
            expected: count(1),
            bytes,
            phase: word >> PHASE_BIT & 1,
        })
    }

    /// Returns `None` if a count is out of range.
    fn pack(self) -> Option<u64> {
        let counts = [self.pending, self.expected, self.bytes.abs()];
        let bytes = self.bytes as u64 & ((2 << COUNT_BITS) - 1);
        let word = TAG << 62
            | self.phase << PHASE_BIT
            | bytes << (2 * COUNT_BITS)
            | (self.expected << COUNT_BITS | self.pending) as u64;
        counts.iter().all(|count| (0..1 << COUNT_BITS).contains(count)).then_some(word)
    }
}

/// An mbarrier that some lanes use.
pub(super) struct Location {
    segment: Segment,
    address: u64,
    rank: u32,
    lanes: Lanes,
}

impl Location {
    fn offset(&self) -> u32 {
        (self.address - self.segment.start) as u32
    }

    /// The copies that complete on it.
    pub(super) fn copies(&self) -> CopyUnit {
        CopyUnit::Mbarrier(self.rank, self.offset())
    }
}

impl Executor<'_> {
    pub(super) fn mbarrier(&mut self, mbarrier: &Mbarrier, all: Lanes) -> Result<(), Fault> {
        let addresses = self.addresses(&mbarrier.address, all);
        for (address, lanes) in lanes::group_by(all, |lane| addresses[lane]) {
            let location = self.locate_mbarrier(address, lanes)?;
            let is_overwritten = matches!(mbarrier.action, MbarrierAction::Init(_));
            self.check_mbarrier(&location, is_overwritten)?;
            self.act_on(&location, mbarrier.action)?;
        }
        Ok(())
    }

    pub(super) fn locate_mbarrier(
        &mut self,
        address: u64,
        lanes: Lanes,
    ) -> Result<Location, Fault> {
        let segment = self.segment(lanes::first(lanes), address, 8, 8)?;
        let Place::Shared(rank) = segment.place else {
            return Err(self.blame(
                lanes,
                Fault::illegal_address("used an mbarrier that is not in shared memory"),
            ));
        };
        Ok(Location { segment, address, rank, lanes })
    }

    /// Completes the lanes' copy of so many bytes.
    pub(super) fn complete_bytes(&mut self, location: &Location, bytes: u64) -> Result<(), Fault> {
        self.check_mbarrier(location, false)?;
        self.note_copies(location, location.copies());
        self.change(location, |state| state.bytes -= bytes as i64).map(drop)
    }

    /// Only `init` can race with the other operations.
    fn check_mbarrier(&mut self, location: &Location, is_overwritten: bool) -> Result<(), Fault> {
        let addresses: Row = [location.address; 32];
        let footprint = match is_overwritten {
            true => Footprint::new(
                1 << lanes::first(location.lanes),
                &addresses,
                8,
                Direction::Write,
                Strength::Weak,
            ),
            false => Footprint::new(
                location.lanes,
                &addresses,
                8,
                Direction::Read,
                Strength::Strong(Ordering::relaxed(Scope::Cluster)),
            ),
        };
        self.check(&location.segment, &footprint)
    }

    fn act_on(&mut self, location: &Location, action: MbarrierAction) -> Result<(), Fault> {
        let lanes = location.lanes;
        let count_in = |executor: &Self, register, lane| {
            i64::from(executor.warp.registers.word(register, lane))
        };
        match action {
            MbarrierAction::Init(count) => {
                let expected = count_in(self, count, lanes::first(lanes));
                self.cluster.blocks[location.rank as usize].mbarriers.remove(&location.offset());
                self.put(location, State { pending: expected, expected, bytes: 0, phase: 0 })?;
            }
            MbarrierAction::Invalidate => location.segment.write(0, location.address, 8, 0),
            MbarrierAction::Arrive { state: target, count, bytes, drops, releases } => {
                if let Some(trace) = &self.warp.trace {
                    let [arrivals, _] = self.cluster.blocks[location.rank as usize]
                        .mbarriers
                        .entry(location.offset())
                        .or_default();
                    trace.arrive(&mut self.machine.checker, lanes, releases, arrivals);
                }
                for lane in lanes::each(lanes) {
                    let [count, bytes] =
                        [count, bytes].map(|register| count_in(self, register, lane));
                    let before = self.change(location, |state| {
                        state.bytes += bytes;
                        state.pending -= count;
                        state.expected -= if drops { count } else { 0 };
                    })?;
                    self.warp.registers.row_mut(target)[lane] = before.phase << PHASE_BIT;
                }
            }
            MbarrierAction::Expect { bytes, sign } => {
                for lane in lanes::each(lanes) {
                    let bytes = count_in(self, bytes, lane) * i64::from(sign);
                    self.change(location, |state| state.bytes += bytes)?;
                }
            }
            MbarrierAction::ArriveAfterCopies { counts } => {
                self.note_copies(location, CopyUnit::Group(CopyGroup::Plain));
                for _ in lanes::each(if counts { lanes } else { 0 }) {
                    self.change(location, |state| state.pending -= 1)?;
                }
            }
            MbarrierAction::Test { target, phase, is_parity, acquires, poll } => {
                let current = self.state_of(location)?.phase;
                let shift = if is_parity { 0 } else { PHASE_BIT };
                let awaited = self.warp.registers.row(phase);
                let passed = lanes::filter(lanes, |lane| awaited[lane] >> shift & 1 != current);
                self.warp.registers.set_predicate(target, lanes, passed);
                if passed != lanes {
                    self.warp.note_poll(poll, lanes & !passed, [location.address].into_iter());
                }
                let mbarriers = &self.cluster.blocks[location.rank as usize].mbarriers;
                if let Some((trace, [_, completed])) =
                    self.warp.trace.as_mut().zip(mbarriers.get(&location.offset()))
                {
                    trace.pass(passed, acquires, completed);
                }
            }
        }
        Ok(())
    }

    fn note_copies(&mut self, location: &Location, copies: CopyUnit) {
        if let Some(trace) = &self.warp.trace {
            let [arrivals, _] = self.cluster.blocks[location.rank as usize]
                .mbarriers
                .entry(location.offset())
                .or_default();
            trace.complete_copies(&mut self.machine.checker, location.lanes, copies, arrivals);
        }
    }

    /// Changes the counts, and completes the phase if nothing is left to wait for. Returns the
    /// state before that.
    fn change(
        &mut self,
        location: &Location,
        change: impl FnOnce(&mut State),
    ) -> Result<State, Fault> {
        let before = self.state_of(location)?;
        let mut state = before;
        change(&mut state);
        if state.pending == 0 && state.bytes == 0 {
            state = State { pending: state.expected, phase: state.phase ^ 1, ..state };
            self.barriers.has_progressed = true;
            if let Some([arrivals, completed]) =
                self.cluster.blocks[location.rank as usize].mbarriers.get_mut(&location.offset())
            {
                completed.clone_from(arrivals);
            }
        }
        self.put(location, state).map(|()| before)
    }

    fn state_of(&self, location: &Location) -> Result<State, Fault> {
        State::unpack(location.segment.read(0, location.address, 8) as u64).ok_or_else(|| {
            self.blame(
                location.lanes,
                Fault::launch_failed("used an mbarrier that is not initialised"),
            )
        })
    }

    fn put(&self, location: &Location, state: State) -> Result<(), Fault> {
        let overflow = || {
            self.blame(
                location.lanes,
                Fault::launch_failed("took an mbarrier's count of arrivals or bytes out of range"),
            )
        };
        location.segment.write(0, location.address, 8, state.pack().ok_or_else(overflow)?.into());
        Ok(())
    }
}
