//! Sets of SMs, and how the driver splits them for green contexts.

use std::collections::BTreeSet;

use crate::hardware::profile::Profile;

/// The SMs in a texture processing cluster (TPC), which a split never separates.
const SMS_PER_TPC: u32 = 2;
/// The SMs that a group must have in one graphics processing cluster (GPC) to run the largest
/// portable thread block cluster.
const COSCHEDULED_SMS: u32 = 8;

/// The SMs on which a context's blocks may run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    /// The partition's SM ids in each of the device's GPCs.
    gpcs: Vec<BTreeSet<usize>>,
    /// Whether splits keep [`COSCHEDULED_SMS`] together, as clusters of more than two blocks need.
    is_coscheduled: bool,
}

impl Partition {
    pub(crate) fn whole(profile: &Profile) -> Self {
        let mut numbers = 0..;
        let gpcs = profile.gpcs.iter().map(|&sms| numbers.by_ref().take(sms as usize).collect());
        Self { gpcs: gpcs.collect(), is_coscheduled: profile.has_hopper_features() }
    }

    pub(crate) fn gpcs(&self) -> &[BTreeSet<usize>] {
        &self.gpcs
    }

    pub(crate) fn sms(&self) -> impl Iterator<Item = usize> {
        self.gpcs.iter().flatten().copied()
    }

    pub(crate) fn sm_count(&self) -> u32 {
        self.sms().count() as u32
    }

    /// Every group that is split from this partition has a multiple of this many SMs.
    pub(crate) fn granularity(&self) -> u32 {
        if self.is_coscheduled { COSCHEDULED_SMS } else { SMS_PER_TPC }
    }

    pub(crate) fn allows_clusters_of(&self, blocks: u32) -> bool {
        self.is_coscheduled || blocks <= SMS_PER_TPC
    }

    pub(crate) fn without_coscheduling(self) -> Self {
        Self { is_coscheduled: false, ..self }
    }

    /// Returns up to `max_groups` equal groups of at least `min_sms` SMs, and the remainder.
    pub(crate) fn split(mut self, min_sms: u32, max_groups: usize) -> (Vec<Self>, Self) {
        let units = min_sms.div_ceil(self.granularity()).max(1);
        let groups = (0..max_groups).map_while(|_| self.take_group(units)).collect();
        (groups, self)
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.gpcs.iter_mut().zip(&other.gpcs).for_each(|(own, other)| own.extend(other));
    }

    /// Removes `units` sets of [`Self::granularity`] SMs, each set from a single GPC. Removes
    /// nothing if there are too few.
    fn take_group(&mut self, units: u32) -> Option<Self> {
        let unit = self.granularity() as usize;
        let mut left = self.gpcs.clone();
        let mut taken = vec![BTreeSet::new(); left.len()];
        for _ in 0..units {
            let gpc = left.iter().position(|sms| sms.len() >= unit)?;
            taken[gpc].extend((0..unit).filter_map(|_| left[gpc].pop_first()));
        }
        self.gpcs = left;
        Some(Self { gpcs: taken, ..*self })
    }
}
