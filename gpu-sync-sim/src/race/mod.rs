//! The race checker. It follows the PTX memory model's happens-before order.
//!
//! Each thread knows a vector clock of the accesses that happen before it ([`warp`]). Barriers,
//! release and acquire patterns, and stream order pass clocks on. Each word of memory has a
//! [`shadow`] that records its last write and two other accesses, as [`event`]s. A new access races
//! with a recorded one if either writes, the recorded one is not in the thread's clock, and they
//! are not both atomic at a scope that includes the other. [`explain`] then guesses what is
//! missing.
//!
//! The host's own loads and stores are not seen. It is taken to know at once all that has been
//! released to it, and to pass that on with each launch and each word that it writes.

mod access;
mod event;
mod explain;
mod shadow;
mod warp;

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub(crate) use self::access::{Direction, Footprint, Memory, Reach, RemoteAccesses};
pub(crate) use self::event::{BlockTrace, LaunchTrace};
use self::event::{Event, Subject};
pub(crate) use self::explain::Race;
pub(crate) use self::shadow::Shadow;
pub(crate) use self::warp::{CopyUnit, Rendezvous, WarpTrace};
use crate::address_space::{MemoryKind, Region};
use crate::base::Fault;
use crate::base::lanes::Lanes;
use crate::causality::{Clock, Time};
use crate::program::Program;
use crate::program::operation::{Ordering, Strength};

/// How many chains a launch tries to continue before it starts a new one.
const CHAINS_TRIED: usize = 16;

type Backing = Weak<dyn Send + Sync>;

/// What the host is taken to know.
#[derive(Debug, Default)]
pub(crate) struct HostClock(Mutex<Clock>);

impl HostClock {
    pub(crate) fn get(&self) -> Clock {
        self.0.lock().clone()
    }

    pub(crate) fn learn(&self, clock: &Clock) {
        let mut known = self.0.lock();
        known.merge(clock);
        known.likely_chain = None;
    }
}

/// One device's checker. It lives on the device's thread.
pub(crate) struct Checker {
    pub(crate) is_on: bool,
    device: u32,
    host: &'static HostClock,
    time: Time,
    /// When each chain's last launch ended, unless that is still running.
    chain_ends: Vec<Option<Time>>,
    next_chain_to_try: usize,
    /// By the start of their region, each with what keeps that region's memory.
    shadows: HashMap<usize, (Backing, Rc<RefCell<Shadow>>)>,
    /// How many more shadows may be added, weighted by size, before those of freed regions are
    /// dropped.
    sweep_after: usize,
    /// What has come before an atomic write to the host's memory. Work that begins later is taken
    /// to follow those reads even with no fence, since an answer cannot overtake the loads that
    /// made it.
    before_host_flags: Clock,
    /// The last plain and volatile writes to the host's memory, each with its address.
    host_writes: VecDeque<(Rc<Event>, Lanes, u64)>,
}

impl Checker {
    /// `time` must be later than any that an earlier checker of the device has used.
    pub(crate) fn new(device: u32, host: &'static HostClock, time: Time) -> Self {
        Self {
            is_on: false,
            device,
            host,
            time,
            chain_ends: Vec::new(),
            next_chain_to_try: 0,
            shadows: HashMap::new(),
            sweep_after: 0,
            before_host_flags: Clock::default(),
            host_writes: VecDeque::new(),
        }
    }

    /// Begins to check a kernel that comes after all of `order`.
    pub(crate) fn begin_kernel(
        &mut self,
        order: &Clock,
        program: &Arc<Program>,
        is_dependent: bool,
    ) -> Option<Arc<LaunchTrace>> {
        self.is_on.then(|| {
            self.begin(order, Subject::Kernel { program: Arc::clone(program), is_dependent })
        })
    }

    /// Returns what happens before the end of the launch.
    pub(crate) fn end(&mut self, launch: &LaunchTrace) -> Clock {
        let end = self.tick();
        // The chain is unknown if the launch began under an earlier checker.
        if let Some(chain_end) = self.chain_ends.get_mut(launch.chain as usize) {
            *chain_end = Some(end);
        }
        launch.acquired().merged(&Clock::of_chain(launch.chain, end))
    }

