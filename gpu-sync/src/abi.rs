//! Layouts shared with device code. `include/gpu_sync/abi.cuh` documents the fields, and pins the
//! same sizes and offsets.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use static_assertions::const_assert_eq;

pub(crate) const VERSION: u32 = 1;
pub(crate) const KERNEL_PREFIX: &str = "gpu_sync_kernel_";
pub(crate) const SIGNATURE_PREFIX: &str = "gpu_sync_signature_";

pub(crate) const MAX_PARAMETERS: usize = 64;
pub(crate) const MAX_PARAMETER_BYTES: usize = 4096;
pub(crate) const MAX_GRID_BLOCKS: u32 = (1 << 13) - 1;
pub(crate) const NO_DEADLINE: u64 = u64::MAX;

/// Declares one of the header's enums. Device memory can hold any number, so layouts hold `u32`.
macro_rules! device_enum {
    ($name:ident { $($variant:ident = $value:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $name {
            $($variant = $value),*
        }

        impl $name {
            pub(crate) fn from_raw(raw: u32) -> Option<Self> {
                match raw {
                    $($value => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

device_enum!(ParameterKind {
    Value = 1,
    Span = 2,
    MutableSpan = 3,
    Mapped = 4,
    Grid = 5,
    Watch = 6,
    Predecessor = 7,
});
device_enum!(TypeClass { Other = 0, Unsigned = 1, Signed = 2, Float = 3 });
device_enum!(Fault { Wait = 1, Barrier = 2, AllReduce = 3, OutOfBounds = 4, PartialBlock = 5 });
device_enum!(Absence { Running = 1, Exited = 2, WaitingElsewhere = 3 });

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ParameterRecord {
    pub(crate) kind: u32,
    pub(crate) type_class: u32,
    pub(crate) type_size: u32,
    pub(crate) offset: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Signature {
    pub(crate) version: u32,
    pub(crate) parameter_count: u32,
    pub(crate) parameters: [ParameterRecord; MAX_PARAMETERS],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RawSpan {
    pub(crate) data: u64,
    pub(crate) size: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct AbsentBlock {
    pub(crate) block: u32,
    pub(crate) why: u32,
    pub(crate) line: u32,
}

pub(crate) const REPORT_CLAIMED: u64 = 1;
pub(crate) const REPORT_COMPLETE: u64 = 2;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Report {
    pub(crate) sequence: u64,
    pub(crate) kernel: u32,
    pub(crate) fault: u32,
    pub(crate) file_address: u64,
    pub(crate) value: u64,
    pub(crate) bound: u64,
    pub(crate) line: u32,
    pub(crate) thread: u32,
    pub(crate) block: u64,
    pub(crate) blocks: u32,
    pub(crate) arrived: u32,
    pub(crate) absent: [AbsentBlock; 8],
    pub(crate) file: [u8; 96],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct WatchRecord {
    pub(crate) cancel_from: u64,
    rest_of_line: [u64; 7],
    pub(crate) started: u64,
    pub(crate) finished: u64,
    pub(crate) report_stage: u64,
    pub(crate) report: Report,
    padding: [u64; 5],
}

pub(crate) const WATCH_STATE_BYTES: usize = 16;
pub(crate) const BLOCK_RECORD_BYTES: usize = 48;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct GridState {
    pub(crate) arrivals: u32,
    rest_of_lines: [u32; 63],
    pub(crate) sums: [[u64; 32]; 2],
    maxima: [[u64; 4]; 3],
    rest_of_line: [u64; 4],
    pub(crate) origin: u64,
    padding: [u64; 15],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Launch {
    pub(crate) state: u64,
    pub(crate) record: u64,
    pub(crate) grid: u64,
    pub(crate) sequence: u64,
    pub(crate) deadline_ns: u64,
    pub(crate) deadline_scale: f32,
    pub(crate) kernel: u32,
}

const_assert_eq!(size_of::<ParameterRecord>(), 16);
const_assert_eq!(size_of::<Signature>(), 1032);
const_assert_eq!(size_of::<RawSpan>(), 16);
const_assert_eq!(size_of::<Report>(), 256);
const_assert_eq!(offset_of!(Report, line), 40);
const_assert_eq!(offset_of!(Report, absent), 64);
const_assert_eq!(offset_of!(Report, file), 160);
const_assert_eq!(size_of::<WatchRecord>(), 384);
const_assert_eq!(offset_of!(WatchRecord, started), 64);
const_assert_eq!(offset_of!(WatchRecord, report), 88);
const_assert_eq!(size_of::<GridState>(), 1024);
const_assert_eq!(offset_of!(GridState, sums), 256);
const_assert_eq!(offset_of!(GridState, maxima), 768);
const_assert_eq!(offset_of!(GridState, origin), 896);
const_assert_eq!(size_of::<Launch>(), 48);
const_assert_eq!(offset_of!(Launch, sequence), 24);
