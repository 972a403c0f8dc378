//! Loads host objects: the shared libraries that `gpu-sync-build` makes by compiling `.cu` files as
//! host C++.
//!
//! `cuModuleLoadData` comes to [`Image::load`], which reads the object's symbols ([`elf`]) and
//! opens it with the system's loader. Each [`kernel`] is then found through a record of the layout
//! in [`abi`].

pub(crate) mod abi;
mod elf;
mod kernel;
mod mangling;

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::{ptr, slice};

use libloading::Library;

use self::abi::Machine;
use self::elf::{ElfSummary, Symbol, SymbolType};
pub(crate) use self::kernel::Kernel;

const MACHINE: &str = "gpu_sync_sim_machine";
const SHARED_ANCHOR: &str = "gpu_sync_sim_shared_anchor";

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("the image is not a host object that gpu-sync-build made for the simulator")]
    NotAHostObject,
    #[error("the image was built for another version of the simulator")]
    WrongVersion,
    #[error("the image is malformed: {0}")]
    Malformed(#[from] object::Error),
    #[error("cannot write the image to the temporary folder: {0}")]
    Write(#[from] io::Error),
    #[error("cannot load the image from the temporary folder: {0:?}")]
    Load(#[from] libloading::Error),
}

/// A loaded host object, with its own copy of every `__device__` variable.
#[derive(Debug)]
pub(crate) struct Image {
    library: Library,
    elf: ElfSummary,
    /// The address that the offsets of functions and variables start from.
    base: usize,
    machine: usize,
    shared_anchor: Symbol,
}

/// A `__device__` or `__constant__` variable.
#[derive(Debug)]
pub(crate) struct Variable {
    pub(crate) image: Arc<Image>,
    pub(crate) addresses: Range<usize>,
    /// The variable is `const`, so the host maps it read-only.
    pub(crate) is_read_only: bool,
}

impl Image {
    /// # Safety
    ///
    /// `start` points to a string, or to a whole binary file. If that is a shared object, its code
    /// is sound to run.
    pub(crate) unsafe fn load(start: *const u8) -> Result<Arc<Self>, LoadError> {
        // SAFETY: the comparison stops at the first mismatch, so it never passes a string's NUL,
        // and a binary's header is longer than the magic number.
        if !elf::MAGIC.iter().zip(0..).all(|(&byte, index)| unsafe { *start.add(index) } == byte) {
            return Err(LoadError::NotAHostObject);
        }
        // SAFETY: the magic number matched, so `start` is a whole ELF file, which has a header and
        // is as long as that says.
        let bytes = unsafe {
            let length = elf::file_length(slice::from_raw_parts(start, elf::HEADER_BYTES))?;
            slice::from_raw_parts(start, length)
        };
        let elf = ElfSummary::read(bytes)?;
        let symbol = |name| elf.symbols.get(name).copied().ok_or(LoadError::NotAHostObject);
        let machine_symbol = symbol(MACHINE)?;
        let shared_anchor = symbol(SHARED_ANCHOR)?;

        // The system's loader would share one copy between two loads of a file, so each load gets a
        // new file.
        let mut file = tempfile::Builder::new().prefix("gpu-sync-").suffix(".so").tempfile()?;
        file.write_all(bytes)?;
        // SAFETY: `load` requires that the object's code, including its initialisers, is sound to
        // run.
        let library = unsafe { Library::new(file.path()) }?;
        // SAFETY: `gpu_sync_sim/runtime.cpp` defines the function with this signature.
        let find_machine = *unsafe { library.get::<extern "C" fn() -> *mut Machine>(MACHINE) }?;
        let machine = find_machine();
        // SAFETY: every version of `Machine` starts with its version, as a `u32`.
        if unsafe { machine.cast::<u32>().read() } != abi::VERSION {
            return Err(LoadError::WrongVersion);
        }
        let base = find_machine as usize - machine_symbol.offset;
        let machine = machine.expose_provenance();
        Ok(Arc::new(Self { library, elf, base, machine, shared_anchor }))
    }

    /// Whether there is a function for which nvcc's symbol is `name`.
    pub(crate) fn has_function(&self, name: &str) -> bool {
        self.elf.functions.values().any(|(host, _)| mangling::device_function(host) == name)
    }

    /// The variable for which nvcc's symbol is `name`.
    pub(crate) fn variable(self: &Arc<Self>, name: &str) -> Option<Variable> {
        let find = |name: &str| self.symbol(name, SymbolType::Variable);
        let symbol = find(name).or_else(|| find(&mangling::internal_variable(name)))?;
        let start = self.base + symbol.offset;
        let is_read_only = !self.elf.is_writable(symbol);
        Some(Variable {
            image: Arc::clone(self),
            addresses: start..start + symbol.size,
            is_read_only,
        })
    }

    pub(crate) fn machine(&self) -> *mut Machine {
        ptr::with_exposed_provenance_mut(self.machine)
    }

    /// The calling thread's copy of all the `__shared__` variables.
    pub(crate) fn shared_segment(&self) -> Option<*mut [u8]> {
        // SAFETY: the symbol is a variable, and only its address is taken.
        let anchor = *unsafe { self.library.get::<*mut u8>(SHARED_ANCHOR) }.ok()?;
        let start = anchor.wrapping_sub(self.shared_anchor.offset);
        Some(ptr::slice_from_raw_parts_mut(start, self.elf.shared_bytes))
    }

    fn symbol(&self, name: &str, kind: SymbolType) -> Option<Symbol> {
        self.elf.symbols.get(name).copied().filter(|symbol| symbol.kind == kind)
    }

    fn address<T>(&self, symbol: Symbol) -> *const T {
        ptr::with_exposed_provenance(self.base + symbol.offset)
    }
}