    /// Checks a copy, a fill or a stream's write, which `what` names. Each side is a region, an
    /// address and a length. `order` is what it comes after, and is advanced to its end.
    ///
    /// It counts as atomic, since a kernel may poll the memory that it writes.
    pub(crate) fn transfer(
        &mut self,
        what: &'static str,
        order: &mut Clock,
        [source, target]: [Option<(&Region, usize, usize)>; 2],
    ) -> Result<(), Fault> {
        if !self.is_on {
            return Ok(());
        }
        let launch = self.begin(order, Subject::Transfer(what));
        let mut warp = WarpTrace::new(&BlockTrace::new(&launch, 0, [0; 3], 0), 0, 1);
        let strength = Strength::Strong(Ordering {
            scope: gpu_sync_ptx::Scope::Sys,
            acquires: false,
            releases: true,
        });
        for (side, direction) in [(source, Direction::Read), (target, Direction::Write)] {
            let Some((region, address, length)) = side else { continue };
            let shadow = self.shadow_of(region);
            let memory = Memory {
                shadow: &shadow,
                start: region.start as u64,
                reach: self.reach_of(region),
            };
            let addresses = [address as u64; 32];
            let footprint = Footprint::new(1, &addresses, length as u64, direction, strength);
            warp.access(self, 0, &memory, &footprint)
                .map_err(|race| race.into_fault(&region.to_string()))?;
        }
        *order = self.end(&launch);
        // The host may poll the target.
        if target.is_none_or(|(region, ..)| self.reach_of(region) == Reach::Host) {
            self.host.learn(order);
        }
        Ok(())
    }

    /// Advances `order` past a stream's wait for the word at `address`.
    pub(crate) fn acquire_word(&mut self, order: &mut Clock, region: &Region, address: usize) {
        let chain = order.likely_chain;
        if self.reach_of(region) == Reach::Host {
            order.merge(&self.host.get());
        }
        let shadow = self.shadow_of(region);
        if let Some(released) = shadow.borrow_mut().released_at((address - region.start) as u64) {
            order.merge(&released);
        }
        order.likely_chain = chain;
    }

    pub(crate) fn shadow_of(&mut self, region: &Region) -> Rc<RefCell<Shadow>> {
        let backing = Arc::downgrade(&region.backing);
        if let Some((known, shadow)) = self.shadows.get(&region.start)
            && known.ptr_eq(&backing)
        {
            return Rc::clone(shadow);
        }
        self.sweep_after = self.sweep_after.saturating_sub(1 + region.length / 4096);
        if self.sweep_after == 0 {
            self.shadows.retain(|&start, (backing, _)| {
                backing.strong_count() > 0 && Region::live(start, 0).is_ok()
            });
            self.sweep_after = self.shadows.len() + 16;
        }
        let shadow = Rc::default();
        self.shadows.insert(region.start, (backing, Rc::clone(&shadow)));
        shadow
    }

    /// Another device is as hidden from this checker as the host is.
    pub(crate) fn reach_of(&self, region: &Region) -> Reach {
        if region.kind == MemoryKind::Pinned || region.device != self.device {
            Reach::Host
        } else {
            Reach::Device
        }
    }

    fn begin(&mut self, order: &Clock, subject: Subject) -> Arc<LaunchTrace> {
        let chain = self.take_chain(order);
        Arc::new(LaunchTrace::new(
            chain,
            self.tick(),
            order,
            self.before_host_flags.clone(),
            subject,
        ))
    }

    /// Finds a chain that has ended before `order`, or else adds one.
    fn take_chain(&mut self, order: &Clock) -> u32 {
        let chains = self.chain_ends.len();
        let can_continue = |&chain: &usize| {
            let end = self.chain_ends.get(chain).copied().flatten();
            end.is_some_and(|end| end <= order.complete_before(chain as u32))
        };
        let likely = order.likely_chain.map(|chain| chain as usize).filter(can_continue);
        let chain = likely.unwrap_or_else(|| {
            let mut others =
                (0..chains.min(CHAINS_TRIED)).map(|step| (self.next_chain_to_try + step) % chains);
            others.find(can_continue).unwrap_or(chains)
        });
        if likely.is_none() {
            self.next_chain_to_try =
                if chain == chains { self.next_chain_to_try + CHAINS_TRIED } else { chain + 1 };
        }
        self.chain_ends.resize(chains.max(chain + 1), None);
        self.chain_ends[chain] = None;
        chain as u32
    }

    /// Returns a time that is later than that of every access so far, and no later than any to
    /// come.
    fn tick(&mut self) -> Time {
        self.time += 1;
        self.time
    }
}
