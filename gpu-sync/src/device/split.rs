//! Dividing a device's SMs between partitions.

use std::mem;

use super::{Gpu, Territory};
use crate::driver::{Current, SmSet};
use crate::error::{Error, Result};
use crate::sync::{Arc, Weak};

/// Held by all that can still launch in a split's partitions, and by their work until it ends.
#[derive(Debug)]
pub(crate) struct Claim;

/// Separate splits may overlap, so a device has one at a time.
#[derive(Debug, Default)]
pub(super) struct Splits {
    current: Weak<Claim>,
    /// Of this split and earlier ones, until nothing else refers to them.
    territories: Vec<Arc<Territory>>,
}

impl Splits {
    /// May stall beside a waiting kernel.
    pub(super) fn destroy_unused(&mut self, current: &Current<'_>) -> Result<()> {
        let mut result = Ok(());
        for territory in mem::take(&mut self.territories) {
            match Arc::try_unwrap(territory) {
                Ok(unused) => result = result.and(unused.destroy(current)),
                Err(used) => self.territories.push(used),
            }
        }
        result
    }
}

impl Gpu {
    /// Makes a territory of at least each size, and then one of the SMs left.
    pub(crate) fn split(self, sizes: &[u32]) -> Result<(Arc<Claim>, Vec<Arc<Territory>>)> {
        let current = self.enter()?;
        self.0.retired.collect(&current, true)?;
        self.gate().exclude_waiters("making partitions", || {
            let mut splits = self.0.splits.lock();
            if splits.current.strong_count() > 0 {
                let reason = "it is already partitioned, and a second split could overlap the \
                              first. Ask for all sizes in one call, or drop the earlier \
                              partitions, with their streams and plans";
                return Err(Error::Partition { reason: reason.into() });
            }
            splits.destroy_unused(&current)?;
            let mut territories = Vec::new();
            for sets in share_out(&current, self.limits().sms, sizes)? {
                let territory = Territory::new(self.limits(), Some(current.create_green(&sets)?));
                splits.territories.push(Arc::clone(&territory));
                territory.reserve_streams(&current)?;
                territories.push(territory);
            }
            let claim = Arc::new(Claim);
            splits.current = Arc::downgrade(&claim);
            Ok((claim, territories))
        })
    }
}

/// Keeps large clusters possible if that gives exactly the sizes asked for.
fn share_out(current: &Current<'_>, sms: u32, sizes: &[u32]) -> Result<Vec<Vec<SmSet>>> {
    let refuse = |reason| Err(Error::Partition { reason });
    if sizes.contains(&0) {
        return refuse("a partition of 0 SMs was asked for".into());
    }
    let mut unit = 1;
    for keep_clusters in [true, false] {
        let (mut sets, rest) = current.split(keep_clusters)?;
        unit = sets.first().map_or(sms, SmSet::sms).max(1);
        let counts = sizes.iter().map(|size| size.div_ceil(unit) as usize);
        let (wanted, has_rest) = (counts.clone().sum::<usize>(), rest.sms() > 0);
        let is_exact = sizes.iter().all(|size| size % unit == 0);
        if wanted < sets.len() + usize::from(has_rest) && (is_exact || !keep_clusters) {
            sets.extend(has_rest.then_some(rest));
            let mut shares: Vec<_> = counts.map(|count| sets.drain(..count).collect()).collect();
            shares.push(sets);
            return Ok(shares);
        }
    }
    refuse(format!(
        "sizes of {sizes:?}, each rounded up to a multiple of {unit}, leave none of its {sms} SMs for the rest"
    ))
}
