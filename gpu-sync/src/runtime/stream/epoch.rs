//! Whether a stream's work succeeded.
//!
//! An *epoch* is a stream's work from one acknowledged failure to the next. Within it, all work
//! from the first failure on fails. Work also *inherits* the failure of any other stream's work
//! whose output it uses.
//!
//! Say that work 3 on stream A stalls, and work 7 on stream B reads its output. A's epoch fails
//! from 3 on. B's epoch has a [`Dependency`] on A's 3, and fails from 7 on once that is resolved.
//! Acknowledging A closes its epoch and starts a new one. The closed epoch keeps its failure, so B
//! and A's old completions still see it, while A's new work succeeds.

use std::collections::VecDeque;
use std::fmt;
use std::mem::{self, Discriminant};
use std::ops::RangeInclusive;

use super::replays::ReplayLog;
use super::{SyncPoint, Timeline};
use crate::base::abi;
use crate::base::sync::{Arc, AtomicBool, AtomicU64, Mutex, Ordering, rank};
use crate::driver::{Current, trace};
use crate::error::{Error, Result, Site};
use crate::runtime::status_page::Failure;

/// Work on another stream that ours waits for.
#[derive(Clone)]
pub(super) struct Dependency {
    /// The first of our work to wait for it.
    pub(super) from: u64,
    pub(super) epoch: Arc<Epoch>,
    /// The work in `epoch` that ours waits for.
    pub(super) awaited: u64,
    /// The work, no later than `awaited`, whose failure becomes ours; or 0.
    pub(super) inherited: u64,
}

#[repr(align(64))] // Release tasks poll it, while other threads change its `Arc`'s count.
pub(crate) struct Epoch {
    pub(crate) timeline: Arc<Timeline>,
    state: Mutex<rank::Epoch, State>,
    /// The last work that [`outcome`](Self::outcome) has reported as a success. It rises under the
    /// lock.
    last_succeeded: AtomicU64,
    /// Whether the state has a `failure`. It changes under the lock.
    has_failure: AtomicBool,
}

#[derive(Default)]
struct State {
    /// In order of `from`. Two streams that use each other's output refer to each other here, until
    /// [`Epoch::resolve_dependencies`] breaks the cycle.
    dependencies: VecDeque<Dependency>,
    /// The first failure that is inherited or found by the host; once closed, the first of any
    /// kind.
    failure: Option<Failure>,
    replays: ReplayLog,
    /// The stream's status page belongs to a later epoch.
    is_closed: bool,
    /// A failed job's or service's last launches, which acknowledging waits for.
    private_launches: Vec<SyncPoint>,
    /// The kind and site of the last failure that was traced, so that it is not traced twice.
    traced: Option<(Discriminant<Error>, Option<Site>)>,
}

impl State {
    fn dependencies_of(&self, work: RangeInclusive<u64>) -> impl Iterator<Item = &Dependency> {
        let first = self.dependencies.partition_point(|dependency| dependency.from < *work.start());
        self.dependencies
            .range(first..)
            .take_while(move |dependency| dependency.from <= *work.end())
    }
}

impl Epoch {
    pub(super) fn new(timeline: Arc<Timeline>) -> Arc<Self> {
        Arc::new(Self {
            timeline,
            state: Mutex::default(),
            last_succeeded: AtomicU64::new(0),
            has_failure: AtomicBool::new(false),
        })
    }

    pub(super) fn depend_on(&self, dependency: Dependency) {
        self.state.lock().dependencies.push_back(dependency);
    }

    pub(super) fn add_private_launches(&self, private_launches: impl Iterator<Item = SyncPoint>) {
        self.state.lock().private_launches.extend(private_launches);
    }

