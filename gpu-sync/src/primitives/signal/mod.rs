//! Arrays of counters that only rise. The device's side is `signal.cuh`.

mod host;
mod launch;
mod stream;

use std::ops::Deref;

pub use self::launch::LaunchSignals;
use crate::base::abi::{self, RawSignals};
use crate::base::sync::Arc;
use crate::error::{MemoryKind, Result};
use crate::primitives::endpoint::{Endpoint, EndpointArg, endpoint_type};
use crate::primitives::parameter::{Argument, Parameter, ParameterType};
use crate::runtime::admission::{Holder, HolderCount, Peer, WaitKey};
use crate::runtime::completion::Completion;
use crate::runtime::memory::{Allocation, OnDevice, Pinned, Region, bytes_for};
use crate::runtime::stream::Stream;

/// What both endpoints refer to.
#[derive(Debug)]
pub(crate) struct Signals {
    pub(crate) memory: Arc<Allocation>,
    len: usize,
    notifiers: HolderCount,
}

/// What the clones of one endpoint share.
#[derive(Debug)]
pub(crate) struct SignalEndpoint {
    signals: Arc<Signals>,
    /// Set for the notifier.
    holder: Option<Holder>,
}

impl Deref for SignalEndpoint {
    type Target = Arc<Signals>;

    #[inline]
    fn deref(&self) -> &Arc<Signals> {
        &self.signals
    }
}

impl Endpoint for SignalEndpoint {
    fn arg(&self) -> EndpointArg {
        let key = WaitKey::Value(self.memory.address());
        let shared = EndpointArg {
            is_system_scope: self.memory.host_address() != 0,
            ..EndpointArg::default()
        };
        match &self.holder {
            Some(holder) => EndpointArg {
                notifies: Some(key),
                holder: Some(holder.clone()),
                publishes: true,
                ..shared
            },
            None => {
                let peer = Peer {
                    key,
                    holders: self.notifiers.clone(),
                    closers: HolderCount::default(),
                    own_holders: HolderCount::default(),
                };
                EndpointArg { awaits: Some(key), peer: Some(peer), ..shared }
            }
        }
    }
}

impl Signals {
    #[inline]
    pub(crate) fn raw(&self) -> RawSignals {
        let cells = self.memory.address();
        RawSignals { cells, host: self.memory.host_address(), size: self.len as u64 }
    }

    pub(crate) fn cells(&self) -> Region<'_> {
        self.memory.region(0, self.len * size_of::<abi::SignalCell>())
    }
}

