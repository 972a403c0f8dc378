//! The handle to an open device.

use std::hash::{Hash, Hasher};
use std::time::Duration;
use std::{fmt, ptr};

use super::{Device, PrintfOutput, Source, Splits, StreamPool, peer};
use crate::base::sync::{Arc, Mutex, MutexGuard, Ordering, rank};
use crate::driver::pool::{Lease, PinnedPool};
use crate::driver::{Api, Context, Current, GetProcAddress, RawEvent, RawStream, fork};
use crate::error::{Bytes, Error, Result};
use crate::occupancy::Limits;
use crate::runtime::admission::{Admission, LiveWaiter};
use crate::runtime::deadline::DeadlineScale;

/// An open device.
///
/// It uses the primary context, which it shares with other CUDA libraries in the process, and it
/// leaves each thread's current context as it finds it. A device stays open until the process
/// ends, so this handle is `Copy`, and opening the same device again is cheap.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// println!("{} has {} SMs", gpu.name(), gpu.limits().sms());
/// let stream = gpu.stream()?;
/// assert_eq!(stream.gpu(), gpu);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Gpu(pub(super) &'static Device);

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

    /// Opens a device of a replacement for the driver. The simulator calls this.
    ///
    /// # Safety
    ///
    /// `get_proc_address` and all that it returns behave as the driver does, except that modules
    /// are loaded from the PTX that an image has for the simulator. They stay loaded for the rest
    /// of the process.
    #[doc(hidden)]
    #[allow(unsafe_code)]
    pub unsafe fn open_stand_in(get_proc_address: GetProcAddress, ordinal: u32) -> Result<Self> {
        let source = Source { stand_in: Some(get_proc_address as usize), ordinal };
        // SAFETY: the caller guarantees that `get_proc_address` behaves as the driver's does and
        // stays loaded.
        Self::open_once(source, || unsafe { Api::from_proc_address(get_proc_address) })
    }

    fn open_once(source: Source, api: impl FnOnce() -> Result<Api>) -> Result<Self> {
        static OPEN: Mutex<rank::OpenDevices, Vec<Gpu>> = Mutex::new(Vec::new());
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
    /// - [`Error::WaiterLive`] if a [waiter](crate#waiters) does not end in time.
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
                self.admission().sync_call("setting a limit", set)
            }
        }
    }

    /// Lets `peer` read and write every buffer that the library allocates on this device, now or
    /// later, once it has [adopted](Self::adopt) the address. It lasts until the process ends, and
    /// holds in that direction only.
    ///
    /// The library's buffers come from a memory pool, which `cuCtxEnablePeerAccess` does not cover.
    /// Without this call, a peer's kernel that touches one loses its context.
    ///
    /// This is tested only in the simulator, not on two GPUs.
    ///
    /// ```
    /// # let [owner, peer] = gpu_sync_fixtures::simulate_two()?;
    /// owner.grant_peer_access(peer)?;
    ///
    /// let stream = owner.stream()?;
    /// let buffer = stream.upload(&[1u32, 2, 3])?;
    /// stream.synchronize()?;
    /// // SAFETY: the peer has access, the upload has ended, and the buffer is kept as the owner.
    /// let remote = unsafe { peer.adopt::<u32>(buffer.as_raw(), buffer.len(), buffer) }?;
    /// assert_eq!(peer.stream()?.download(&remote)?, [1, 2, 3]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::Invalid`] if `peer` is this device.
    /// - [`Error::Unsupported`] if there is no peer-to-peer path between the two, or if one of them
    ///   has as many peers as it can.
    /// - [`Error::WaiterLive`] if a waiter on either does not end in time, since mapping the
    ///   memory may wait for running kernels. Repeating a grant needs no such wait.
    #[doc(alias("cuMemPoolSetAccess", "cuDeviceCanAccessPeer", "P2P"))]
    pub fn grant_peer_access(self, peer: Self) -> Result<()> {
        peer::grant_access(self, peer)
    }

    /// Lists the [waiters](crate#waiters) that are queued or running, oldest first.
    ///
    /// It makes no driver call, and takes no lock that is held during one. So it answers while
    /// the driver is blocked, and after the context is lost, with the waiters that never ended.
    /// Foreign kernels do not say when they end: one is listed until some call has seen that.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (ready, listener) = stream.host_signals(1)?;
    /// let mut x = stream.upload(&[1.0])?;
    /// let plan = kernels.double_when_ready.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?;
    /// let launch = plan.launch(&listener, &mut x)?;
    /// assert_eq!(gpu.live_waiters()[0].name(), "double_when_ready");
    ///
    /// ready.notify(0, 1)?;
    /// launch.wait()?;
    /// assert!(gpu.live_waiters().is_empty());
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub fn live_waiters(self) -> Vec<LiveWaiter> {
        if fork::is_child() { Vec::new() } else { self.admission().list_waiters() }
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
        self.0.context
    }

    #[inline]
    pub(crate) fn admission(self) -> &'static Admission {
        &self.0.admission
    }

    /// Takes the *replay lock*. A graph replay borrows none of its memory, so another thread may
    /// replay it at any time. This lock is held instead, to record any use of such memory.
    #[inline]
    pub(crate) fn lock_replays(self) -> MutexGuard<'static, ()> {
        self.0.replay_lock.lock()
    }

    pub(crate) fn pinned_pool(self) -> &'static PinnedPool {
        &self.0.pinned
    }

    pub(crate) fn utility_stream(self) -> &'static RawStream {
        self.0.utility_stream
    }

    pub(crate) fn deadline_scale(self) -> DeadlineScale {
        self.0.deadline_scale
    }

    pub(crate) fn whole_device(self) -> &'static Arc<StreamPool> {
        &self.0.whole_device
    }

    /// Fails if the context is dead. It works even while another thread blocks the driver.
    pub(crate) fn check_alive(self) -> Result<()> {
        self.context().check_alive(self.utility_stream())
    }

    /// As [`check_alive`](Self::check_alive), for polls. However many there are, the driver is
    /// asked once in 10 ms.
    pub(crate) fn check_alive_now_and_then(self) -> Result<()> {
        let now = self.0.opened_at.elapsed().as_millis() as u64;
        if now < self.0.checked_alive_at.load(Ordering::Relaxed) + 10 {
            return self.context().loss().cloned().map_or(Ok(()), Err);
        }
        self.0.checked_alive_at.store(now, Ordering::Relaxed);
        self.check_alive()
    }

    /// Creates the spare streams that a program may ask for while its waiters are live. If a waiter
    /// is live already, this does nothing: they were created before it was queued.
    pub(crate) fn reserve_streams(self) -> Result<()> {
        let reserve = || self.whole_device().reserve_streams(&self.enter()?);
        self.admission().try_sync_call(Duration::ZERO, reserve).map(drop)
    }

    pub(crate) fn splits(self) -> &'static Splits {
        &self.0.splits
    }

    pub(crate) fn printf(self) -> &'static PrintfOutput {
        &self.0.printf
    }

    /// Prints what kernels have given to `printf`. Called at the end of each of the host's waits.
    #[inline]
    pub(crate) fn flush_printf(self) {
        self.printf().flush();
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
