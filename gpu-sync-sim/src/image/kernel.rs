//! The kernels of a loaded host object.

use std::ffi::CString;
use std::sync::Arc;
use std::{mem, slice};

use super::abi::{ChildLaunch, Entry, ForeignRecord, KernelRecord, ParameterRecord};
use super::elf::{KernelUsage, Symbol, SymbolType};
use super::{Image, mangling};

const RECORD_PREFIX: &str = "gpu_sync_sim_record_";
const FOREIGN_RECORD_PREFIX: &str = "gpu_sync_sim_foreign_";

/// An entry that `GPU_SYNC_KERNEL`, `foreign_file` or `launch_child` made.
#[derive(Debug)]
pub(crate) struct Kernel {
    pub(crate) image: Arc<Image>,
    pub(crate) name: CString,
    pub(crate) entry: Entry,
    pub(crate) record: KernelRecord,
    /// The parameters that the host passes. Each lies within the record's `parameter_bytes`.
    pub(crate) parameters: Vec<ParameterRecord>,
    pub(crate) usage: KernelUsage,
    /// The kernel was launched from the device. Its `name` is that of the ancestor that the host
    /// launched.
    pub(crate) is_child: bool,
}

impl Kernel {
    /// The name that Rust declares it by, or a foreign kernel's symbol.
    pub(crate) fn short_name(&self) -> &str {
        let name = self.name.to_str().unwrap_or_default();
        name.strip_prefix("gpu_sync_kernel_").unwrap_or(name)
    }

    /// The child kernel that this one starts with `launch`.
    pub(crate) fn child(&self, launch: &ChildLaunch) -> Self {
        let ChildLaunch { entry, parameter_bytes, .. } = *launch;
        Self {
            image: Arc::clone(&self.image),
            name: self.name.clone(),
            entry,
            record: KernelRecord { parameter_bytes, max_threads: 0, min_blocks: 0, ..self.record },
            parameters: Vec::new(),
            usage: self.image.elf.child_usage(entry as usize - self.image.base),
            is_child: true,
        }
    }
}

impl Image {
    /// Every kernel, in the order of their names.
    pub(crate) fn kernels(self: &Arc<Self>) -> Vec<Kernel> {
        let kernel = |(name, &record): (&String, &Symbol)| match name.strip_prefix(RECORD_PREFIX) {
            Some(entry) => self.native_kernel(entry, record),
            None if name.starts_with(FOREIGN_RECORD_PREFIX) => self.foreign_kernel(record),
            None => None,
        };
        let mut kernels: Vec<_> = self.elf.symbols.iter().filter_map(kernel).collect();
        kernels.sort_by_cached_key(|kernel| (kernel.name.clone(), kernel.entry as usize));
        // A build script may name a kernel twice.
        kernels.dedup_by_key(|kernel| (kernel.name.clone(), kernel.entry as usize));
        kernels
    }

    fn native_kernel(self: &Arc<Self>, name: &str, record: Symbol) -> Option<Kernel> {
        let entry = self.symbol(name, SymbolType::Function)?;
        // SAFETY: `GPU_SYNC_KERNEL` defines each symbol with this prefix as a constant
        // `KernelRecord`, and the object is loaded.
        let record = unsafe { self.address::<KernelRecord>(record).read() };
        Some(Kernel {
            image: Arc::clone(self),
            name: CString::new(name).ok()?,
            // SAFETY: the macro that defines a record also defines the entry, with this type.
            entry: unsafe { mem::transmute::<*const (), Entry>(self.address(entry)) },
            record,
            parameters: vec![ParameterRecord { offset: 0, size: record.parameter_bytes }],
            usage: self.elf.usage(entry),
            is_child: false,
        })
    }

    fn foreign_kernel(self: &Arc<Self>, record: Symbol) -> Option<Kernel> {
        // SAFETY: `foreign_file` defines each symbol with this prefix as a constant
        // `ForeignRecord`, and the object is loaded.
        let ForeignRecord { kernel, entry, parameters, parameter_count, architecture } =
            unsafe { self.address::<ForeignRecord>(record).read() };
        let parameters = match parameter_count {
            0 => &[],
            // SAFETY: the record points to that many constants, in the loaded object.
            count => unsafe { slice::from_raw_parts(parameters, count as usize) },
        };
        let parameter_bytes = parameters.last().map_or(0, |last| last.offset + last.size);
        let (name, function) = self.elf.functions.get(&kernel.addr().checked_sub(self.base)?)?;
        Some(Kernel {
            image: Arc::clone(self),
            name: CString::new(mangling::device_function(name)).ok()?,
            entry,
            // Launch bounds are no part of a function's type, so the record cannot know them.
            record: KernelRecord { parameter_bytes, max_threads: 0, min_blocks: 0, architecture },
            parameters: parameters.to_vec(),
            usage: self.elf.usage(*function),
            is_child: false,
        })
    }
}
