//! Raising, reading and awaiting signals from host threads.

use std::sync::atomic;

use super::{Listener, Notifier, Signals};
use crate::base::abi;
use crate::base::sync::{Arc, AtomicU64, Ordering};
use crate::driver::fork;
use crate::error::{Count, Error, Result, Unmet, WaitKind};
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait::{self, Pending, Readiness};
use crate::runtime::memory::Pinned;

/// One signal in host memory.
#[derive(Clone, Debug)]
pub(super) struct HostSignal {
    pub(super) signals: Arc<Signals>,
    index: usize,
}

impl HostSignal {
    pub(super) fn new(signals: &Arc<Signals>, index: usize) -> Result<Self> {
        fork::check()?;
        let len = signals.len;
        if index >= len {
            return Err(Error::OutOfRange { start: index, end: index.saturating_add(1), len });
        }
        Ok(Self { signals: Arc::clone(signals), index })
    }

    /// The two words of an `abi::HostSignal`: what kernels have added, and what the host has.
    fn words(&self) -> &[AtomicU64] {
        let first = self.index * size_of::<abi::HostSignal>() / size_of::<u64>();
        self.signals.memory.host_words(first..first + 2)
    }

    pub(super) fn add(&self, count: u64) {
        self.words()[1].fetch_add(count, Ordering::Release);
    }

    fn load(&self) -> u64 {
        self.words().iter().map(|word| word.load(Ordering::Acquire)).fold(0, u64::wrapping_add)
    }

    pub(super) fn poll(&self, expected: u64) -> Readiness<()> {
        // Read before the count, so that all that the last notifier added is seen below.
        let is_notifier_gone = self.signals.notifiers.get() == 0;
        atomic::fence(Ordering::Acquire);
        let seen = self.load();
        if seen >= expected {
            return Readiness::Ready(());
        }
        let index = self.index as u64;
        let unmet = Unmet::Count(Count { kind: WaitKind::Signal, index, expected, seen });
        if is_notifier_gone { Readiness::PeerGone(unmet) } else { Readiness::Unmet(unmet) }
    }
}

impl Notifier<Pinned> {
    /// Raises a signal by `count`. This takes no lock and makes no driver call.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (notifier, listener) = stream.host_signals(2)?;
    /// notifier.notify(1, 5)?;
    /// assert_eq!([listener.load(0)?, listener.load(1)?], [0, 5]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] beyond the end.
    pub fn notify(&self, index: usize, count: u64) -> Result<()> {
        HostSignal::new(&self.signals, index).map(|signal| signal.add(count))
    }
}

impl Listener<Pinned> {
    /// A signal's count.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] beyond the end.
    pub fn load(&self, index: usize) -> Result<u64> {
        HostSignal::new(&self.signals, index).map(|signal| signal.load())
    }

    /// Waits until a signal is at least `count`.
    ///
    /// # Errors
    ///
    /// - [`Error::Expired`] at the deadline, with the count seen.
    /// - [`Error::OutOfRange`] for an index beyond the end.
    #[track_caller]
    pub fn wait(&self, index: usize, count: u64, deadline: impl Into<Deadline>) -> Result<()> {
        let signal = HostSignal::new(&self.signals, index)?;
        host_wait::wait(self.signals.memory.gpu, deadline.into(), || Ok(signal.poll(count)))
    }

    /// As [`wait`](Self::wait), for `.await`.
    #[must_use = "a future does nothing unless it is awaited"]
    #[track_caller]
    pub fn wait_async(
        &self,
        index: usize,
        count: u64,
        deadline: impl Into<Deadline>,
    ) -> Pending<()> {
        let signal = HostSignal::new(&self.signals, index);
        Pending::new(self.signals.memory.gpu, deadline.into(), move || {
            signal.as_ref().map(|signal| signal.poll(count)).map_err(Error::clone)
        })
    }
}
