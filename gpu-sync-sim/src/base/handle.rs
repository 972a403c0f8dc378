//! Handles such as `CUstream`. The simulator's are numbers that are never reused, so a stale handle
//! is always caught.

use std::collections::BTreeMap;
use std::ptr;

use gpu_sync_sys::driver::CUresult;

use super::DriverResult;

/// The high bits hold the device's ordinal plus one, and the low bits a serial number. A handle has
/// the layout of a pointer, so a slice of them can be passed out as an array of `CUgraphNode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub(crate) struct Handle(usize);

impl Handle {
    const SERIAL_BITS: u32 = 40;
    pub(crate) const NULL: Self = Self(0);
    /// `CU_STREAM_LEGACY`, the null stream's other name.
    const LEGACY_STREAM: Self = Self(1);

    /// The device's primary context, which is its first object.
    pub(crate) fn context(ordinal: u32) -> Self {
        Self((ordinal as usize + 1) << Self::SERIAL_BITS)
    }

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub(crate) fn ordinal(self) -> Option<usize> {
        (self.0 >> Self::SERIAL_BITS).checked_sub(1)
    }

    pub(crate) fn from_bytes(bytes: [u8; size_of::<Self>()]) -> Self {
        Self(usize::from_ne_bytes(bytes))
    }

    pub(crate) fn to_bytes(self) -> [u8; size_of::<Self>()] {
        self.0.to_ne_bytes()
    }

    pub(crate) fn number(self) -> u64 {
        self.0 as u64
    }

    pub(crate) fn from_pointer<T>(pointer: *mut T) -> Self {
        match Self(pointer.addr()) {
            Self::LEGACY_STREAM => Self::NULL,
            handle => handle,
        }
    }

    pub(crate) fn pointer<T>(self) -> *mut T {
        ptr::without_provenance_mut(self.0)
    }
}

/// The live objects of one kind, by handle.
#[derive(Debug)]
pub(crate) struct HandleTable<T>(BTreeMap<Handle, T>);

impl<T> Default for HandleTable<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> HandleTable<T> {
    pub(crate) fn insert(&mut self, handle: Handle, object: T) {
        self.0.insert(handle, object);
    }

    pub(crate) fn get(&mut self, handle: Handle) -> DriverResult<&mut T> {
        self.0.get_mut(&handle).ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)
    }

    pub(crate) fn remove(&mut self, handle: Handle) -> DriverResult<T> {
        self.0.remove(&handle).ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}
