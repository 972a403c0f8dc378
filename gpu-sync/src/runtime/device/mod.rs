//! A device, and what all of its users in the process share.

mod allocate;
mod nesting;
mod owner;
mod peer;
mod printf;
mod retired;
mod split;
mod stream_pool;

use std::hash::{Hash, Hasher};
use std::{fmt, ptr};

pub(crate) use self::allocate::DeviceBlock;
pub use self::allocate::MemoryUse;
pub(crate) use self::nesting::LaunchReservation;
pub(crate) use self::owner::Owner;
use self::printf::PrintfOutput;
use self::retired::RetiredQueue;
pub(crate) use self::retired::{KeepAlive, Retired};
pub(crate) use self::split::SplitGuard;
use self::split::Splits;
pub(crate) use self::stream_pool::StreamPool;
use crate::base::sync::{Arc, AtomicU64, Mutex, MutexGuard};
use crate::driver::fork;
use crate::driver::pool::{HandlePool, Lease, PinnedPool};
use crate::driver::{
    Api, Context, Current, GetProcAddress, RawEvent, RawModule, RawPool, RawStream,
};
use crate::error::{Bytes, Error, Result};
use crate::occupancy::Limits;
use crate::runtime::admission::Admission;
use crate::runtime::status_page::DeadlineScale;

/// An open device.
///
/// It uses the primary context, which it shares with other CUDA libraries in the process, and it
/// leaves each thread's current context as it finds it. A device stays open until the process
/// ends, so this handle is `Copy`, and opening the same device again is cheap.
#[derive(Clone, Copy)]
pub struct Gpu(&'static Device);

struct Device {
    source: Source,
    name: String,
    whole_device: Arc<StreamPool>,
    splits: Mutex<Splits>,
    deadline_scale: DeadlineScale,
    context: Context,
    pool: RawPool,
    /// For the library's own short work, which waits for nothing.
    utility_stream: RawStream,
    pinned: PinnedPool,
    plain_events: HandlePool<RawEvent>,
    timed_events: HandlePool<RawEvent>,
    spent_modules: Mutex<Vec<RawModule>>,
    spent_owners: Mutex<Vec<Box<dyn Send>>>,
    retired: RetiredQueue,
    admission: Admission,
    printf: PrintfOutput,
    /// The device-side launches that the live plans have declared. It is only a sum: the gate's
    /// door orders changes to the driver's limit.
    pending_launches: AtomicU64,
    replay_lock: Mutex<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Source {
    /// The address of the stand-in's `cuGetProcAddress`.
    stand_in: Option<usize>,
    ordinal: u32,
}

impl Gpu {
    /// Opens a GPU, numbered as `CUDA_VISIBLE_DEVICES` has them. This never gives a simulator.
    ///
    /// # Errors
    ///
    /// - [`Error::NoDevice`] if there is no driver or no such device.
    /// - [`Error::Unsupported`] for a driver before CUDA 12.5, or a device before Turing.
    /// - [`Error::Environment`] if `GPU_SYNC_DEADLINE` is malformed.
    #[doc(alias("cuInit", "cuDevicePrimaryCtxRetain"))]
    pub fn open(ordinal: u32) -> Result<Self> {
        Self::open_once(Source { stand_in: None, ordinal }, Api::installed)
    }

    /// How many GPUs the driver sees.
    ///
    /// # Errors
    ///
    /// [`Error::NoDevice`] if there is no driver, or it sees none.
    #[doc(alias = "cuDeviceGetCount")]
    pub fn count() -> Result<u32> {
        Api::installed()?.device_count()
    }

    /// Opens a device of a stand-in for the driver. This is the simulator's seam.
    ///
    /// # Safety
    ///
    /// `get_proc_address` and all that it returns behave as the driver does, except that modules
    /// are loaded from an image's host object. They stay loaded for the rest of the process.
    #[doc(hidden)]
    #[allow(unsafe_code)]
    pub unsafe fn open_stand_in(get_proc_address: GetProcAddress, ordinal: u32) -> Result<Self> {
        let source = Source { stand_in: Some(get_proc_address as usize), ordinal };
        // SAFETY: the caller's promise is the same.
        Self::open_once(source, || unsafe { Api::stand_in(get_proc_address) })
    }

    fn open_once(source: Source, api: impl FnOnce() -> Result<Api>) -> Result<Self> {
        static OPEN: Mutex<Vec<Gpu>> = Mutex::new(Vec::new());
        fork::check()?;
        let mut open = OPEN.lock();
        if let Some(&gpu) = open.iter().find(|gpu| gpu.0.source == source) {
            return Ok(gpu);
        }
        let gpu = Self(Box::leak(Box::new(Device::open(source, api)?)));
        open.push(gpu);
        Ok(gpu)
    }

    /// The product name, such as `NVIDIA H200`.
    pub fn name(self) -> &'static str {
        &self.0.name
    }

    /// The number by which it was opened.
    pub fn ordinal(self) -> u32 {
        self.0.source.ordinal
    }

    /// Its size and features.
    pub fn limits(self) -> &'static Limits {
        &self.0.whole_device.limits
    }

    /// Whether this is the CPU simulator, whose speed means nothing.
    pub fn is_simulated(self) -> bool {
        self.0.source.stand_in.is_some()
    }

    /// Sets part of the L2 cache aside for [persisting](crate::Caching::Persisting) accesses, and
    /// returns the size granted. It holds for the whole process.
    ///
    /// # Errors
    ///
    /// - [`Error::Unsupported`] beyond [`Limits::persisting_cache`].
    /// - [`Error::WaiterLive`] while a waiter is queued or running.
    #[doc(alias = "CU_LIMIT_PERSISTING_L2_CACHE_SIZE")]
    pub fn set_persisting_cache(self, bytes: usize) -> Result<usize> {
        match self.limits().persisting_cache {
            most if bytes > most => Err(Error::Unsupported {
                feature: "a persisting cache of that size",
                reason: format!("{self} can set aside {}", Bytes(most as u64)),
            }),
            0 => Ok(0),
            _ => {
                let current = self.enter()?;
                let set = || current.set_persisting_cache(bytes);
                self.exclude_waiters("setting a limit", set)
            }
        }
    }

    /// Fails unless something that belongs to `owner` may be used with this device.
    #[inline]
    pub(crate) fn check_owns(self, what: &'static str, owner: Self) -> Result<()> {
        if self == owner { Ok(()) } else { Err(self.does_not_own(what, owner)) }
    }

    #[cold]
    fn does_not_own(self, what: &'static str, owner: Self) -> Error {
        Error::WrongDevice { what, owner: owner.to_string(), user: self.to_string() }
    }

    #[inline]
    pub(crate) fn enter(self) -> Result<Current<'static>> {
        self.0.context.enter()
    }

    #[inline]
    pub(crate) fn context(self) -> &'static Context {
        &self.0.context
    }

    #[inline]
    pub(crate) fn admission(self) -> &'static Admission {
        &self.0.admission
    }

    /// Held to stamp memory that is in a graph, since no borrow keeps replays on other threads out.
    #[inline]
    pub(crate) fn lock_replays(self) -> MutexGuard<'static, ()> {
        self.0.replay_lock.lock()
    }

    pub(crate) fn pinned_pool(self) -> &'static PinnedPool {
        &self.0.pinned
    }

    pub(crate) fn utility_stream(self) -> &'static RawStream {
        &self.0.utility_stream
    }

    pub(crate) fn deadline_scale(self) -> DeadlineScale {
        self.0.deadline_scale
    }

    pub(crate) fn whole_device(self) -> &'static Arc<StreamPool> {
        &self.0.whole_device
    }

    /// Fails if the context is dead. It works even while another thread blocks the driver.
    pub(crate) fn check_alive(self) -> Result<()> {
        self.enter()?.is_idle(self.utility_stream()).map(drop)
    }

    pub(crate) fn lease_event(
        self,
        current: &Current<'_>,
        is_timed: bool,
    ) -> Result<Lease<RawEvent>> {
        let spares = if is_timed { &self.0.timed_events } else { &self.0.plain_events };
        spares.lease(|| current.create_event(is_timed))
    }
}

