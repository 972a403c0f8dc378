//! The numbers by which kernels name themselves in a report.

use std::collections::BTreeSet;

use crate::base::sync::{Mutex, rank};
use crate::error::SpinLoops;

/// A kernel's name, and the number that stands for it in a report.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KernelName {
    pub(crate) name: &'static str,
    pub(crate) spin_loops: &'static SpinLoops,
    pub(crate) id: u32,
}

static KERNEL_NAMES: Mutex<rank::KernelNames, Vec<KernelName>> = Mutex::new(Vec::new());

/// Keeps a name that is known only at run time for the rest of the process, as errors need.
pub(crate) fn intern(name: &str) -> &'static str {
    static INTERNED: Mutex<rank::KernelNames, BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut interned = INTERNED.lock();
    interned.get(name).copied().unwrap_or_else(|| {
        let kept = &*String::from(name).leak();
        interned.insert(kept);
        kept
    })
}

impl KernelName {
    /// A report can outlive its module, so what it refers to is kept for good, once for all loads.
    pub(crate) fn register(name: &'static str, spin_loops: SpinLoops) -> Self {
        let mut names = KERNEL_NAMES.lock();
        let known =
            names.iter().find(|known| known.name == name && *known.spin_loops == spin_loops);
        known.copied().unwrap_or_else(|| {
            let new =
                Self { name, spin_loops: Box::leak(Box::new(spin_loops)), id: names.len() as u32 };
            names.push(new);
            new
        })
    }

    pub(super) fn look_up(id: u32) -> (&'static str, &'static SpinLoops) {
        let known = KERNEL_NAMES.lock().get(id as usize).copied();
        known.map_or(("a kernel", SpinLoops::NONE), |known| (known.name, known.spin_loops))
    }
}
