//! Dividing a device's SMs between partitions.

#![allow(unsafe_code)]

use std::mem;

use super::{Gpu, StreamPool};
use crate::base::sync::{Arc, Mutex, Weak, rank};
use crate::driver::{Current, RawGreenContext, SmSet, trace};
use crate::error::{Error, Result};
use crate::occupancy::PartitionId;

/// Shows that a split is in use. All that can still launch in its partitions holds it, as does their
/// work until it ends.
#[derive(Debug)]
pub(crate) struct SplitGuard;

/// A green context in which streams are borrowed. The owner of each such stream holds this, and
/// drops it just before the user's value, which may destroy the context.
#[derive(Debug)]
pub(crate) struct BorrowedGreen {
    gpu: Gpu,
    pub(crate) stream_pool: Arc<StreamPool>,
    /// It is another library's, and not one of our partitions.
    is_foreign: bool,
    _split_guard: Arc<SplitGuard>,
}

impl Drop for BorrowedGreen {
    fn drop(&mut self) {
        if self.is_foreign
            && let Ok(current) = self.gpu.enter()
        {
            // A failure leaks a stream, and there is nobody to tell.
            // SAFETY: each stream of this pool keeps an owner until its work has ended, and no
            // owner is left.
            let _ = unsafe { self.stream_pool.destroy_green_streams(&current) };
        }
    }
}

/// A device's *splits*: its divisions into partitions. The partitions of one share no SM, while two
/// splits overlap.
#[derive(Debug, Default)]
pub(crate) struct Splits(Mutex<rank::Splits, State>);

#[derive(Debug, Default)]
struct State {
    /// The splits that may be in use.
    guards: Vec<Weak<SplitGuard>>,
    /// How many have ever been made or borrowed.
    count: u64,
    /// The partitions of all splits, until nothing else refers to them.
    stream_pools: Vec<Arc<StreamPool>>,
    /// The green contexts that may have borrowed streams, each with its identity.
    borrowed: Vec<(usize, Weak<BorrowedGreen>)>,
    /// An image whose kernels launch kernels. From its loading on, even once it has been unloaded,
    /// the driver lets partitions share SMs.
    dynamic_parallelism_image: Option<String>,
}

impl State {
    /// Notes a new split, and returns its guard and its number.
    fn add(&mut self) -> Result<(Arc<SplitGuard>, u64)> {
        if let Some(image) = &self.dynamic_parallelism_image {
            return refuse(format!(
                "the image `{image}` has a kernel that launches kernels, and partitions would \
                 share SMs in a process that has loaded such an image"
            ));
        }
        let guard = Arc::new(SplitGuard);
        self.guards.retain(|guard| guard.strong_count() > 0);
        self.guards.push(Arc::downgrade(&guard));
        self.count += 1;
        Ok((guard, self.count))
    }

    /// This is a synchronising call.
    fn destroy_unused(&mut self, current: &Current<'_>) -> Result<()> {
        let mut result = Ok(());
        for stream_pool in mem::take(&mut self.stream_pools) {
            match Arc::try_unwrap(stream_pool) {
                Ok(unused) => result = result.and(unused.destroy(current)),
                Err(used) => self.stream_pools.push(used),
            }
        }
        result
    }
}

impl Splits {
    /// Fails if the device is partitioned. Called for an image whose kernels launch kernels. If the
    /// image `is_loaded` already, later splits are refused even if this fails.
    pub(crate) fn admit_dynamic_parallelism(&self, image: &str, is_loaded: bool) -> Result<()> {
        let mut splits = self.0.lock();
        if is_loaded {
            splits.dynamic_parallelism_image.get_or_insert_with(|| image.into());
        }
        if splits.guards.iter().any(|guard| guard.strong_count() > 0) {
            let reason = "it has a kernel that launches kernels, which would make the device's \
                          partitions share SMs. Drop them first, with their streams and plans";
            return Err(trace::refused(Error::Image {
                image: image.into(),
                reason: reason.into(),
            }));
        }
        Ok(())
    }

