//! Decoded instructions. `execution` runs them.

use gpu_sync_ptx::{Scope, Type};
use smallvec::SmallVec;

use super::arithmetic::Update;
use super::{Predicate, Register, Registers};
use crate::base::lanes::Lanes;

/// A few registers, such as the elements of a vector.
pub(crate) type Vector = SmallVec<[Register; 4]>;

/// Changes the registers of some lanes, and nothing else.
pub(crate) type Compute = Box<dyn Fn(&mut Registers, Lanes) + Send + Sync>;

pub(crate) struct Operation {
    pub(crate) guard: Predicate,
    pub(crate) kind: Kind,
}

pub(crate) enum Kind {
    Compute(Compute),
    Special(Register, Special),
    ActiveMask(Register),
    /// Gives the address of the image's variable with that index.
    Variable(Register, usize),

    Branch(u32),
    /// Branches to the target whose index is in the register.
    BranchTable(Register, Box<[u32]>),
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    /// Lets other threads run.
    Sleep,
    /// An instruction that the simulator lacks, described.
    Unsupported(Box<str>),

    Load(Box<Access>),
    Store(Box<Access>),
    Atomic(Box<Atomic>),
    Fence(Ordering),
    ProxyFence,

    Barrier(Box<Barrier>),
    Collective(Box<Collective>),
    /// `barrier.cluster.arrive`, and whether it releases.
    ClusterArrive(bool),
    ClusterWait,
    Mbarrier(Box<Mbarrier>),
    WaitForPredecessor,
    ReleaseDependents,

    Copy(Box<AsyncCopy>),
    Commit(CopyGroup),
    /// Waits until at most so many groups are pending.
    WaitForGroups(CopyGroup, u32),
}

/// A special register. A number is an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Special {
    ThreadIndex(usize),
    BlockSize(usize),
    BlockIndex(usize),
    GridSize(usize),
    ClusterIndex(usize),
    Clusters(usize),
    IndexInCluster(usize),
    ClusterSize(usize),
    RankInCluster,
    ClusterBlocks,
    Warp,
    Sm,
    Sms,
    Grid,
    DynamicSharedBytes,
    SharedBytes,
    /// Nanoseconds, shifted right by so many bits, with the index of its poll.
    Clock {
        shift: u32,
        poll: u32,
    },
    /// The address of cooperative groups' workspace, shifted right by so many bits.
    Workspace {
        shift: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AddressSpace {
    Generic,
    Global,
    Shared,
    Local,
    Parameters,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub(crate) space: AddressSpace,
    pub(crate) base: Register,
    pub(crate) offset: i64,
}

/// The semantics and the scope of a strong access or a fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ordering {
    pub(crate) scope: Scope,
    pub(crate) acquires: bool,
    pub(crate) releases: bool,
}

impl Ordering {
    pub(crate) const fn relaxed(scope: Scope) -> Self {
        Self { scope, acquires: false, releases: false }
    }
}

/// How an access takes part in the memory model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strength {
    Weak,
    /// `ld.global.nc`, which may read at any time since the kernel began.
    NonCoherent,
    /// As a relaxed access at system scope.
    Volatile,
    Strong(Ordering),
    /// A bulk copy's, through the async proxy.
    Async,
}

impl Strength {
    pub(crate) fn ordering(self) -> Option<Ordering> {
        match self {
            Self::Volatile => Some(Ordering::relaxed(Scope::Sys)),
            Self::Strong(ordering) => Some(ordering),
            Self::Weak | Self::NonCoherent | Self::Async => None,
        }
    }
}

/// A load or a store.
#[derive(Debug)]
pub(crate) struct Access {
    pub(crate) address: Address,
    pub(crate) elements: Vector,
    /// 1, 2, 4 or 8.
    pub(crate) element_bytes: u32,
    /// A bit for each element that a load fetches for nothing. The compiler widens loads over
    /// fields that the source does not read, and those cannot race.
    pub(crate) unused: u8,
    pub(crate) is_signed: bool,
    pub(crate) strength: Strength,
    /// For a strong load, its index among the operations that can poll.
    pub(crate) poll: Option<u32>,
}

