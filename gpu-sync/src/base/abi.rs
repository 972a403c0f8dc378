//! Layouts shared with device code. `include/gpu_sync/abi.cuh` documents the fields, and pins the
//! same sizes and offsets.

use std::any::TypeId;
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use static_assertions::const_assert_eq;

pub(crate) const VERSION: u32 = 2;
pub(crate) const KERNEL_PREFIX: &str = "gpu_sync_kernel_";
pub(crate) const SIGNATURE_PREFIX: &str = "gpu_sync_signature_";

pub(crate) const MAX_PARAMETERS: usize = 64;
pub(crate) const MAX_PARAMETER_BYTES: usize = 4096;
pub(crate) const MAX_GRID_BLOCKS: u32 = (1 << 13) - 1;
pub(crate) const MAX_MEMBERS: usize = 64;
const REHEARSAL: u32 = u32::MAX;
pub(crate) const REPLAYED: u64 = 0;
pub(crate) const COUNTED_REPLAY: u64 = u64::MAX;
pub(crate) const COUNTING_BLOCKS: u64 = 32;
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
    Notifier = 8,
    Listener = 9,
    Sender = 10,
    Receiver = 11,
    Group = 12,
    HostWord = 13,
    DeviceWord = 14,
    Counter = 15,
    Atomic = 16,
    Item = 17,
    Request = 18,
    Condition = 19,
    Launcher = 20,
});
device_enum!(TypeClass { Other = 0, Unsigned = 1, Signed = 2, Float = 3, BrainFloat = 4 });
device_enum!(Fault {
    Wait = 1,
    Barrier = 2,
    AllReduce = 3,
    OutOfBounds = 4,
    PartialBlock = 5,
    Signal = 6,
    Send = 7,
    Receive = 8,
    GroupBarrier = 9,
    Lock = 10,
    Launch = 11,
    NoSuchSignal = 12,
});
device_enum!(Absence { Running = 1, Exited = 2, WaitingElsewhere = 3 });

impl TypeClass {
    pub(crate) fn of<T: 'static>() -> Self {
        macro_rules! is_any {
            ($($type:ty),*) => { [$(TypeId::of::<$type>()),*].contains(&TypeId::of::<T>()) };
        }
        match () {
            _ if is_any!(u8, u16, u32, u64, u128, usize) => Self::Unsigned,
            _ if is_any!(i8, i16, i32, i64, i128, isize) => Self::Signed,
            _ if is_any!(f32, f64) => Self::Float,
            #[cfg(feature = "half")]
            _ if is_any!(half::f16) => Self::Float,
            #[cfg(feature = "half")]
            _ if is_any!(half::bf16) => Self::BrainFloat,
            _ => Self::Other,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::BrainFloat)
    }
}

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
    pub(crate) answer_class: u32,
    pub(crate) answer_size: u32,
    pub(crate) parameters: [ParameterRecord; MAX_PARAMETERS],
}