    /// Makes a stream pool with at least each number of SMs, and then one with the SMs left.
    pub(crate) fn split(
        &self,
        gpu: Gpu,
        sizes: &[u32],
    ) -> Result<(Arc<SplitGuard>, Vec<Arc<StreamPool>>)> {
        let current = gpu.enter()?;
        gpu.collect_all()?;
        gpu.admission().sync_call("making partitions", || {
            let mut splits = self.0.lock();
            let (split_guard, split) = splits.add()?;
            splits.destroy_unused(&current)?;
            let mut stream_pools = Vec::new();
            for (index, sets) in divide_sms(&current, gpu.limits().sms, sizes)?.iter().enumerate() {
                let green = (current.create_green(sets)?, PartitionId { split, index });
                let stream_pool = StreamPool::new(gpu.limits(), Some(green));
                splits.stream_pools.push(Arc::clone(&stream_pool));
                stream_pool.reserve_streams(&current)?;
                stream_pools.push(stream_pool);
            }
            Ok((split_guard, stream_pools))
        })
    }

    /// Finds or makes the stream pool of a borrowed stream's green context. Gives `None` if that is
    /// another device's. The caller puts the result in the stream's owner.
    ///
    /// Nothing is known of which SMs another library's context has, so it counts as a split of its
    /// own.
    pub(crate) fn borrow(
        &self,
        gpu: Gpu,
        green: RawGreenContext,
    ) -> Result<Option<Arc<BorrowedGreen>>> {
        let identity = green.identity();
        let mut splits = self.0.lock();
        splits.borrowed.retain(|(_, borrowed)| borrowed.strong_count() > 0);
        let mut known = splits.borrowed.iter().filter(|(other, _)| *other == identity);
        if let Some(borrowed) = known.find_map(|(_, borrowed)| borrowed.upgrade()) {
            return Ok(Some(borrowed));
        }
        let is_its_pool = |stream_pool: &&Arc<StreamPool>| {
            stream_pool.green().is_some_and(|ours| ours.identity() == identity)
        };
        let ours = splits.stream_pools.iter().find(is_its_pool).cloned();
        let is_foreign = ours.is_none();
        if is_foreign && !gpu.enter()?.has_green(&green)? {
            return Ok(None);
        }
        let (_split_guard, split) = splits.add()?;
        let stream_pool = ours.unwrap_or_else(|| {
            StreamPool::new(gpu.limits(), Some((green, PartitionId { split, index: 0 })))
        });
        let borrowed = Arc::new(BorrowedGreen { gpu, stream_pool, is_foreign, _split_guard });
        splits.borrowed.push((identity, Arc::downgrade(&borrowed)));
        Ok(Some(borrowed))
    }

    /// Destroys the green contexts that nothing refers to. This is a synchronising call.
    pub(super) fn destroy_unused(&self, current: &Current<'_>) -> Result<()> {
        self.0.lock().destroy_unused(current)
    }
}

/// The SMs in the smallest set that the device can be split into.
pub(crate) fn split_unit(gpu: Gpu, keep_clusters: bool) -> Result<u32> {
    let (sets, _) = gpu.enter()?.split(keep_clusters)?;
    Ok(unit_of(&sets, gpu.limits().sms))
}

fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(trace::refused(Error::Partition { reason: reason.into() }))
}

fn unit_of(sets: &[SmSet], sms: u32) -> u32 {
    sets.first().map_or(sms, SmSet::sms).max(1)
}

/// The SM sets of each partition, and then the rest. It keeps large clusters possible if that gives
/// exactly the sizes asked for.
fn divide_sms(current: &Current<'_>, sms: u32, sizes: &[u32]) -> Result<Vec<Vec<SmSet>>> {
    if sizes.contains(&0) {
        return refuse("a partition of 0 SMs was asked for");
    }
    let mut unit = 1;
    for keep_clusters in [true, false] {
        let (mut sets, rest) = current.split(keep_clusters)?;
        unit = unit_of(&sets, sms);
        let counts = sizes.iter().map(|size| size.div_ceil(unit) as usize);
        let wanted: usize = counts.clone().sum();
        let has_rest = rest.sms() > 0;
        let is_exact = sizes.iter().all(|size| size % unit == 0);
        if wanted < sets.len() + usize::from(has_rest) && (is_exact || !keep_clusters) {
            sets.extend(has_rest.then_some(rest));
            let mut shares: Vec<_> = counts.map(|count| sets.drain(..count).collect()).collect();
            shares.push(sets);
            return Ok(shares);
        }
    }
    refuse(format!(
        "sizes of {sizes:?}, each rounded up to a multiple of {unit}, leave none of its {sms} SMs \
         for the rest"
    ))
}
