//! The report that a kernel writes about the first failure on its stream: a stall or a mistake.

use std::fmt;
use std::time::Duration;

use super::bad_index::Indexed;
use super::{
    BadIndex, Count, Deadlock, Error, LateMember, LongWait, PolledWord, Site, SpinLoops,
    ThreadIndex, Time, UnstartedBlocks,
};
use crate::base::abi;

/// The kind of wait at which a kernel stalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WaitKind {
    /// One of `Watch`'s `wait_until` calls.
    Predicate,
    /// `Grid::sync` or `Grid::wait`, or cooperative groups' `grid.sync()`.
    Barrier,
    /// `Grid::all_reduce`, ordered or relaxed.
    AllReduce,
    /// `Group::sync`.
    GroupBarrier,
    /// A wait for a signal.
    Signal,
    /// A wait for a free slot in a channel.
    Send,
    /// A wait for a message.
    Receive,
    /// A wait for an [`Atomic`](crate::Atomic)'s lock.
    Lock,
    /// A wait for cells of an [`Exchange`](crate::Exchange).
    Exchange,
    /// An `exclusive_scan`, of a grid or of a team.
    Scan,
    /// `Team::sync`.
    TeamBarrier,
    /// `Team::all_reduce`, ordered or relaxed.
    TeamAllReduce,
    /// A wait for an item of a [`WorkQueue`](crate::WorkQueue).
    WorkQueue,
    /// One of the kernel's own [spin loops](super::SpinLoops).
    Spin,
    /// Such a loop that tests an mbarrier, as `cuda::barrier` does, or `Watch::wait_for_mbarrier`.
    Mbarrier,
    /// `Watch::sync_cluster`.
    ClusterBarrier,
}

impl WaitKind {
    /// Whether blocks meet in it through the cells of a team. A grid's scan is that of a team of all
    /// its blocks.
    pub(super) fn is_of_team(self) -> bool {
        matches!(self, Self::Scan | Self::TeamBarrier | Self::TeamAllReduce)
    }
}

/// A wait that passed its deadline, or that can never end: who waited, where, and for whom.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use std::time::Duration;
///
/// use gpu_sync::{Cooperative, Error, WaitKind};
///
/// let config = Cooperative::blocks(2).threads(32).deadline(Duration::from_millis(200));
/// let outcome = kernels.skip_barrier.plan(&stream, config)?.launch(1)?.wait();
/// let Err(Error::Stalled(stall)) = outcome else { panic!("block 1 skips the barrier") };
/// assert_eq!(stall.kind(), WaitKind::Barrier);
/// assert_eq!(stall.site().file(), Some("native.cu"));
/// assert_eq!(stall.attendance().unwrap().absent()[0].block(), 1);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stall {
    kernel: &'static str,
    kind: WaitKind,
    site: Site,
    deadline: Duration,
    round: Option<u64>,
    thread: Option<ThreadIndex>,
    attendance: Option<Attendance>,
    count: Option<Count>,
    polled: Option<PolledWord>,
    late_members: Vec<LateMember>,
    late_count: u64,
    unstarted: Option<UnstartedBlocks>,
    deadlock: Option<Deadlock>,
    /// It describes a [`LongWait`], which has not failed.
    is_ongoing: bool,
}

impl Stall {
    /// A stall of which no details are known.
    fn new(kernel: &'static str, kind: WaitKind, site: Site, raw: &abi::Report) -> Self {
        Self {
            kernel,
            kind,
            site,
            deadline: Duration::from_nanos(raw.value),
            round: None,
            thread: None,
            attendance: None,
            count: None,
            polled: None,
            late_members: Vec::new(),
            late_count: 0,
            unstarted: None,
            deadlock: None,
            is_ongoing: false,
        }
    }

    /// The kernel's name.
    pub fn kernel(&self) -> &'static str {
        self.kernel
    }

    /// The kind of wait.
    pub fn kind(&self) -> WaitKind {
        self.kind
    }

    /// Where it waited.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Its deadline, as scaled by `GPU_SYNC_DEADLINE`. For a [`LongWait`], it is the 5 seconds.
    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    /// Why it could never end, if that was found before its deadline.
    pub fn deadlock(&self) -> Option<Deadlock> {
        self.deadlock
    }

    /// Which of the launch's barriers and all-reduces this was, from 1. An exchange, a team and a
    /// grid's scans each count their own rounds.
    pub fn round(&self) -> Option<u64> {
        self.round
    }

    /// The thread that waited, unless it was at a barrier, an all-reduce or a scan.
    pub fn thread(&self) -> Option<ThreadIndex> {
        self.thread
    }

    /// Which blocks reached the barrier or the all-reduce.
    pub fn attendance(&self) -> Option<&Attendance> {
        self.attendance.as_ref()
    }

    /// The count needed and the count seen, for each kind of wait that [`Count`] lists.
    pub fn count(&self) -> Option<Count> {
        self.count
    }

    /// The word that a spin loop was polling.
    pub fn polled(&self) -> Option<PolledWord> {
        self.polled
    }

    /// The first four members of its group that had blocks which had not started.
    pub fn late_members(&self) -> &[LateMember] {
        &self.late_members
    }

    /// The blocks of its own grid that had not started, if there were any.
    pub fn unstarted_blocks(&self) -> Option<UnstartedBlocks> {
        self.unstarted
    }
}

