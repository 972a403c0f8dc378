//! The state that all of a device's threads share.

use std::cell::RefCell;
use std::rc::Rc;

use super::child::ChildQueue;
use super::heap::Heap;
use crate::address_space::{self, Region};
use crate::base::Fault;
use crate::hardware::profile::Profile;
use crate::race::{Checker, Shadow};

/// How many regions are kept at hand. Looking up any other takes a lock.
const CACHED_REGIONS: usize = 16;

/// A region that the device may use.
pub(super) struct Mapping {
    pub(super) region: Region,
    pub(super) shadow: Rc<RefCell<Shadow>>,
}

pub(crate) struct Machine {
    pub(super) device: u32,
    pub(super) profile: &'static Profile,
    pub(crate) checker: Checker,
    pub(super) heap: &'static Heap,
    /// What the clock reads in this round.
    pub(super) nanoseconds: u64,
    pub(super) children: ChildQueue,
    /// What the recursive calls that have not returned take of the host's memory.
    pub(super) recursion_bytes: usize,
    /// The most recently used first.
    mappings: Vec<Rc<Mapping>>,
    /// The address space's count of removals when `mappings` was last emptied.
    removals: u64,
}

impl Machine {
    pub(crate) fn new(
        device: u32,
        profile: &'static Profile,
        checker: Checker,
        heap: &'static Heap,
    ) -> Self {
        Self {
            device,
            profile,
            checker,
            heap,
            nanoseconds: 0,
            children: ChildQueue::default(),
            recursion_bytes: 0,
            mappings: Vec::new(),
            removals: 0,
        }
    }

    /// The region that holds `address`.
    #[inline]
    pub(super) fn mapping_at(&mut self, address: u64) -> Result<Rc<Mapping>, Fault> {
        let removals = address_space::removals();
        if std::mem::replace(&mut self.removals, removals) != removals {
            self.mappings.clear();
        }
        let holds = |mapping: &Rc<Mapping>| {
            address.wrapping_sub(mapping.region.start as u64) < mapping.region.length as u64
        };
        match self.mappings.iter().position(holds) {
            Some(0) => {}
            Some(index) => self.mappings.swap(index, 0),
            None => self.map(address as usize)?,
        }
        Ok(Rc::clone(&self.mappings[0]))
    }

    #[cold]
    fn map(&mut self, address: usize) -> Result<(), Fault> {
        let region = Region::used_by_kernel(address, self.device)?;
        let shadow = self.checker.shadow_of(&region);
        self.mappings.truncate(CACHED_REGIONS - 1);
        self.mappings.insert(0, Rc::new(Mapping { region, shadow }));
        Ok(())
    }
}
