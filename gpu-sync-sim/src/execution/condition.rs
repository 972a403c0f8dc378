//! The values of a graph's conditional handles, which kernels set and conditional nodes read.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

/// By conditional handle.
#[derive(Debug)]
pub(crate) struct ConditionValues(BTreeMap<u64, AtomicU32>);

impl ConditionValues {
    pub(crate) fn new(values: &[(u64, u32)]) -> Self {
        Self(values.iter().map(|&(handle, value)| (handle, value.into())).collect())
    }

    /// `handle` must belong to the graph, which instantiation has checked.
    pub(crate) fn get(&self, handle: u64) -> u32 {
        self.0[&handle].load(Ordering::Relaxed)
    }

    /// Returns false if the handle does not belong to the graph.
    pub(super) fn set(&self, handle: u64, value: u32) -> bool {
        self.0.get(&handle).inspect(|word| word.store(value, Ordering::Relaxed)).is_some()
    }
}