impl Signature {
    pub(crate) fn takes(&self, kind: ParameterKind) -> bool {
        self.parameters.iter().take(self.parameter_count as usize).any(|it| it.kind == kind as u32)
    }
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

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Count {
    pub(crate) index: u64,
    pub(crate) expected: u64,
    pub(crate) seen: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct LateMember {
    pub(crate) kernel: u32,
    pub(crate) index: u32,
    pub(crate) started: u64,
    pub(crate) blocks: u64,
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
    pub(crate) count: Count,
    pub(crate) late_count: u64,
    pub(crate) late: [LateMember; 4],
    pub(crate) lost_launches: u64,
    pub(crate) replayed_blocks: u64,
    pub(crate) blocks_in: u64,
    pub(crate) grid_blocks: u64,
    pub(crate) capacity: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct WatchRecord {
    pub(crate) cancel_from: u64,
    pub(crate) opened: u64,
    pub(crate) verdict: u64,
    pub(crate) replay: u64,
    pub(crate) reached: u64,
    pub(crate) pulse: u64,
    pub(crate) arrived: u64,
    rest_of_line: u64,
    pub(crate) started: u64,
    pub(crate) finished: u64,
    pub(crate) report_stage: u64,
    pub(crate) report: Report,
}

pub(crate) const WATCH_STATE_BYTES: usize = 48;
/// These two are places in that state.
pub(crate) const BLOCKS_IN: u64 = 32;
pub(crate) const VERDICT_BYTE: u64 = 1;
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
pub(crate) struct MemberState {
    blocks_in: u64,
    blocks_out: u64,
    pub(crate) blocks: u64,
    pub(crate) kernel: u32,
    padding: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct GroupState {
    pub(crate) arrivals: [u32; 32],
    pub(crate) meeting_blocks: u32,
    pub(crate) member_count: u32,
    pub(crate) origin: u32,
    members_out: [u32; 29],
    pub(crate) members: [MemberState; MAX_MEMBERS],
}

pub(crate) const SIGNAL_CELL_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct HostSignal {
    pub(crate) by_device: u64,
    pub(crate) by_host: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RawSignals {
    pub(crate) cells: u64,
    pub(crate) host: u64,
    pub(crate) size: u64,
}

pub(crate) const CLOSED: u64 = 1 << 63;
pub(crate) const FULL: u64 = 1;
pub(crate) const SPOILT: u64 = 2;
pub(crate) const TURNS_PER_LAP: u64 = 4;
pub(crate) const CHANNEL_STATE_BYTES: usize = 384;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ChannelRecord {
    pub(crate) is_gone: [u64; 2],
    pub(crate) promised: u64,
    rest_of_line: [u64; 5],
    pub(crate) closed: u64,
    pub(crate) is_closing: u64,
    padding: [u64; 6],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RawChannel {
    pub(crate) state: u64,
    pub(crate) record: u64,
    pub(crate) turns: u64,
    pub(crate) slots: u64,
    pub(crate) capacity: u32,
    pub(crate) is_in_host_memory: u32,
}

pub(crate) const BY_HOST: usize = 0;
pub(crate) const BY_DEVICE: usize = 1;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct AtomicRecord {
    pub(crate) counter: [u64; 2],
    pub(crate) value: u64,
    pub(crate) wants: [u64; 2],
    pub(crate) gives_way: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RawAtomic {
    pub(crate) record: u64,
    pub(crate) turns: u64,
}

pub(crate) const RUN_BYTES: usize = 24;
pub(crate) const JOB_STATE_BYTES: usize = 2560;
pub(crate) const WAVE_STATE_BYTES: usize = 4352;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct WaveRecord {
    pub(crate) order: u64,
    rest_of_line: [u64; 7],
    pub(crate) items_done: u64,
    padding: [u64; 7],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RawJob {
    pub(crate) state: u64,
    pub(crate) runs: u64,
    pub(crate) saved: u64,
    pub(crate) wave: u64,
    pub(crate) record: u64,
    pub(crate) extent: [u64; 3],
    pub(crate) items: u64,
    pub(crate) slots: u32,
    pub(crate) wave_number: u32,
    pub(crate) is_picking_sms: u64,
}

pub(crate) const SERVICE_DEPTH: u32 = 64;
pub(crate) const TICKET_ORIGIN: u32 = 0u32.wrapping_sub(2 * SERVICE_DEPTH);
pub(crate) const WORDS_PER_LINE: usize = 16;
pub(crate) const SERVICE_STATE_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RawService {
    pub(crate) state: u64,
    pub(crate) mailbox: u64,
    pub(crate) answer: u64,
    pub(crate) recall: u64,
    pub(crate) requests: u64,
    pub(crate) answers: u64,
    pub(crate) idle_ns: u64,
    pub(crate) residency_ns: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Launch {
    pub(crate) state: u64,
    pub(crate) record: u64,
    /// `grid` or `blocks_in`.
    pub(crate) counters: u64,
    pub(crate) sequence: u64,
    pub(crate) deadline_ns: u64,
    pub(crate) deadline_scale: f32,
    pub(crate) kernel: u32,
    pub(crate) group: u64,
    pub(crate) member: u32,
    pub(crate) capacity: u32,
}

impl Launch {
    #[inline]
    pub(crate) fn write(&self, parameter: &mut [u8]) {
        parameter[..size_of::<Self>()].copy_from_slice(bytemuck::bytes_of(self));
    }
}

/// A parameter with which any entry returns at once.
pub(crate) fn rehearsal() -> [u8; MAX_PARAMETER_BYTES] {
    let mut parameter = [0; MAX_PARAMETER_BYTES];
    Launch { kernel: REHEARSAL, ..Launch::zeroed() }.write(&mut parameter);
    parameter
}

const_assert_eq!(size_of::<ParameterRecord>(), 16);
const_assert_eq!(size_of::<Signature>(), 1040);
const_assert_eq!(size_of::<RawSpan>(), 16);
const_assert_eq!(size_of::<Report>(), 424);
const_assert_eq!(offset_of!(Report, line), 40);
const_assert_eq!(offset_of!(Report, absent), 64);
const_assert_eq!(offset_of!(Report, file), 160);
const_assert_eq!(size_of::<WatchRecord>(), 512);
const_assert_eq!(offset_of!(WatchRecord, started), 64);
const_assert_eq!(offset_of!(WatchRecord, report), 88);
const_assert_eq!(size_of::<GridState>(), 1024);
const_assert_eq!(offset_of!(GridState, sums), 256);
const_assert_eq!(offset_of!(GridState, maxima), 768);
const_assert_eq!(offset_of!(GridState, origin), 896);
const_assert_eq!(offset_of!(Report, count), 256);
const_assert_eq!(offset_of!(Report, late), 288);
const_assert_eq!(size_of::<GroupState>(), 2304);
const_assert_eq!(offset_of!(GroupState, members), 256);
const_assert_eq!(size_of::<HostSignal>(), 16);
const_assert_eq!(size_of::<RawSignals>(), 24);
const_assert_eq!(size_of::<RawChannel>(), 40);
const_assert_eq!(size_of::<ChannelRecord>(), 128);
const_assert_eq!(offset_of!(ChannelRecord, closed), 64);
const_assert_eq!(size_of::<AtomicRecord>(), 48);
const_assert_eq!(size_of::<RawAtomic>(), 16);
const_assert_eq!(size_of::<WaveRecord>(), 128);
const_assert_eq!(offset_of!(WaveRecord, items_done), 64);
const_assert_eq!(size_of::<RawJob>(), 88);
const_assert_eq!(size_of::<RawService>(), 64);
const_assert_eq!(size_of::<Launch>(), 64);
const_assert_eq!(offset_of!(Launch, sequence), 24);

/// A value that starts with as many of `bytes` as it holds, and ends in zeros.
#[cfg(feature = "__fuzzing")]
pub(crate) fn padded<T: Pod>(bytes: &[u8]) -> T {
    let mut value = T::zeroed();
    bytemuck::bytes_of_mut(&mut value).iter_mut().zip(bytes).for_each(|(into, from)| *into = *from);
    value
}