    pub(crate) fn private_launches(&self) -> Vec<SyncPoint> {
        self.state.lock().private_launches.clone()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// Whether work that uses this epoch's output is to fail with it.
    pub(super) fn passes_on_failure(&self) -> bool {
        !self.timeline.is_private() && !self.is_closed()
    }

    /// Whether the work is still to end, or has failed and passes that on.
    #[cfg(feature = "cudarc")]
    pub(crate) fn may_pass_on_failure(&self, sequence: u64) -> bool {
        !self.timeline.has_ended(sequence)
            || (self.passes_on_failure() && self.outcome(sequence).is_err())
    }

    /// The result of work that has ended.
    pub(crate) fn outcome(&self, sequence: u64) -> Result<()> {
        self.resolve_dependencies(|from| from <= sequence);
        let state = self.state.lock();
        let note_success =
            |()| self.last_succeeded.store(self.last_succeeded().max(sequence), Ordering::Relaxed);
        let outcome = self.outcome_in(&state, sequence).map(note_success);
        drop(state);
        outcome.inspect_err(|_| self.trace_failure())
    }

    #[inline]
    fn last_succeeded(&self) -> u64 {
        self.last_succeeded.load(Ordering::Relaxed)
    }

    /// The result of the stream's `last` work, which has ended, or any later failure of a launch
    /// that was recorded into someone else's graph.
    pub(crate) fn outcome_with_recorded(&self, last: u64) -> Result<()> {
        self.outcome(last).and_then(|()| self.known_outcome(u64::MAX))
    }

    /// The result so far of work that has started. All that it depends on has therefore ended.
    pub(crate) fn outcome_so_far(&self, sequence: u64) -> Result<()> {
        self.resolve_dependencies(|from| from <= sequence);
        self.known_outcome(sequence)
    }

    pub(super) fn with_replays(&self, change: impl FnOnce(&mut ReplayLog)) {
        change(&mut self.state.lock().replays);
    }

    /// False if none of its work is known to have failed. It takes no lock.
    #[inline]
    pub(super) fn may_have_failed(&self) -> bool {
        // In this order, because `close` moves a failure from the page to the flag.
        self.timeline.status_page.shows_failure() || self.has_failure.load(Ordering::Acquire)
    }

    fn add_failure(&self, state: &mut State, failure: Option<Failure>) {
        state.failure = Failure::earliest(state.failure.take(), failure);
        self.has_failure.store(state.failure.is_some(), Ordering::Release);
    }

    /// Fails if the work is already known to fail. It resolves no dependency.
    pub(crate) fn known_outcome(&self, sequence: u64) -> Result<()> {
        if !self.may_have_failed() {
            return Ok(());
        }
        let outcome = self.outcome_in(&self.state.lock(), sequence);
        outcome.inspect_err(|_| self.trace_failure())
    }

    /// Fails if the work is known to fail, or any work whose output it uses, however indirectly,
    /// and whether or not that is known to have ended.
    pub(super) fn outcome_with_inputs(self: &Arc<Self>, sequence: u64) -> Result<()> {
        let mut to_visit = vec![(Arc::clone(self), sequence)];
        let mut seen: Vec<(Arc<Self>, u64)> = Vec::new();
        while let Some((epoch, sequence)) = to_visit.pop() {
            if seen.iter().any(|(known, last)| Arc::ptr_eq(known, &epoch) && *last >= sequence) {
                continue;
            }
            // Inputs are listed before the outcome is read: a dependency that is resolved in
            // between leaves its failure in the epoch, so none is missed.
            let state = epoch.state.lock();
            let ahead = state.dependencies.iter().take_while(|input| input.from <= sequence);
            let inputs = ahead.filter(|input| input.inherited != 0);
            to_visit.extend(inputs.map(|input| (Arc::clone(&input.epoch), input.inherited)));
            drop(state);
            epoch.known_outcome(sequence)?;
            seen.push((epoch, sequence));
        }
        Ok(())
    }

    fn outcome_in(&self, state: &State, sequence: u64) -> Result<()> {
        match self.first_failure(state) {
            Some(failure) if failure.sequence <= sequence => Err(failure.error),
            _ => Ok(()),
        }
    }

    fn first_failure(&self, state: &State) -> Option<Failure> {
        // A kernel in a graph may report an older sequence number than its own, but never a later
        // one.
        let sequence_of = |report: &abi::Report| {
            let count = report.replayed_blocks.checked_sub(1);
            let replay = count.and_then(|blocks| state.replays.find(blocks, self.last_succeeded()));
            report.sequence.max(replay.unwrap_or(self.last_succeeded() + 1))
        };
        let own =
            if state.is_closed { None } else { self.timeline.status_page.failure(sequence_of) };
        let own = own.map(|failure| match failure.error {
            Error::Cancelled => {
                Failure { sequence: failure.sequence.max(self.last_succeeded() + 1), ..failure }
            }
            _ => failure,
        });
        Failure::earliest(state.failure.clone(), own)
    }

    /// Traces the epoch's failure once, however often it is read; and again if its report was
    /// incomplete.
    #[cold]
    fn trace_failure(&self) {
        // A private stream's failure is traced as that of its plan's stream.
        if !trace::IS_ON || self.timeline.is_private() {
            return;
        }
        let mut state = self.state.lock();
        let Some(Failure { error, .. }) = self.first_failure(&state) else { return };
        let seen = Some((mem::discriminant(&error), error.site().cloned()));
        if mem::replace(&mut state.traced, seen) != state.traced {
            drop(state);
            trace::failed(error, Some(self.timeline.id()));
        }
    }

    /// Removes the dependencies of work that has ended, and inherits their failures.
    ///
    /// The oldest goes first. All that it depends on in turn is older still, so the recursion
    /// visits a stream once.
    pub(super) fn resolve_dependencies(&self, has_ended: impl Fn(u64) -> bool) {
        let oldest = |state: &State| {
            state.dependencies.front().filter(|dependency| has_ended(dependency.from)).cloned()
        };
        loop {
            // No epoch's lock is held while another's is taken.
            let Some(dependency) = oldest(&self.state.lock()) else { return };
            let Dependency { from, ref epoch, awaited, inherited } = dependency;
            epoch.timeline.status_page.note_ended(awaited);
            let outcome = if inherited == 0 { Ok(()) } else { epoch.outcome(inherited) };

            let mut state = self.state.lock();
            let failure = outcome.err().map(|error| Failure { sequence: from, error });
            self.add_failure(&mut state, failure);
            // Another thread may have resolved it meanwhile.
            if state.dependencies.front().is_some_and(|front| front.is(&dependency)) {
                state.dependencies.pop_front();
            }
        }
    }

    /// Whether it is known already that this work inherits no failure, and that the host has found
    /// none.
    pub(super) fn has_input_succeeded(&self, work: RangeInclusive<u64>) -> bool {
        let state = self.state.lock();
        let has_failed = state.failure.is_some();
        let inputs: Vec<_> = state.dependencies_of(work).cloned().collect();
        drop(state);
        let has_succeeded = |Dependency { epoch, inherited, .. }: &Dependency| {
            *inherited == 0
                || (epoch.timeline.has_ended(*inherited) && epoch.outcome(*inherited).is_ok())
        };
        !has_failed && inputs.iter().all(has_succeeded)
    }

    /// Whether all that is ahead of the work, on this stream and on others, has ended.
    pub(crate) fn is_unblocked(&self, current: &Current<'_>, sequence: u64) -> Result<bool> {
        let others =
            Vec::from_iter(self.state.lock().dependencies_of(sequence..=sequence).cloned());
        let mut ahead = others.iter().map(|other| (&other.epoch.timeline, other.awaited));
        ahead.try_fold(self.timeline.poll(current, sequence - 1)?, |all, (timeline, sequence)| {
            Ok(all && timeline.poll(current, sequence)?)
        })
    }

    /// Cancels the work and all that follows, unless it has ended.
    ///
    /// The lock makes this and [`outcome`](Self::outcome) agree: work that has been seen to succeed
    /// is never cancelled, and a closed epoch never cancels a later one's work.
    pub(crate) fn cancel_from(&self, sequence: u64) {
        let _state = self.state.lock();
        if !self.timeline.has_ended(sequence) {
            self.timeline.status_page.cancel_from(sequence);
        }
    }

    /// Cancels all work that has not been seen to succeed, and launches that were recorded into
    /// other libraries' graphs, which have no sequence number of their own.
    pub(crate) fn cancel_all(&self) {
        let state = self.state.lock();
        if state.is_closed {
            return;
        }
        // A kernel that reports has stopped the stream already, and an earlier cancel would hide it.
        let status_page = &self.timeline.status_page;
        let reported =
            status_page.report_through(u64::MAX).and_then(|_| self.first_failure(&state));
        status_page.cancel_from(reported.map_or(1, |failure| failure.sequence));
    }

    /// Cancels running work that has inherited a failure, if the work at `sequence` is or follows
    /// it. Its kernels do not know that their input is half written, and may loop on it forever.
    pub(crate) fn cancel_on_inherited_failure(&self, sequence: u64) {
        let running = self.timeline.status_page.started().min(sequence);
        self.resolve_dependencies(|from| from <= running);
        let state = self.state.lock();
        if let Some(failure) = state.failure.as_ref().filter(|failure| failure.sequence <= running)
            && !self.timeline.has_ended(running)
        {
            self.timeline.status_page.cancel_from(failure.sequence);
        }
    }

    /// The oldest work on another stream that the work at `sequence` still waits for.
    pub(super) fn first_unended_input(&self, sequence: u64) -> Result<Option<SyncPoint>> {
        loop {
            let state = self.state.lock();
            let is_pending = |input: &&Dependency| !input.epoch.timeline.has_ended(input.awaited);
            let first = state.dependencies_of(0..=sequence).find(is_pending).cloned();
            drop(state);
            let Some(Dependency { epoch, awaited, .. }) = first else { return Ok(None) };
            if !epoch.timeline.poll(&self.timeline.gpu.enter()?, awaited)? {
                return Ok(Some(SyncPoint { epoch, sequence: awaited }));
            }
        }
    }

    /// Fails work that has not ended, for a reason that the host has found.
    pub(crate) fn fail(&self, sequence: u64, error: Error) {
        let mut state = self.state.lock();
        self.add_failure(&mut state, Some(Failure { sequence, error }));
        self.timeline.status_page.cancel_from(sequence);
        drop(state);
        self.trace_failure();
    }

    /// Stores the result of an epoch whose work has ended and whose dependencies are resolved, and
    /// clears the status page for the next.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        let failure = self.first_failure(&state);
        self.add_failure(&mut state, failure);
        state.is_closed = true;
        let private_launches = mem::take(&mut state.private_launches);
        state.replays = ReplayLog::default();
        self.timeline.status_page.clear_failure();
        drop(state);
        // Their failure was this one's, so it has been acknowledged too.
        private_launches.iter().for_each(|launch| launch.epoch.close());
    }
}

impl Dependency {
    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.epoch, &other.epoch)
            && (self.from, self.awaited, self.inherited)
                == (other.from, other.awaited, other.inherited)
    }
}

/// Not derived, since dependencies can form cycles.
impl fmt::Debug for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").field("stream", &*self.timeline.raw).finish_non_exhaustive()
    }
}