impl std::error::Error for Stall {}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wait = match self.kind {
            WaitKind::Predicate => "the wait",
            WaitKind::Barrier => "the grid barrier",
            WaitKind::AllReduce => "the all-reduce",
            WaitKind::GroupBarrier => "the group barrier",
            WaitKind::Signal => "the signal",
            WaitKind::Send => "the send",
            WaitKind::Receive => "the receive",
            WaitKind::Lock => "the atomic",
            WaitKind::Exchange => "the exchange",
            WaitKind::Scan => "the scan",
            WaitKind::TeamBarrier => "the team's barrier",
            WaitKind::TeamAllReduce => "the team's all-reduce",
            WaitKind::WorkQueue => "the work queue",
            WaitKind::Spin => "the spin loop",
            WaitKind::Mbarrier => "the mbarrier",
            WaitKind::ClusterBarrier => "the cluster barrier",
        };
        let Self { kernel, site, .. } = self;
        let time = Time(self.deadline);
        match (self.is_ongoing, self.deadlock) {
            (true, _) => write!(f, "`{kernel}` has waited for over {time} at {wait} in {site}")?,
            (_, Some(_)) => write!(f, "`{kernel}` stalled for good at {wait} in {site}")?,
            _ => write!(f, "`{kernel}` stalled for {time} at {wait} in {site}")?,
        }
        if let Some(round) = self.round {
            write!(f, ", round {round}")?;
        }
        match (self.thread, self.count, &self.attendance) {
            (Some(thread), Some(count), _) => write!(f, " ({thread}): {count}")?,
            (Some(thread), ..) if self.kind == WaitKind::Lock => {
                write!(f, " ({thread}): its lock stayed taken")?
            }
            (Some(thread), ..) if self.kind != WaitKind::Predicate => write!(f, " ({thread})")?,
            (Some(thread), ..) => write!(f, ": the condition of {thread} never held")?,
            (_, Some(count), _) => write!(f, ": {count}")?,
            (.., Some(attendance)) => write!(f, ": {attendance}")?,
            _ => {}
        }
        if let Some(polled) = self.polled {
            write!(f, ": {polled}")?;
        }
        // The attendance says more of an absent block.
        if let Some(deadlock) = self.deadlock.filter(|_| self.attendance.is_none()) {
            write!(f, "; {deadlock}")?;
        }
        if let Some(unstarted) = self.unstarted {
            write!(f, "; {unstarted}")?;
        }
        self.late_members.iter().try_for_each(|member| write!(f, "; {member}"))?;
        match self.late_count - self.late_members.len() as u64 {
            0 => Ok(()),
            more => write!(f, "; and {more} more members were late"),
        }
    }
}

/// The blocks that did and did not reach a grid-wide wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attendance {
    blocks: u32,
    arrived: u32,
    absent: Vec<AbsentBlock>,
}

impl Attendance {
    /// The blocks in the grid.
    pub fn blocks(&self) -> u32 {
        self.blocks
    }

    /// The blocks that arrived.
    pub fn arrived(&self) -> u32 {
        self.arrived
    }

    /// The first eight blocks that did not arrive. Cooperative groups' `grid.sync()` does not tell.
    pub fn absent(&self) -> &[AbsentBlock] {
        &self.absent
    }
}

impl fmt::Display for Attendance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} blocks arrived", self.arrived, self.blocks)?;
        for AbsentBlock { block, why } in &self.absent {
            match why {
                Absence::Running => write!(f, "; block {block} was still running")?,
                Absence::Exited => write!(f, "; block {block} had exited")?,
                Absence::WaitingAt { line } => write!(f, "; block {block} waited at line {line}")?,
            }
        }
        match (self.blocks - self.arrived) as usize - self.absent.len() {
            more if more == 0 || self.absent.is_empty() => Ok(()),
            more => write!(f, "; and {more} more did not arrive"),
        }
    }
}

/// A block that did not reach a grid-wide wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AbsentBlock {
    block: u32,
    why: Absence,
}

impl AbsentBlock {
    /// Its number in the grid, with x varying fastest.
    pub fn block(&self) -> u32 {
        self.block
    }

    /// Where it was instead.
    pub fn why(&self) -> Absence {
        self.why
    }
}

