//! A driver's graph, which is instantiated and destroyed only when that cannot stall a waiter.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use crate::base::sync::Arc;
use crate::driver::{Current, RawGraph};
use crate::error::Result;
use crate::runtime::device::{BranchLease, Gpu, Retired, StreamPool};
use crate::runtime::stream::Stream;

/// Its owner drops it only when no launch of it is queued.
#[derive(Debug)]
pub(crate) struct OwnedGraph {
    gpu: Gpu,
    contents: Contents,
    /// Uploading or destroying it may wait for running kernels.
    pub(crate) needs_gap: bool,
}

#[derive(Debug, Default)]
struct Contents {
    raw: RawGraph,
    leases: Vec<BranchLease>,
}

impl OwnedGraph {
    pub(crate) fn new(gpu: Gpu, raw: RawGraph) -> Self {
        Self { gpu, contents: Contents { raw, leases: Vec::new() }, needs_gap: false }
    }

    /// Moves the graph out, for an owner that is being dropped.
    pub(crate) fn take(&mut self) -> Self {
        Self { contents: mem::take(&mut self.contents), ..*self }
    }

    /// Instantiates and uploads it, in a gap if it needs one. `streams` are those whose contexts
    /// its nodes run in, and `name` is what a refusal calls this.
    pub(crate) fn instantiate<'a>(
        &mut self,
        name: &'static str,
        streams: impl Iterator<Item = &'a Stream>,
    ) -> Result<()> {
        let gpu = self.gpu;
        let mut pools = vec![gpu.whole_device()];
        for pool in streams.map(|stream| &stream.timeline().stream_pool) {
            if !pools.iter().any(|known| Arc::ptr_eq(known, pool)) {
                pools.push(pool);
            }
        }
        let branches = self.branches();
        let leases = if self.needs_gap { None } else { lease(gpu, &pools, branches)? };
        let current = gpu.enter()?;
        let refill = || pools.iter().try_for_each(|pool| pool.reserve_branches(&current));
        let Contents { raw, leases: kept } = &mut self.contents;
        let Some(leases) = leases else {
            return gpu.admission().sync_call(name, || {
                gpu.release_in_gap(&current)?;
                pools.iter().for_each(|pool| pool.branches.use_up(branches));
                current.instantiate(raw, gpu.utility_stream()).and_then(|()| refill())
            });
        };
        *kept = leases;
        current.instantiate(raw, gpu.utility_stream())?;
        // A gap costs nothing now, and may be hard to get later.
        if pools.iter().any(|pool| pool.branches.is_low())
            && gpu.admission().live_waiter().is_none()
        {
            gpu.admission().try_sync_call(Duration::ZERO, refill)?.ok();
        }
        Ok(())
    }
}

/// So many branches of each pool, if all have them.
fn lease(
    gpu: Gpu,
    pools: &[&Arc<StreamPool>],
    branches: usize,
) -> Result<Option<Vec<BranchLease>>> {
    let attempt = || pools.iter().map(|pool| pool.branches.lease(branches)).collect();
    match attempt() {
        // Dropped graphs give theirs back.
        None => gpu.collect_all().map(|()| attempt()),
        leases => Ok(leases),
    }
}

impl Deref for OwnedGraph {
    type Target = RawGraph;

    #[inline]
    fn deref(&self) -> &RawGraph {
        &self.contents.raw
    }
}

impl DerefMut for OwnedGraph {
    fn deref_mut(&mut self) -> &mut RawGraph {
        &mut self.contents.raw
    }
}

impl Drop for OwnedGraph {
    fn drop(&mut self) {
        let contents = mem::take(&mut self.contents);
        match contents.raw.exists() {
            true if self.needs_gap => self.gpu.retire_graph(contents.raw),
            true => self.gpu.retire(contents),
            false => {}
        }
    }
}

impl Retired for Contents {
    fn release(&mut self, current: &Current<'_>) -> Result<bool> {
        current.destroy_graph(&mut self.raw).map(|()| true)
    }
}
