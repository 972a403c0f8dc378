//! The numbers by which kernels name themselves in a report.

use crate::base::sync::{Mutex, rank};

/// A kernel's name, and the number that stands for it in a report.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KernelName {
    pub(crate) name: &'static str,
    pub(crate) id: u32,
}

static KERNEL_NAMES: Mutex<rank::KernelNames, Vec<&'static str>> = Mutex::new(Vec::new());

impl KernelName {
    pub(crate) fn register(name: &'static str) -> Self {
        let mut names = KERNEL_NAMES.lock();
        let id = names.iter().position(|&known| known == name).unwrap_or_else(|| {
            names.push(name);
            names.len() - 1
        });
        Self { name, id: id as u32 }
    }

    pub(super) fn look_up(id: u32) -> &'static str {
        KERNEL_NAMES.lock().get(id as usize).copied().unwrap_or("a kernel")
    }
}