pub(crate) struct Atomic {
    pub(crate) address: Address,
    /// Empty for `red`. A value of 128 bits takes two registers.
    pub(crate) target: Vector,
    pub(crate) operand: Vector,
    /// For `cas`, what it expects.
    pub(crate) expected: Vector,
    pub(crate) update: Update,
    pub(crate) ordering: Ordering,
    pub(crate) poll: u32,
}

/// Where a call's argument or result is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Slot {
    Frame { offset: u32, bytes: u32 },
    Register(Register),
}

#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) callee: Callee,
    pub(crate) arguments: Vec<Slot>,
    pub(crate) results: Vec<Slot>,
    /// The size of the caller's frame.
    pub(crate) frame_bytes: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Callee {
    /// It has the function's address.
    At(Register),
    Builtin(Builtin),
}

/// A function that the driver or the device runtime supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Builtin {
    Printf,
    AssertFail,
    Malloc,
    Free,
    SetCondition,
    GetParameterBuffer,
    LaunchChild,
    GetLastError,
    PeekAtLastError,
    CreateStream,
    DestroyStream,
}

/// A block's barrier.
#[derive(Debug)]
pub(crate) struct Barrier {
    pub(crate) id: Register,
    /// `None` means all the threads that have not exited.
    pub(crate) threads: Option<Register>,
    pub(crate) action: BarrierAction,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum BarrierAction {
    Arrive,
    Sync,
    Count(Register, Predicate),
    All(Predicate, Predicate),
    Any(Predicate, Predicate),
}

/// An operation for which some lanes of a warp wait for each other.
pub(crate) struct Collective {
    pub(crate) members: Register,
    /// Lanes meet at two different instructions only if those have the same mnemonic.
    pub(crate) mnemonic: Box<str>,
    pub(crate) kind: CollectiveKind,
}

pub(crate) enum CollectiveKind {
    Sync,
    Shuffle {
        mode: ShuffleMode,
        targets: (Register, Predicate),
        sources: [Register; 3],
    },
    Ballot(Register, Predicate),
    /// The function takes the lanes that vote true, and all that vote.
    Vote(Predicate, Predicate, fn(Lanes, Lanes) -> bool),
    Match {
        targets: (Register, Predicate),
        source: Register,
        bits: u32,
        needs_all: bool,
    },
    Reduce(Register, Register, Update),
    Elect(Register, Predicate),
    /// Runs for the whole warp, at one instruction.
    Aligned(Compute),
    Matrices(MatrixAccess),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

/// `ldmatrix` or `stmatrix`.
#[derive(Debug)]
pub(crate) struct MatrixAccess {
    pub(crate) address: Address,
    /// One register for each 8×8 matrix.
    pub(crate) matrices: Vector,
    pub(crate) is_store: bool,
    pub(crate) is_transposed: bool,
}

#[derive(Debug)]
pub(crate) struct Mbarrier {
    pub(crate) address: Address,
    pub(crate) action: MbarrierAction,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum MbarrierAction {
    Init(Register),
    Invalidate,
    Arrive {
        state: Register,
        count: Register,
        bytes: Register,
        drops: bool,
        releases: bool,
    },
    /// `expect_tx`, or with a negative sign `complete_tx`.
    Expect {
        bytes: Register,
        sign: i32,
    },
    /// `cp.async.mbarrier.arrive`, and whether it counts as one of the expected arrivals.
    ArriveAfterCopies {
        counts: bool,
    },
    Test {
        target: Predicate,
        phase: Register,
        is_parity: bool,
        acquires: bool,
        poll: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CopyGroup {
    Plain,
    Bulk,
}

/// `cp.async`, its bulk and tensor forms, `st.async` or `red.async`.
pub(crate) struct AsyncCopy {
    pub(crate) target: CopySide,
    pub(crate) source: CopySide,
    pub(crate) completion: CopyCompletion,
    /// It combines the source with the target.
    pub(crate) update: Option<Update>,
    /// The blocks of the cluster that get the data, as a mask.
    pub(crate) multicast: Option<Register>,
}

#[derive(Debug)]
pub(crate) enum CopySide {
    /// So many bytes. `None` means as many as the other side has. A short source is padded with 0.
    Memory(Address, Option<Register>),
    /// The tile of a tensor map at those coordinates.
    Tile(Address, Vector),
    Registers(Vector, Type),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum CopyCompletion {
    Group(CopyGroup),
    Mbarrier(Address),
}
