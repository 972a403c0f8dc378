//! Turns a kernel's PTX into a [`Program`]: a flat list of operations that is quick to interpret.
//!
//! [`symbols`] links the image's modules. For each function that the kernel can reach, [`names`]
//! looks up every name, and [`allocation`] packs the many virtual registers into few. [`decode`]
//! then makes an [`Operation`] of each instruction. Those that only compute become closures over
//! the [`Registers`], which [`arithmetic`] supplies.

mod allocation;
pub(crate) mod arithmetic;
mod compile;
mod decode;
mod names;
pub(crate) mod operation;
mod registers;
mod symbols;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use cpp_demangle::DemangleOptions;
use gpu_sync_ptx::SourceLine;

pub(crate) use self::compile::compile;
pub(crate) use self::names::MAX_STACK_BYTES;
use self::operation::{Operation, Slot};
pub(crate) use self::registers::{Predicate, Register, Registers, Row};
pub(crate) use self::symbols::{Definition, Symbols};

/// Where each state space lies in the generic address space, above any address of the host's. Each
/// window has 4 GiB.
pub(crate) mod window {
    pub(crate) const SHARED: u64 = 0x1_0001 << 32;
    pub(crate) const LOCAL: u64 = 0x1_0002 << 32;
    pub(crate) const PARAMETERS: u64 = 0x1_0003 << 32;
    /// A function's address is this plus its index in the image.
    pub(crate) const FUNCTIONS: u64 = 0x1_0004 << 32;

    /// The bits of a shared address from here up are 0 for the block's own memory. Otherwise they
    /// hold one more than the rank of a block in its cluster.
    pub(crate) const CLUSTER_RANK_SHIFT: u32 = 24;

    /// The same offset in the shared memory of the cluster's block of that rank.
    pub(crate) fn in_block(address: u64, rank: u64) -> u64 {
        const RANK_BITS: u64 = 0xff << CLUSTER_RANK_SHIFT;
        address & !RANK_BITS | rank.wrapping_add(1) << CLUSTER_RANK_SHIFT & RANK_BITS
    }

    /// The start of the window that `address` would be in.
    pub(crate) fn of(address: u64) -> u64 {
        address >> 32 << 32
    }
}

/// Where an H100 puts a kernel's parameters in its constant bank. It aligns each within the bank,
/// so even the first may have an offset.
pub(crate) const PARAMETER_BASE: u32 = 0x210;

/// A kernel, with every function that it can call.
pub(crate) struct Program {
    pub(crate) symbol: String,
    /// It starts at the first.
    pub(crate) operations: Vec<Operation>,
    /// For each operation.
    pub(crate) lines: Vec<Line>,
    /// By their index in the image.
    pub(crate) functions: BTreeMap<usize, Function>,
    pub(crate) constants: std::sync::Arc<[Row]>,
    pub(crate) rows: u32,
    pub(crate) predicates: u32,
    /// The number of operations that can poll.
    pub(crate) polls: u32,
    /// The kernel's own local memory.
    pub(crate) frame_bytes: u32,
    /// The bytes of each parameter, from [`PARAMETER_BASE`].
    pub(crate) parameters: Vec<Range<u32>>,
    pub(crate) parameter_alignments: Vec<u64>,
    /// In the order of their addresses. Dynamic shared memory follows them.
    pub(crate) shared_variables: Vec<(String, Range<u32>)>,
    /// Where dynamic shared memory starts.
    pub(crate) shared_bytes: u32,
    /// The part of that, at its start, which a GPU reserves for cooperative groups.
    reserved_shared_bytes: u32,
    pub(crate) barriers: u32,
    /// Whether it can call `printf`, `malloc` or `assert`.
    pub(crate) makes_syscalls: bool,
    pub(crate) launches_children: bool,
    pub(crate) bounds: LaunchBounds,
    /// The compute capability that it was compiled for, such as 90.
    pub(crate) architecture: u32,
}

impl Program {
    /// The name that Rust declares it by, or a foreign kernel's symbol. A bounded copy has its
    /// original's.
    pub(crate) fn short_name(&self) -> &str {
        let symbol =
            self.symbol.strip_prefix(gpu_sync_ptx::rewrite::BOUNDED_PREFIX).unwrap_or(&self.symbol);
        symbol.strip_prefix("gpu_sync_kernel_").unwrap_or(symbol)
    }

    /// Its name in messages: as [`Self::short_name`], but demangled.
    pub(crate) fn name(&self) -> String {
        let options = DemangleOptions::new().no_params().no_return_type();
        let symbol = cpp_demangle::Symbol::new(self.short_name()).ok();
        let demangled = symbol.and_then(|symbol| symbol.demangle_with_options(&options).ok());
        demangled.unwrap_or_else(|| self.short_name().to_owned())
    }

    pub(crate) fn static_shared_bytes(&self) -> u32 {
        self.shared_bytes - self.reserved_shared_bytes
    }

    pub(crate) fn parameter_bytes(&self) -> u32 {
        self.parameters.last().map_or(0, |last| last.end)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Program").field(&self.symbol).finish()
    }
}

/// What a kernel's directives say of its launches.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LaunchBounds {
    pub(crate) max_threads: Option<u32>,
    pub(crate) min_blocks_per_sm: Option<u32>,
    pub(crate) block: Option<[u32; 3]>,
    pub(crate) cluster: Option<[u32; 3]>,
    pub(crate) needs_cluster: bool,
}

/// A function that a kernel calls.
#[derive(Debug)]
pub(crate) struct Function {
    /// The index of its first operation.
    pub(crate) start: u32,
    pub(crate) frame_bytes: u32,
    pub(crate) frame_alignment: u32,
    pub(crate) parameters: Vec<Slot>,
    pub(crate) results: Vec<Slot>,
    /// No other function uses these, so only a recursive call has to save them.
    pub(crate) rows: Range<u32>,
    pub(crate) predicates: Range<u32>,
}

/// Where an operation comes from.
#[derive(Clone, Debug)]
pub(crate) enum Line {
    Source(SourceLine),
    /// The PTX has no line information here.
    Ptx(u32),
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(line) => line.fmt(f),
            Self::Ptx(line) => write!(f, "line {line} of the PTX"),
        }
    }
}

/// Why PTX that has parsed is not a program.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub(crate) struct Invalid {
    pub(crate) line: u32,
    pub(crate) message: String,
}
