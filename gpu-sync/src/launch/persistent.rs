//! What jobs and services share: a call that is launched again and again, long after its borrows
//! have ended.
//!
//! Its launches go to private streams. Until it is finished, it claims the memory that it was
//! given, which refuses conflicting uses. If it has failed by then, so does the plan's stream.

#![allow(unsafe_code)]

use super::{Call, LaunchSpec, Plan};
use crate::base::shape::Shape;
use crate::base::sync::{Arc, AtomicBool, AtomicU64, Mutex, OnceLock, Ordering, rank};
use crate::error::{Error, LongWait, Result};
use crate::primitives::endpoint::EndpointArg;
use crate::runtime::device::Gpu;
use crate::runtime::memory::{self, Allocation};
use crate::runtime::status_page::ReportStage;
use crate::runtime::stream::{Access, Epoch, Stream, SyncPoint, Work, WorkKind};

pub(crate) struct PersistentLaunch {
    stream: Stream,
    /// A point on the plan's stream, which every launch follows.
    start: SyncPoint,
    streams: Vec<LaunchStream>,
    /// Locked for the whole of a launch. `finish` takes the value.
    arguments: Mutex<rank::PersistentLaunch, Option<Arguments>>,
    is_launching: AtomicBool,
    outcome: OnceLock<Result<()>>,
}

pub(crate) struct LaunchStream {
    plan: Plan,
    /// The stream's only epoch, since nobody acknowledges a private stream's failure.
    epoch: Arc<Epoch>,
    /// The sequence number of the last launch, or 0.
    last: AtomicU64,
}

struct Arguments {
    parameter: Vec<u8>,
    /// Each allocation once.
    memory: Vec<(Arc<Allocation>, Access)>,
    endpoints: Vec<EndpointArg>,
}

/// What differs from one launch to the next.
pub(crate) struct Relaunch<'a> {
    pub(crate) grid: Shape,
    /// The bytes of the kernel's `Item` or `Request`.
    pub(crate) control: &'a [u8],
    /// All the memory that those bytes name.
    pub(crate) memory: &'a [&'a Arc<Allocation>],
}

impl LaunchStream {
    pub(crate) fn new(original: &Plan) -> Result<Self> {
        let stream = original.stream().private_sibling()?;
        let plan = Plan::new(&stream, Arc::clone(original.spec()))?;
        Ok(Self { plan, epoch: stream.tail().epoch, last: AtomicU64::new(0) })
    }

    pub(crate) fn stream(&self) -> &Stream {
        self.plan.stream()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.epoch.timeline.has_ended(self.last.load(Ordering::Acquire))
    }

    fn last(&self) -> SyncPoint {
        SyncPoint { epoch: Arc::clone(&self.epoch), sequence: self.last.load(Ordering::Acquire) }
    }

    /// The outcome of its launches, if they have ended or one has written a complete report.
    fn outcome(&self) -> Option<Result<()>> {
        let sequence = self.last.load(Ordering::Acquire);
        let timeline = &self.epoch.timeline;
        let is_reported =
            || timeline.status_page.report_through(sequence) == Some(ReportStage::Complete);
        match timeline.has_ended(sequence) {
            true => Some(self.epoch.outcome(sequence)),
            false => is_reported().then(|| self.epoch.known_outcome(sequence)),
        }
    }
}

impl PersistentLaunch {
    /// # Safety
    ///
    /// `streams` is not empty, and each was made from the call's plan.
    pub(crate) unsafe fn new(call: Call<'_>, streams: Vec<LaunchStream>) -> Result<Self> {
        let plan = call.plan;
        let stream = plan.stream().clone();
        call.check_retainable()?;
        let memory = memory::merge_uses(call.packed.uses.iter().copied());
        let endpoints = call.packed.endpoints.to_vec();
        let arguments = Arguments { parameter: call.packed.bytes.to_vec(), memory, endpoints };
        let uses = arguments.memory.iter().map(|(memory, access)| (&memory.uses, *access));
        let submission = stream.accept(Work::new(WorkKind::Launch, uses.clone()))?;
        // Claimed while the submission still has the replay lock.
        let name = plan.spec().name();
        uses.clone().for_each(|(tracker, access)| tracker.claim(name, access));
        let release =
            |_: &Error| uses.clone().for_each(|(tracker, access)| tracker.release(name, access));
        let start = submission.enqueue(|submission| submission.mark()).inspect_err(release)?;
        Ok(Self {
            stream,
            start,
            streams,
            arguments: Mutex::new(Some(arguments)),
            is_launching: AtomicBool::new(false),
            outcome: OnceLock::new(),
        })
    }

    pub(crate) fn gpu(&self) -> Gpu {
        self.stream.gpu()
    }

    pub(crate) fn spec(&self) -> &LaunchSpec {
        self.streams[0].plan.spec()
    }

    pub(crate) fn streams(&self) -> &[LaunchStream] {
        &self.streams
    }

