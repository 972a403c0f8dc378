//! One stream that the package has used: the arrays that its work still needs, and whether its
//! failure has been raised.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{iter, mem, ptr};

use gpu_sync::untyped::ForeignStream;
use gpu_sync::{Completion, Error, Gpu, Stream};
use gpu_sync_sim::Mapping;
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::gil::{self, lock};
use crate::launchers::{Caller, Launchers};
use crate::{ledger, stream};

/// A launch asks the driver which work has ended once so many launches, or so many bytes of arrays,
/// have been added since the last time.
const QUERY_AFTER_LAUNCHES: usize = 32;
const QUERY_AFTER_BYTES: usize = 64 << 20;
/// The handle of one of our own streams, until another library has been given it.
const UNEXPOSED: usize = usize::MAX;

/// What keeps a launch's arrays usable.
#[derive(Default)]
pub(crate) struct Kept {
    /// First, so that the memory is unmapped before it is freed.
    pub(crate) mappings: Vec<Mapping>,
    pub(crate) owners: SmallVec<[Py<PyAny>; 4]>,
    pub(crate) bytes: usize,
}

pub(crate) enum Origin {
    Own(Stream),
    Foreign(ForeignStream),
}

pub(crate) struct Lane {
    pub(crate) gpu: Gpu,
    pub(crate) origin: Origin,
    handle: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Work since the stream was last acknowledged. A failure shows through it.
    latest: Option<Completion>,
    in_flight: VecDeque<(Completion, Kept)>,
    launchers: Launchers,
    /// Those who may have launched with a handle, or replayed a graph.
    possible_launchers: Launchers,
    launches_since_query: usize,
    bytes_since_query: usize,
    /// The failure that has been raised. The stream is to be acknowledged before its next use.
    raised: Option<Error>,
    /// Replays of another library's graphs report to it.
    has_recordings: bool,
    /// How many handles exist for it.
    handles: usize,
}

impl State {
    /// A cancel leaves earlier work running, which may yet fail in another way.
    fn is_news(&self, failure: &Error) -> bool {
        self.raised.as_ref().is_none_or(|raised| *raised == Error::Cancelled && raised != failure)
    }

    fn has_unseen_launches(&self) -> bool {
        self.has_recordings || self.handles > 0
    }
}

impl Lane {
    /// Adds a lane for one of the library's own streams.
    pub(crate) fn own(py: Python<'_>, stream: Stream) -> Arc<Self> {
        let latest = py.detach(|| stream.completion());
        let state = State { latest: Some(latest), ..State::default() };
        Self::add(stream.gpu(), Origin::Own(stream), UNEXPOSED, state)
    }

    /// Adds a lane for another library's stream.
    ///
    /// # Safety
    ///
    /// As for [`ForeignStream::new`].
    pub(crate) unsafe fn foreign(gpu: Gpu, handle: usize, owner: Py<PyAny>) -> Arc<Self> {
        let raw = ptr::with_exposed_provenance_mut(handle);
        // SAFETY: the caller guarantees the same conditions.
        let stream = unsafe { ForeignStream::new(gpu, raw, owner) };
        Self::add(gpu, Origin::Foreign(stream), handle, State::default())
    }

    fn add(gpu: Gpu, origin: Origin, handle: usize, state: State) -> Arc<Self> {
        let lane = Arc::new(Self { gpu, origin, handle: handle.into(), state: Mutex::new(state) });
        ledger::add(Arc::clone(&lane));
        lane
    }

    /// The first call for another library's stream borrows it, so release the GIL.
    pub(crate) fn stream(&self) -> gpu_sync::Result<&Stream> {
        match &self.origin {
            Origin::Own(stream) => Ok(stream),
            Origin::Foreign(stream) => stream.stream(),
        }
    }

    /// The handle by which other libraries know it.
    pub(crate) fn handle(&self) -> usize {
        self.handle.load(Ordering::Relaxed)
    }

    /// The driver's handle, for another library. This can block.
    pub(crate) fn expose(&self) -> usize {
        if let Origin::Own(stream) = &self.origin {
            self.handle.store(stream.as_raw().expose_provenance(), Ordering::Relaxed);
        }
        self.handle()
    }

    /// Keeps a launch's arrays until it has ended.
    pub(crate) fn track(&self, py: Python<'_>, launch: Completion, kept: Kept) {
        let caller = Caller::get(py);
        let mut state = lock(&self.state);
        state.launches_since_query += 1;
        state.bytes_since_query = state.bytes_since_query.saturating_add(kept.bytes);
        let is_due = state.launches_since_query >= QUERY_AFTER_LAUNCHES
            || state.bytes_since_query >= QUERY_AFTER_BYTES;
        state.latest = Some(launch.clone());
        state.launchers.note(&caller, Some(&launch));
        state.in_flight.push_back((launch, kept));
        drop(state);
        if is_due {
            self.query(py);
        }
        self.release_ended();
        ledger::start_collector(py);
    }

    pub(crate) fn note_recording(&self, py: Python<'_>) {
        lock(&self.state).has_recordings = true;
        self.note_possible_launcher(&Caller::get(py));
        self.restart_for_unseen_launches(py);
    }

    pub(crate) fn add_handle(&self) {
        lock(&self.state).handles += 1;
    }

    /// `launches` ends after all that took the handle.
    pub(crate) fn remove_handle(&self, launches: &Completion) {
        let mut state = lock(&self.state);
        state.handles -= 1;
        if !state.has_unseen_launches() {
            let possible = mem::take(&mut state.possible_launchers);
            state.launchers.note_all(possible, launches);
        }
    }