/// Where an absent block was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Absence {
    /// It was slow, or in a loop.
    Running,
    /// It had returned from the kernel.
    Exited,
    /// It was in a different grid-wide wait.
    #[non_exhaustive]
    WaitingAt {
        /// The line of that wait.
        line: u32,
    },
}

impl Error {
    /// Reads a kernel's report. The file, the thread and the details of the wait are written last,
    /// and are valid only if it `is_complete`. A kernel with a wild pointer can write anything
    /// here, so no value is trusted.
    pub(crate) fn from_report(
        raw: &abi::Report,
        is_complete: bool,
        kernel_of: impl Fn(u32) -> (&'static str, &'static SpinLoops),
    ) -> Self {
        let (kernel, spin_loops) = kernel_of(raw.kernel);
        let name = raw.file.split(|&byte| byte == 0).next().filter(|_| is_complete);
        let file =
            name.map(|name| String::from_utf8_lossy(name).replace(char::is_control, "\u{fffd}"));
        let site = Site::in_kernel(file, raw.line);
        let thread = is_complete.then_some(ThreadIndex { block: raw.block, thread: raw.thread });
        let bad_index = |indexed, site| {
            let abi::Report { value: index, bound: span_len, .. } = *raw;
            Self::BadIndex(Box::new(BadIndex { kernel, site, index, span_len, indexed, thread }))
        };
        let kind = match abi::Fault::from_raw(raw.fault) {
            Some(abi::Fault::OutOfBounds) => return bad_index(Indexed::Span, site),
            Some(abi::Fault::NoSuchSignal) => return bad_index(Indexed::Signals, site),
            Some(abi::Fault::NoSuchCell) => return bad_index(Indexed::Exchange, site),
            Some(abi::Fault::Overflow) => {
                return Self::Overflow { kernel, site, capacity: raw.value };
            }
            Some(abi::Fault::OutOfTurn) => return Self::OutOfTurn { kernel, site },
            Some(abi::Fault::PartialBlock) => {
                return Self::PartialBlock { kernel, site, present: raw.value, threads: raw.bound };
            }
            Some(abi::Fault::WrongShape) => {
                let abi::Report { value: blocks, bound: threads, .. } = *raw;
                let reason = match blocks {
                    0 => format!("its handle was made for a watch, but {site} needs a grid's"),
                    _ => format!(
                        "its handle was made for {blocks} blocks of {threads} threads, but the grid \
                         in {site} was launched in another shape"
                    ),
                };
                return Self::InvalidPlan { kernel, reason };
            }
            Some(abi::Fault::Launch) => {
                let code = raw.value as u32;
                return Self::LaunchLost { kernel, site, code, lost: raw.lost_launches };
            }
            Some(fault @ (abi::Fault::Spin | abi::Fault::GridSync)) => {
                let (kind, site, polled) = spin_loops.describe(raw);
                let stall = Stall::new(kernel, kind, site, raw);
                return Self::Stalled(Box::new(match fault {
                    abi::Fault::Spin => Stall { thread, polled, ..stall },
                    _ => Stall {
                        kind: WaitKind::Barrier,
                        attendance: Some(grid_sync_attendance(raw)),
                        ..stall
                    },
                }));
            }
            Some(abi::Fault::Barrier) => WaitKind::Barrier,
            Some(abi::Fault::AllReduce) => WaitKind::AllReduce,
            Some(abi::Fault::GroupBarrier) => WaitKind::GroupBarrier,
            Some(abi::Fault::Signal) => WaitKind::Signal,
            Some(abi::Fault::Send) => WaitKind::Send,
            Some(abi::Fault::Receive) => WaitKind::Receive,
            Some(abi::Fault::Lock) => WaitKind::Lock,
            Some(abi::Fault::Exchange) => WaitKind::Exchange,
            Some(abi::Fault::Scan) => WaitKind::Scan,
            Some(abi::Fault::TeamBarrier) => WaitKind::TeamBarrier,
            Some(abi::Fault::TeamAllReduce) => WaitKind::TeamAllReduce,
            Some(abi::Fault::WorkQueue) => WaitKind::WorkQueue,
            Some(abi::Fault::ClusterBarrier) => WaitKind::ClusterBarrier,
            Some(abi::Fault::Mbarrier) => WaitKind::Mbarrier,
            Some(abi::Fault::Wait) | None => WaitKind::Predicate,
        };
        let is_grid_wide = matches!(kind, WaitKind::Barrier | WaitKind::AllReduce);
        let abi::WaitProgress { index, expected, seen } = raw.progress;
        let has_count = is_complete
            && !is_grid_wide
            && !matches!(kind, WaitKind::Predicate | WaitKind::Lock | WaitKind::Mbarrier);
        let round = match kind {
            _ if is_grid_wide => Some(raw.bound),
            WaitKind::GroupBarrier => has_count.then_some(index),
            _ => {
                (has_count && (kind == WaitKind::Exchange || kind.is_of_team())).then_some(expected)
            }
        };
        let is_collective = is_grid_wide
            || matches!(kind, WaitKind::GroupBarrier | WaitKind::ClusterBarrier)
            || kind.is_of_team();
        let late_count = if is_complete { raw.late_count } else { 0 };
        let late_members = raw.late.iter().zip(0..late_count).map(|(member, _)| {
            let abi::LateMember { kernel, index, started, blocks } = *member;
            LateMember { kernel: kernel_of(kernel).0, index, started, blocks }
        });
        Self::Stalled(Box::new(Stall {
            round,
            thread: thread.filter(|_| !is_collective),
            count: has_count.then_some(Count { kind, index, expected, seen }),
            late_members: late_members.collect(),
            late_count,
            deadlock: Deadlock::from_raw(raw.deadlock).filter(|_| is_complete),
            unstarted: UnstartedBlocks::from_report(raw).filter(|_| is_complete),
            attendance: (is_grid_wide && is_complete).then(|| attendance(raw)),
            ..Stall::new(kernel, kind, site, raw)
        }))
    }
}