macro_rules! signal_endpoint {
    ($(#[$doc:meta])* $name:ident) => {
        endpoint_type! {
            $(#[$doc])*
            $name<Location = OnDevice> { signals: SignalEndpoint }, len
        }

        impl<Location> $name<Location> {
            /// The number of signals.
            pub fn len(&self) -> usize {
                self.signals.len
            }

            /// Whether there are none.
            pub fn is_empty(&self) -> bool {
                self.signals.len == 0
            }
        }

        // SAFETY: it sends a `RawSignals`, and lists the signals' memory.
        #[allow(unsafe_code)]
        unsafe impl<'a, Location> Parameter<'a> for &'a $name<Location> {
            fn describe() -> ParameterType {
                ParameterType::new::<RawSignals, ()>(stringify!($name))
            }

            #[inline]
            fn argument(&self) -> Argument<'a, '_> {
                Argument::sending(self.signals.raw()).sharing(&self.signals.memory, *self)
            }
        }

        impl<Location> Endpoint for $name<Location> {
            fn arg(&self) -> EndpointArg {
                self.signals.arg()
            }
        }
    };
}

signal_endpoint! {
    /// The endpoint that raises an array of signals. Clones are handles to the same signals.
    ///
    /// A signal is a 64-bit counter that starts at 0 and only rises. To use one as a flag, wait for
    /// it to reach 1. What was written before it was raised is visible to whoever waits for it.
    /// Signals do not order streams. Work that has failed, or whose input has, raises no signal.
    ///
    /// ```cpp
    /// __device__ void notify(Notifier done) { done.notify(0); }
    /// ```
    ///
    /// ```
    /// # use gpu_sync::{Blocks, Deadline};
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (notifier, listener) = stream.host_signals(1)?;
    /// kernels.notify.plan(&stream, Blocks::new(3).threads(32))?.launch(&notifier)?;
    /// listener.wait(0, 3, Deadline::default())?; // Each block adds 1.
    /// assert_eq!(listener.load(0)?, 3);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    Notifier
}

signal_endpoint! {
    /// The endpoint that waits until a signal has reached a count. Clones are handles to the same
    /// signals. A kernel that takes it is a [waiter](crate#waiters).
    ///
    /// ```cpp
    /// __device__ void double_when_ready(Listener ready, Span<float> x) {
    ///   if (!ready.wait(0)) return;
    ///   for (size_t i : grid_stride(x.size())) x[i] *= 2;
    /// }
    /// ```
    ///
    /// ```
    /// # use gpu_sync::Blocks;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (notifier, listener) = stream.host_signals(1)?;
    /// let mut x = stream.upload(&[1.0, 2.0])?;
    /// let double = kernels.double_when_ready.plan(&stream, Blocks::new(1).threads(32))?;
    /// let launched = double.launch(&listener, &mut x)?;
    /// assert!(!launched.is_done()?);
    /// notifier.notify(0, 1)?;
    /// assert_eq!(stream.download(&x)?, [2.0, 4.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    Listener
}

impl Stream {
    /// Makes `len` signals in device memory, for kernels on any streams. Each takes 128 bytes, so
    /// that it has a cache line to itself.
    ///
    /// ```
    /// # use gpu_sync::Blocks;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (notifier, listener) = stream.signals(1)?;
    /// let mut x = stream.upload(&[1.0])?;
    /// let config = Blocks::new(1).threads(32);
    /// let double = kernels.double_when_ready.plan(&stream, config)?;
    /// let notify = kernels.notify.plan(&gpu.stream()?, config)?;
    /// double.launch(&listener, &mut x)?;
    /// notify.launch(&notifier)?;
    /// assert_eq!(stream.download(&x)?, [2.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn signals(&self, len: usize) -> Result<(Notifier, Listener)> {
        self.new_signals(len, 0)
    }

    /// Makes `len` signals in host memory, for the host, for streams, and for kernels in any memory
    /// sync domain. Each use by a kernel crosses the bus.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn host_signals(&self, len: usize) -> Result<(Notifier<Pinned>, Listener<Pinned>)> {
        self.gpu().reserve_streams()?;
        self.new_signals(len, bytes_for::<abi::HostSignal>(len, MemoryKind::Pinned)?)
    }

    /// Queues a return of every signal to 0, so that flags can be used again. It follows all the
    /// work queued so far that takes them, on any stream, and later such work follows it.
    ///
    /// # Errors
    ///
    /// [`Error::WrongDevice`](crate::Error::WrongDevice) for another device's signals.
    pub fn reset(&self, signals: &Notifier) -> Result<Completion> {
        self.gpu().check_owns("signals", signals.signals.memory.gpu)?;
        signals.signals.memory.zero(self, signals.signals.cells().bytes)
    }

    fn new_signals<Location>(
        &self,
        len: usize,
        host_bytes: usize,
    ) -> Result<(Notifier<Location>, Listener<Location>)> {
        let bytes = bytes_for::<abi::SignalCell>(len, MemoryKind::Device)?;
        let memory = Allocation::with_host_part(self, bytes, host_bytes)?;
        let holder = Holder::default();
        let signals = Arc::new(Signals { memory, len, notifiers: holder.count() });
        let endpoint = |holder| Arc::new(SignalEndpoint { signals: Arc::clone(&signals), holder });
        Ok((Notifier::new(endpoint(Some(holder))), Listener::new(endpoint(None))))
    }
}
