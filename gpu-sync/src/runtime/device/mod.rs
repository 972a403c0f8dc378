//! A device, and what all of its users in the process share.

mod block;
mod branch_reserve;
mod gpu;
mod launch_reservation;
mod owner;
mod peer;
mod printf;
mod reclaim;
mod retired;
mod split;
mod stream_pool;

use std::time::Instant;

pub(crate) use self::block::DeviceBlock;
pub(crate) use self::branch_reserve::BranchLease;
pub use self::gpu::Gpu;
pub(crate) use self::launch_reservation::LaunchReservation;
pub(crate) use self::owner::Owner;
use self::owner::RetiredOwners;
use self::printf::PrintfOutput;
pub use self::reclaim::MemoryUse;
use self::retired::RetiredQueue;
pub(crate) use self::retired::{KeepAlive, Retired};
use self::split::Splits;
pub(crate) use self::split::{SplitGuard, split_unit};
pub(crate) use self::stream_pool::StreamPool;
use crate::base::sync::{Arc, AtomicU64, Mutex, rank};
use crate::driver::pool::{HandlePool, PinnedPool};
use crate::driver::{Api, Context, RawEvent, RawGraph, RawModule, RawPool, RawStream};
use crate::error::Result;
use crate::runtime::admission::Admission;
use crate::runtime::deadline::DeadlineScale;

/// The state behind a [`Gpu`]. It is never dropped: a device stays open until the process ends.
struct Device {
    source: Source,
    name: String,
    whole_device: Arc<StreamPool>,
    splits: Splits,
    deadline_scale: DeadlineScale,
    context: &'static Context,
    pool: RawPool,
    /// For the library's own short work, which waits for nothing.
    utility_stream: &'static RawStream,
    pinned: PinnedPool,
    plain_events: HandlePool<RawEvent>,
    timed_events: HandlePool<RawEvent>,
    /// Modules to unload, which is a synchronising call.
    retired_modules: Mutex<rank::Retired, Vec<RawModule>>,
    retired_graphs: Mutex<rank::Retired, Vec<RawGraph>>,
    retired_owners: Mutex<rank::Retired, RetiredOwners>,
    retired: RetiredQueue,
    admission: Admission,
    printf: PrintfOutput,
    /// The device-side launches that the live plans have declared. It is only a sum: admission's
    /// `sync_call_lock` orders changes to the driver's limit.
    pending_launches: AtomicU64,
    replay_lock: Mutex<rank::Replays, ()>,
    opened_at: Instant,
    /// When a poll last asked whether the context lives, in milliseconds since then.
    checked_alive_at: AtomicU64,
}

/// Identifies a device: which driver it belongs to, and its number there.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Source {
    /// The address of the stand-in's `cuGetProcAddress`.
    stand_in: Option<usize>,
    ordinal: u32,
}

impl Device {
    fn open(source: Source, api: impl FnOnce() -> Result<Api>) -> Result<Self> {
        let deadline_scale = DeadlineScale::from_environment()?;
        let context = Context::retain_primary(api()?, source.ordinal)?;
        let parts = context.enter().and_then(|current| {
            current.check_supported()?;
            let name = current.device_name()?;
            let limits = current.limits()?;
            let pool = current.create_pool()?;
            match current.create_stream(0) {
                Ok(utility_stream) => Ok((name, limits, pool, utility_stream)),
                Err(error) => current.destroy_pool(pool).and(Err(error)),
            }
        });
        let (name, limits, pool, utility_stream) = match parts {
            Ok(parts) => parts,
            Err(error) => return context.release().and(Err(error)),
        };
        let context = &*Box::leak(Box::new(context));
        let utility_stream = &*Box::leak(Box::new(utility_stream));
        Ok(Self {
            source,
            name,
            whole_device: StreamPool::new(&limits, None),
            splits: Splits::default(),
            deadline_scale,
            context,
            pool,
            utility_stream,
            pinned: PinnedPool::default(),
            plain_events: HandlePool::default(),
            timed_events: HandlePool::default(),
            retired_modules: Mutex::default(),
            retired_graphs: Mutex::default(),
            retired_owners: Mutex::default(),
            retired: RetiredQueue::default(),
            printf: PrintfOutput::new(context),
            admission: Admission::new(context, utility_stream, &limits, deadline_scale),
            pending_launches: AtomicU64::new(0),
            replay_lock: Mutex::default(),
            opened_at: Instant::now(),
            checked_alive_at: AtomicU64::new(0),
        })
    }
}
