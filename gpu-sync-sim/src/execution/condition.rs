//! The values by which a graph's conditional nodes choose, which its kernels set.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

/// By conditional handle.
#[derive(Debug)]
pub(crate) struct ConditionValues(BTreeMap<u64, AtomicU32>);

impl ConditionValues {
    pub(crate) fn new(values: &[(u64, u32)]) -> Self {
        Self(values.iter().map(|&(handle, value)| (handle, value.into())).collect())
    }

    /// `handle` is one of the graph's, as instantiation has checked.
    pub(crate) fn get(&self, handle: u64) -> u32 {
        self.0[&handle].load(Ordering::Relaxed)
    }

    /// Tells whether the handle is one of the graph's.
    pub(super) fn set(&self, handle: u64, value: u32) -> bool {
        self.0.get(&handle).inspect(|word| word.store(value, Ordering::Relaxed)).is_some()
    }
}