impl LongWait {
    /// Reads a kernel's description of its wait, which has only some of a report's fields.
    pub(crate) fn from_report(
        raw: &abi::Report,
        kernel_of: impl Fn(u32) -> (&'static str, &'static SpinLoops),
    ) -> Option<Self> {
        let Error::Stalled(mut wait) = Error::from_report(raw, true, kernel_of) else {
            return None;
        };
        wait.deadline = Self::AFTER;
        wait.attendance = None;
        wait.is_ongoing = true;
        Some(Self::in_kernel(wait))
    }
}

fn attendance(raw: &abi::Report) -> Attendance {
    let arrived = raw.arrived.min(raw.blocks);
    let absent = raw.absent.iter().take((raw.blocks - arrived) as usize).map(|absent| {
        let why = match abi::Absence::from_raw(absent.why) {
            Some(abi::Absence::Exited) => Absence::Exited,
            Some(abi::Absence::WaitingElsewhere) => Absence::WaitingAt { line: absent.line },
            Some(abi::Absence::Running) | None => Absence::Running,
        };
        AbsentBlock { block: absent.block, why }
    });
    Attendance { blocks: raw.blocks, arrived, absent: absent.collect() }
}

/// In `grid.sync()` each block adds 1 to a counter, and block 0 also adds what makes the sum 2³¹.
fn grid_sync_attendance(raw: &abi::Report) -> Attendance {
    const FULL: u64 = 1 << 31;
    let blocks = raw.grid_blocks.min(FULL / 2);
    let count = raw.progress.seen % FULL;
    let arrived = count.checked_sub(FULL - blocks).unwrap_or(count).min(blocks);
    Attendance { blocks: blocks as u32, arrived: arrived as u32, absent: Vec::new() }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;

    fn barrier_report() -> abi::Report {
        let mut report = abi::Report {
            fault: abi::Fault::Barrier as u32,
            value: 5_000_000_000,
            bound: 41,
            line: 31,
            blocks: 132,
            arrived: 131,
            ..Zeroable::zeroed()
        };
        report.absent[0] =
            abi::AbsentBlock { block: 17, why: abi::Absence::Exited as u32, line: 0 };
        report.file[..10].copy_from_slice(b"stencil.cu");
        report
    }

    #[test]
    fn a_stall_says_who_waited_where_for_whom() {
        assert_eq!(
            Error::from_report(&barrier_report(), true, |_| ("stencil", SpinLoops::NONE))
                .to_string(),
            "`stencil` stalled for 5 s at the grid barrier in stencil.cu:31, round 41: \
             131 of 132 blocks arrived; block 17 had exited"
        );
    }

    #[test]
    fn an_unfinished_report_shows_only_its_first_half() {
        assert_eq!(
            Error::from_report(&barrier_report(), false, |_| ("stencil", SpinLoops::NONE))
                .to_string(),
            "`stencil` stalled for 5 s at the grid barrier in line 31, round 41"
        );
    }

    proptest! {
        #[test]
        fn any_bytes_read_as_a_report(
            bytes in prop::collection::vec(any::<u8>(), size_of::<abi::Report>()),
            fault in 0..24u32,
            is_complete: bool,
        ) {
            let report = abi::Report { fault, ..bytemuck::pod_read_unaligned(&bytes) };
            let message = Error::from_report(&report, is_complete, |_| ("k", SpinLoops::NONE)).to_string();
            let is_of_shape = fault == abi::Fault::WrongShape as u32;
            let start = if is_of_shape { "cannot plan `k`: " } else { "`k` " };
            prop_assert!(message.starts_with(start) && !message.contains(char::is_control));
        }
    }
}
