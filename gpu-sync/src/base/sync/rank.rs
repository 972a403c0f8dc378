//! The order in which locks are taken.
//!
//! A thread may take a lock only if it holds none of the same rank or a later one, so no two threads
//! can deadlock. Debug builds check that at each `lock`, whether or not another thread contends.

use std::cell::Cell;

/// A lock's place in the order.
pub(crate) trait Rank {
    const INDEX: u8;
}

macro_rules! ranks {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        enum Index {
            $($name,)*
        }

        const NAMES: &[&str] = &[$(stringify!($name)),*];

        $(
            $(#[$doc])*
            #[derive(Debug)]
            #[allow(dead_code, reason = "some are of optional features")]
            pub(crate) enum $name {}

            impl Rank for $name {
                const INDEX: u8 = Index::$name as u8;
            }
        )*
    };
}

ranks! {
    /// A `Pending`'s state. Its poll may steer a job or relaunch a service.
    Future,
    /// A host step's closure, while that runs.
    HostStep,
    /// The right to release a host step's stream.
    HostStepRelease,
    /// The list of open devices.
    OpenDevices,
    /// A job's or a service's arguments, for the whole of a launch.
    PersistentLaunch,
    /// A stream, while work is queued on it.
    StreamQueue,
    /// Keeps graph replays out while a use of their memory is added.
    Replays,
    /// The list of borrowed streams.
    BorrowedStreams,
    /// A group's graph, from setting its arguments until it is launched.
    GroupGraph,
    /// A driver call that waits for running kernels.
    SyncCall,
    /// A device's partitions.
    Splits,
    /// Dropped resources that were still in use at the last collection.
    RetiredBacklog,
    /// The last writers of cudarc's slices.
    CudarcWriters,
    /// The streams of cudarc's that follow ours.
    CudarcFollowers,
    /// One resource's users.
    Accesses,
    /// A stream's spare device memory.
    Spares,
    /// A device's jobs, and the urgent work that they yield to.
    Preemption,
    /// A device's live waiters.
    WaitGraph,
    /// The waiters that are in other libraries' graphs.
    Recordings,
    /// The status pages of a device's streams.
    StatusPages,
    /// The work that may still print.
    Printf,
    /// A stream's markers.
    Markers,
    /// A stream's launches that have yet to start.
    Starts,
    /// A stream's failure and dependencies.
    Epoch,
    /// Makes a green context current to one thread at a time.
    GreenContext,
    /// What a job has been told to run on.
    JobBudget,
    /// A service's requests.
    ServiceRing,
    /// The host's next ticket in a channel.
    ChannelTicket,
    /// A stream's tasks for a background thread.
    OrderedTasks,
    /// A stream's callbacks.
    SerialQueue,
    /// The pool of worker threads.
    Workers,
    /// Starting a background thread.
    Spawn,
    /// A stream's own long wait.
    StreamWait,
    /// The names by which reports give kernels.
    KernelNames,
    /// A plan's copies for other streams.
    Siblings,
    /// The lists that `Drop` adds to.
    Retired,
    /// Spare streams or events.
    HandlePool,
    /// Spare pinned memory.
    PinnedPool,
    /// The pinned memory that a forked child must replace.
    PinnedRanges,
}

const _: () = assert!(NAMES.len() <= u64::BITS as usize);
const IS_CHECKED: bool = cfg!(debug_assertions);

thread_local! {
    /// A bit for the rank of each lock that this thread holds.
    static HELD: Cell<u64> = const { Cell::new(0) };
}

/// Panics if this thread may not wait for a lock of rank `R`.
#[inline]
#[track_caller]
pub(super) fn check<R: Rank>() {
    if IS_CHECKED && HELD.get() >> R::INDEX != 0 {
        let held = NAMES[HELD.get().ilog2() as usize];
        let wanted = NAMES[usize::from(R::INDEX)];
        panic!("gpu-sync has a bug: it took a lock of rank {wanted} under one of rank {held}");
    }
}

/// Counts a lock as held until it is dropped.
#[derive(Debug)]
pub(super) struct Held {
    #[cfg(debug_assertions)]
    bit: u64,
}

impl Held {
    #[inline]
    pub(super) fn new<R: Rank>() -> Self {
        let bit = 1 << R::INDEX;
        if IS_CHECKED {
            HELD.set(HELD.get() | bit);
        }
        Self {
            #[cfg(debug_assertions)]
            bit,
        }
    }
}

#[cfg(debug_assertions)]
impl Drop for Held {
    fn drop(&mut self) {
        HELD.set(HELD.get() & !self.bit);
    }
}

/// Runs `body` as if this thread held no lock. This is for the user's code, whose calls the order
/// cannot foresee, and for two locks of one rank that the caller orders itself.
#[inline]
pub(crate) fn unchecked<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(u64);

    impl Drop for Restore {
        fn drop(&mut self) {
            HELD.set(self.0);
        }
    }

    let _restore = IS_CHECKED.then(|| Restore(HELD.take()));
    body()
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::{Epoch, Markers, unchecked};
    use crate::base::sync::Mutex;

    static EARLY: Mutex<Markers, ()> = Mutex::new(());

    #[test]
    #[should_panic = "rank Markers under one of rank Epoch"]
    fn taking_an_earlier_lock_under_a_later_one_panics() {
        let late = Mutex::<Epoch, ()>::default();
        let _late = late.lock();
        drop(unchecked(|| EARLY.lock()));
        drop(EARLY.lock());
    }

    #[test]
    #[should_panic = "rank Epoch under one of rank Epoch"]
    fn taking_two_locks_of_one_rank_panics() {
        let locks: [Mutex<Epoch, ()>; 2] = Default::default();
        drop(locks.each_ref().map(Mutex::lock));
    }

    #[test]
    fn locks_may_be_freed_in_any_order() {
        let late = Mutex::<Epoch, ()>::default();
        let early_guard = EARLY.lock();
        let late_guard = late.lock();
        drop(early_guard);
        drop(late_guard);
        assert_eq!(super::HELD.get(), 0);
    }
}