impl Device {
    fn open(source: Source, api: impl FnOnce() -> Result<Api>) -> Result<Self> {
        let deadline_scale = DeadlineScale::from_environment()?;
        let context = Context::retain_primary(api()?, source.ordinal)?;
        let parts = context.enter().and_then(|current| {
            current.check_supported()?;
            let (name, limits) = (current.device_name()?, current.limits()?);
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
        Ok(Self {
            source,
            name,
            whole_device: StreamPool::new(&limits, None),
            splits: Mutex::default(),
            deadline_scale,
            context,
            pool,
            utility_stream,
            pinned: PinnedPool::default(),
            plain_events: HandlePool::default(),
            timed_events: HandlePool::default(),
            spent_modules: Mutex::default(),
            spent_owners: Mutex::default(),
            retired: RetiredQueue::default(),
            printf: PrintfOutput::default(),
            admission: Admission::from_environment(&limits),
            pending_launches: AtomicU64::new(0),
            replay_lock: Mutex::default(),
        })
    }
}

impl PartialEq for Gpu {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for Gpu {}

impl Hash for Gpu {
    fn hash<H: Hasher>(&self, state: &mut H) {
        ptr::hash(self.0, state);
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {} ({})", self.ordinal(), self.name())
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gpu").field(&self.ordinal()).field(&self.name()).finish()
    }
}