    /// Launches on a private stream, unless the call has finished or `prepare` returns false.
    /// `prepare` runs under the lock that serialises launches.
    ///
    /// # Safety
    ///
    /// The control bytes are valid for the kernel and the grid, which is no larger than the plan's.
    pub(crate) unsafe fn launch(
        &self,
        private: &LaunchStream,
        relaunch: &Relaunch<'_>,
        prepare: impl FnOnce() -> Result<bool>,
    ) -> Result<()> {
        let arguments = self.arguments.lock();
        let Some(arguments) = arguments.as_ref().filter(|_| self.outcome().is_none()) else {
            return Ok(());
        };
        let pack = |parameter: &mut [u8]| {
            parameter[..arguments.parameter.len()].copy_from_slice(&arguments.parameter);
            let control = &mut parameter[self.spec().layout().control_offset..];
            control[..relaunch.control.len()].copy_from_slice(relaunch.control);
        };
        // `start` already follows the memory's earlier uses, and the private streams must not wait
        // for each other. So these uses are unordered.
        let lent = arguments.memory.iter().map(|(memory, access)| (memory, access.unordered()));
        let own = relaunch.memory.iter().map(|&memory| (memory, Access::UnorderedWrite));
        let enqueue = || {
            let LaunchStream { plan, last, .. } = private;
            if last.load(Ordering::Relaxed) == 0 {
                let work = Work { after: Some(&self.start), ..Work::bare() };
                plan.stream().submit(work, |submission| submission.stop_if_input_fails())?;
            }
            let endpoints = &arguments.endpoints;
            // SAFETY: the arguments came from a `Call`, and their memory is still claimed. The
            // caller guarantees that the control bytes and the grid are valid.
            let completion = unsafe {
                plan.submit(
                    pack,
                    lent.chain(own),
                    endpoints,
                    relaunch.grid,
                    (plan.attributes(), &[]),
                )
            }?;
            last.store(completion.point().sequence, Ordering::Release);
            Ok(())
        };
        self.is_launching.store(true, Ordering::SeqCst);
        let launched = prepare().and_then(|is_wanted| if is_wanted { enqueue() } else { Ok(()) });
        self.is_launching.store(false, Ordering::SeqCst);
        launched
    }

    /// Whether nothing is running, queued or being launched. If this misses a launch, that launch's
    /// `prepare` sees the caller's earlier `SeqCst` stores.
    pub(crate) fn is_off_device(&self) -> bool {
        !self.is_launching.load(Ordering::SeqCst) && self.streams.iter().all(LaunchStream::is_idle)
    }

    /// Whether every private stream has ended or has a report, and the first failure among those.
    pub(crate) fn poll_streams(&self) -> (bool, Option<Error>) {
        let mut have_ended = true;
        let mut failure = None;
        for outcome in self.streams.iter().map(LaunchStream::outcome) {
            have_ended &= outcome.is_some();
            failure = failure.or(outcome.and_then(Result::err));
        }
        (have_ended, failure)
    }

    /// Whether a launch has told the host that it has started.
    pub(crate) fn has_started(&self) -> bool {
        self.streams.iter().any(|private| private.epoch.timeline.status_page.started() > 0)
    }

    /// The outcome of the work ahead of the call. It is valid once a launch has been seen to run.
    pub(crate) fn input_outcome(&self) -> Result<()> {
        self.start.epoch.outcome(self.start.sequence)
    }

    pub(crate) fn start(&self) -> &SyncPoint {
        &self.start
    }

    /// Until a launch has started: one that is queued, which follows the work ahead of the call.
    /// Later launches may well have to wait for earlier ones to leave.
    pub(crate) fn first_launch(&self) -> SyncPoint {
        let queued = self.streams.iter().find(|private| !private.is_idle() && !self.has_started());
        queued.map_or_else(|| self.start.clone(), LaunchStream::last)
    }

    /// A wait that has lasted long, in a launch or in the work ahead of the call.
    pub(crate) fn long_wait(&self) -> Result<Option<Box<LongWait>>> {
        let mut all = self.streams.iter().map(LaunchStream::last).chain([self.start.clone()]);
        all.find_map(|work| work.long_wait().transpose()).transpose()
    }

    pub(crate) fn has_tracked_endpoints(&self) -> bool {
        let arguments = self.arguments.lock();
        let mut endpoints = arguments.iter().flat_map(|arguments| &arguments.endpoints);
        endpoints.any(|endpoint| endpoint.tracked.is_some())
    }

    pub(crate) fn outcome(&self) -> Option<&Result<()>> {
        self.outcome.get()
    }

    /// Releases the memory, and returns the outcome of the first call to this. The caller has
    /// already told the kernels to exit. This makes no driver call, but waits for a launch that is
    /// under way.
    pub(crate) fn finish(&self, outcome: Result<()>) -> Result<()> {
        // A report says more than the cancel that came after it.
        let own = outcome.map_err(|error| self.poll_streams().1.unwrap_or(error));
        let outcome = self.outcome.get_or_init(|| own);
        if let Err(error) = outcome {
            self.streams.iter().for_each(|private| private.epoch.fail(1, error.clone()));
        }
        let mut arguments = self.arguments.lock();
        let Some(Arguments { memory, endpoints, .. }) = arguments.take() else {
            return outcome.clone();
        };
        if let Err(error) = outcome {
            let written = memory.iter().filter(|(_, access)| *access == Access::Write);
            let tracked = endpoints.iter().filter_map(|endpoint| endpoint.tracked.as_ref());
            let trackers = written.map(|(memory, _)| &memory.uses);
            let trackers = trackers.chain(tracked.map(|endpoint| endpoint.users()));
            self.stream.fail(error.clone(), trackers, self.streams.iter().map(LaunchStream::last));
        }
        for (memory, access) in memory {
            memory.uses.release(self.spec().name(), access);
        }
        outcome.clone()
    }
}
