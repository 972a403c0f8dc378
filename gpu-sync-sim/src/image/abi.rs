//! The layouts that kernels and the simulator share. They mirror gpu-sync's
//! `gpu_sync_sim/machine.hpp`.

use std::ffi::c_void;

use static_assertions::const_assert_eq;

pub(crate) const VERSION: u32 = 3;

/// Why a thread hands control to the simulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[allow(dead_code, reason = "kernels make these")]
pub(crate) enum Request {
    Poll,
    Preempt,
    Barrier,
    ReleaseDependents,
    SetCondition,
    LaunchChild,
    Trap,
    Assert,
    StackOverflow,
    SyncWarp,
    Shuffle,
    Ballot,
    Match,
    ReduceAdd,
    ReduceMax,
    ReduceOr,
    ReduceXor,
    // The signal handler makes these, on a kernel's behalf.
    BadAddress,
    BadInstruction,
}

/// The special registers that all threads of a block share, such as `blockIdx`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct BlockRegisters {
    pub(crate) index: [u32; 3],
    pub(crate) size: [u32; 3],
    pub(crate) grid_size: [u32; 3],
    pub(crate) cluster_size: [u32; 3],
    pub(crate) sm: u32,
    pub(crate) dynamic_shared_bytes: u32,
    pub(crate) dynamic_shared: *mut u8,
    pub(crate) nanoseconds: u64,
    pub(crate) predecessor_runs: u32,
    pub(crate) has_host_atomics: u32,
}

pub(crate) type Suspend = unsafe extern "C" fn(*const c_void, Request, u64, u32, u32) -> u64;

/// An image's one global, through which its kernels read special registers and suspend themselves.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Machine {
    pub(crate) version: u32,
    pub(crate) thread: [u32; 3],
    pub(crate) steps_left: i64,
    pub(crate) stack_limit: usize,
    pub(crate) fiber: *const c_void,
    pub(crate) suspend: Option<Suspend>,
    pub(crate) block: BlockRegisters,
}

/// Describes a kernel that `GPU_SYNC_KERNEL` declares.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct KernelRecord {
    pub(crate) parameter_bytes: u32,
    /// This and `min_blocks` are the launch bounds. 0 means no bound.
    pub(crate) max_threads: u32,
    pub(crate) min_blocks: u32,
    /// The compute capability that the kernel was compiled for, such as 90 for 9.0.
    pub(crate) architecture: u32,
}

/// A kernel's entry, which takes the address of its parameters.
pub(crate) type Entry = unsafe extern "C" fn(*const u8);

/// The position of one parameter in a kernel's parameter buffer.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct ParameterRecord {
    pub(crate) offset: u32,
    pub(crate) size: u32,
}

/// Describes a foreign kernel: a plain `__global__` function that `foreign_file` lists.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct ForeignRecord {
    /// The `__global__` function, which `entry` calls.
    pub(crate) kernel: *const c_void,
    pub(crate) entry: Entry,
    pub(crate) parameters: *const ParameterRecord,
    pub(crate) parameter_count: u32,
    pub(crate) architecture: u32,
}

#[derive(Debug)]
#[repr(C)]
pub(crate) struct ChildLaunch {
    pub(crate) entry: Entry,
    pub(crate) parameters: *const u8,
    pub(crate) parameter_bytes: u32,
    pub(crate) blocks: [u32; 3],
    pub(crate) threads: [u32; 3],
    pub(crate) shared_bytes: u32,
    pub(crate) is_tail: u32,
}

const_assert_eq!(size_of::<ChildLaunch>(), 56);
const_assert_eq!(size_of::<ForeignRecord>(), 32);
const_assert_eq!(size_of::<BlockRegisters>(), 80);
const_assert_eq!(size_of::<Machine>(), 128);
const_assert_eq!(size_of::<KernelRecord>(), 16);