    /// Has the caller told of each failure, if the stream has launches that we do not see.
    pub(crate) fn note_possible_launcher(&self, caller: &Caller) {
        let mut state = lock(&self.state);
        if state.has_unseen_launches() {
            state.possible_launchers.note(caller, None);
        }
    }

    /// Asks the driver how far the stream has got. The newest work comes first, and then ever older
    /// work, so that a long queue takes few calls.
    pub(crate) fn query(&self, py: Python<'_>) {
        let mut state = lock(&self.state);
        state.launches_since_query = 0;
        state.bytes_since_query = 0;
        let lengths = iter::successors(Some(state.in_flight.len()), |len| Some(len / 2));
        let lengths = lengths.take_while(|&len| len > 0);
        let launches = Vec::from_iter(lengths.map(|len| state.in_flight[len - 1].0.clone()));
        drop(state);
        // A failure stays in the stream, where `unseen_failure` finds it.
        let has_ended = |launch: &Completion| {
            let _ = launch.is_done();
            launch.is_known_to_have_ended()
        };
        if !launches.is_empty() {
            py.detach(|| launches.iter().any(has_ended));
        }
    }

    /// Lets go of the arrays of the work that is known to have ended.
    pub(crate) fn release_ended(&self) {
        let pop = || {
            let mut state = lock(&self.state);
            let (oldest, _) = state.in_flight.front()?;
            oldest.is_known_to_have_ended().then(|| state.in_flight.pop_front())
        };
        // Dropping an array can run any Python code, so the lock is not held then.
        while let Some(ended) = pop() {
            drop(ended);
        }
    }

    pub(crate) fn has_work_in_flight(&self) -> bool {
        !lock(&self.state).in_flight.is_empty()
    }

    /// The timeout of its oldest launch that has not ended, which names that kernel.
    pub(crate) fn first_timeout(&self, py: Python<'_>) -> Option<Error> {
        let state = lock(&self.state);
        let launches = Vec::from_iter(state.in_flight.iter().map(|(launch, _)| launch.clone()));
        drop(state);
        let mut failures =
            launches.iter().filter_map(|launch| launch.wait_for(Duration::ZERO).err());
        py.detach(|| failures.find(|failure| matches!(failure, Error::TimedOut { .. })))
    }

    /// All our launches on it, and those that take a handle, unless they are known to have ended.
    pub(crate) fn work_so_far(&self, py: Python<'_>) -> Option<Completion> {
        let has_handles = lock(&self.state).handles > 0 && self.handle() != UNEXPOSED;
        if !has_handles && !self.has_work_in_flight() {
            return None;
        }
        py.detach(|| {
            let stream = self.stream().ok()?;
            // That is refused while the stream is being captured.
            let all = has_handles.then(|| stream::all_work_of(stream).ok()).flatten();
            Some(all.unwrap_or_else(|| stream.completion()))
        })
    }

    /// Whether it has nothing left to keep or to report, if nobody else has a handle to it.
    pub(crate) fn is_spent(&self) -> bool {
        !self.has_work_in_flight() && !self.has_recordings() && self.unseen_failure().is_none()
    }

    pub(crate) fn unseen_failure(&self) -> Option<Error> {
        let state = lock(&self.state);
        state.latest.as_ref()?.stream_status().err().filter(|failure| state.is_news(failure))
    }

    pub(crate) fn is_raised(&self) -> bool {
        lock(&self.state).raised.is_some()
    }

    pub(crate) fn has_recordings(&self) -> bool {
        lock(&self.state).has_recordings
    }

    /// Notes that the caller knows of its failure.
    pub(crate) fn note_raised(&self, py: Python<'_>) {
        let Some(failure) = self.unseen_failure() else { return };
        let mut state = lock(&self.state);
        state.raised = Some(failure.clone());
        let launchers = mem::take(&mut state.launchers);
        let possible_launchers = state.possible_launchers.clone();
        drop(state);
        let caller = Caller::get(py);
        launchers.tell_others(&caller, &failure);
        possible_launchers.tell_others(&caller, &failure);
        self.restart_for_unseen_launches(py);
    }

    /// A program that has cancelled work need not be told so.
    pub(crate) fn note_cancel(&self, py: Python<'_>) {
        if self.unseen_failure() == Some(Error::Cancelled) {
            self.note_raised(py);
        }
    }

    /// A launch that does not pass through us would silently do nothing on a failed stream. So the
    /// stream must work again now. If it cannot, the failure is raised again.
    fn restart_for_unseen_launches(&self, py: Python<'_>) {
        if self.is_raised() && lock(&self.state).has_unseen_launches() {
            let _ = self.acknowledge(py);
            lock(&self.state).raised = None;
        }
    }

    /// Waits for the failed work to end, and makes the stream work again. One that is being captured
    /// is left for later.
    pub(crate) fn acknowledge(&self, py: Python<'_>) -> PyResult<()> {
        let restarted = gil::release(py, || {
            let stream = self.stream()?;
            match stream.acknowledge() {
                Ok(failure) => Ok(Some((failure, stream.completion()))),
                Err(Error::Invalid { .. }) => Ok(None),
                Err(error) => Err(error),
            }
        })?;
        let Some((failure, restarted)) = restarted else { return Ok(()) };
        let caller = Caller::get(py);
        let mut state = lock(&self.state);
        if let Some(failure) =
            failure.filter(|failure| state.raised.is_some() && state.is_news(failure))
        {
            caller.tell(&failure);
        }
        state.latest = Some(restarted);
        state.raised = None;
        Ok(())
    }
}
