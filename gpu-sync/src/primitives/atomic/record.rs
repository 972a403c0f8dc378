//! The host memory that holds each kind of atomic: an `abi::AtomicRecord`.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::offset_of;

use portable_atomic::AtomicU128;

use crate::base::abi::{AtomicRecord, RawAtomic};
use crate::base::sync::{Arc, Ordering, rank};
use crate::error::{Result, Unmet};
use crate::primitives::endpoint::{Endpoint, EndpointArg};
use crate::runtime::device::Gpu;
use crate::runtime::host_wait::Readiness;
use crate::runtime::memory::{Allocation, Initialization, Word};
use crate::runtime::stream::Stream;

const BYTES: usize = size_of::<AtomicRecord>();

#[derive(Clone, Debug)]
pub(crate) struct Record<T> {
    pub(crate) memory: Arc<Allocation>,
    is_written_by_kernels: bool,
    value_type: PhantomData<fn() -> T>,
}

impl<T: Word> Record<T> {
    pub(super) fn new(gpu: Gpu) -> Result<Self> {
        Allocation::pinned(gpu, BYTES, Initialization::Zeroed).map(Self::in_memory)
    }

    /// Also allocates the lock among the device's threads, which is in device memory.
    pub(super) fn with_device_lock(stream: &Stream) -> Result<Self> {
        Allocation::with_host_part(stream, size_of::<u32>(), BYTES).map(Self::in_memory)
    }

    fn in_memory(memory: Arc<Allocation>) -> Self {
        Self { memory, is_written_by_kernels: false, value_type: PhantomData }
    }

    pub(super) fn starting_at(self, value: T) -> Self {
        value.store(self.value(), Ordering::Relaxed);
        self
    }

    /// Marks the word as one that kernels write. A wait for its value then fails if one has failed.
    pub(super) fn written_by_kernels(mut self) -> Self {
        self.memory.uses.keep_failures();
        self.is_written_by_kernels = true;
        self
    }

    /// One poll of a wait for `condition`. The caller has loaded `value` with acquire ordering.
    pub(super) fn check(
        &self,
        value: T,
        condition: impl FnOnce(T) -> bool,
    ) -> Result<Readiness<T>> {
        if !rank::unchecked(|| condition(value)) {
            return Ok(Readiness::Unmet(Unmet::Predicate { value: value.widen() }));
        }
        if self.is_written_by_kernels {
            self.memory.uses.check_users()?;
        }
        Ok(Readiness::Ready(value))
    }

    pub(super) fn has_device_lock(&self) -> bool {
        self.memory.address() != self.memory.host_address()
    }

    #[inline]
    pub(crate) fn raw(&self) -> RawAtomic {
        let device_lock = if self.has_device_lock() { self.memory.address() } else { 0 };
        RawAtomic { record: self.memory.host_address(), device_lock }
    }

    #[inline]
    pub(super) fn load(&self, ordering: Ordering) -> T {
        T::load(self.value(), ordering)
    }

    #[inline]
    pub(super) fn value(&self) -> &T::Atomic {
        // SAFETY: the field is aligned, was zeroed, and lives as long as `self`. The host and
        // kernels access it only atomically, and only as a `T`.
        unsafe { self.memory.host_at(offset_of!(AtomicRecord, value)).cast().as_ref() }
    }

    /// Both parts of a counter: the device's and the host's.
    #[inline]
    pub(super) fn counter(&self) -> &AtomicU128 {
        // SAFETY: it starts a zeroed block that is aligned to 256 bytes, and lives as long as
        // `self`. The host uses it only whole, and kernels update their half atomically.
        unsafe { self.memory.host_at(offset_of!(AtomicRecord, counter)).cast().as_ref() }
    }
}

impl<T> Endpoint for Record<T> {
    fn arg(&self) -> EndpointArg {
        let words = EndpointArg::shared_words(self.memory.host_address());
        EndpointArg { notifies: words.notifies.filter(|_| self.is_written_by_kernels), ..words }
    }
}
