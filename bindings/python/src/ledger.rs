//! All the streams and jobs in use, so that no failure passes unnoticed and no array is kept long.
//!
//! The library cannot make another library's reads fail. So a failure is raised once, by the next
//! call that the program makes, and that acknowledges it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use gpu_sync::untyped::Service;
use gpu_sync::{Error, Gpu, Job, Stream};
use pyo3::prelude::*;

use crate::gil::{self, lock};
use crate::lane::{Kept, Lane};
use crate::launchers::Caller;
use crate::{device, errors, stream};

/// Streams that only the ledger refers to are forgotten once there are more than this.
const MOST_LANES: usize = 80;
/// Long enough for a kernel that has begun a report to complete it, and for a wait that can never end
/// to be found.
const GRACE: Duration = Duration::from_millis(1500);

static LANES: Mutex<Vec<Arc<Lane>>> = Mutex::new(Vec::new());
static JOBS: Mutex<Vec<Weak<Job>>> = Mutex::new(Vec::new());
static SERVICES: Mutex<Vec<Weak<Service>>> = Mutex::new(Vec::new());
/// How many [`Lent`] values exist.
static LENT: AtomicUsize = AtomicUsize::new(0);
static IS_COLLECTING: AtomicBool = AtomicBool::new(false);
/// The process is ending, or is a forked child.
static IS_OVER: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);
static WAS_LOSS_RAISED: AtomicBool = AtomicBool::new(false);

/// Arrays that the library keeps for a graph, a job or a service. The collector has it let go of them.
pub(crate) struct Lent(#[allow(dead_code, reason = "it is only dropped")] Kept);

impl Lent {
    pub(crate) fn new(kept: Kept) -> Self {
        LENT.fetch_add(1, Ordering::Relaxed);
        Self(kept)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        LENT.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) fn add(lane: Arc<Lane>) {
    lock(&LANES).push(lane);
    forget_unused_lanes();
}

fn forget_unused_lanes() {
    let mut lanes = lock(&LANES);
    let excess = lanes.len().saturating_sub(MOST_LANES);
    let is_unused = |lane: &mut Arc<Lane>| Arc::strong_count(lane) == 1 && lane.is_spent();
    let forgotten = Vec::from_iter(lanes.extract_if(.., is_unused).take(excess));
    drop(lanes);
    drop(forgotten);
}

pub(crate) fn add_service(service: &Arc<Service>) {
    lock(&SERVICES).push(Arc::downgrade(service));
}

pub(crate) fn add_job(job: &Arc<Job>) {
    lock(&JOBS).push(Arc::downgrade(job));
}

pub(crate) fn find(gpu: Gpu, handle: usize) -> Option<Arc<Lane>> {
    lock(&LANES).iter().find(|lane| lane.gpu == gpu && lane.handle() == handle).cloned()
}

fn lanes_where(is_wanted: impl Fn(&Lane) -> bool) -> Vec<Arc<Lane>> {
    lock(&LANES).iter().filter(|lane| is_wanted(lane)).cloned().collect()
}

/// Raises a failure of queued work that no call has raised yet, if one is known. It does not wait.
///
/// Nearly every other call does this first.
#[pyfunction]
pub(crate) fn check(py: Python<'_>) -> PyResult<()> {
    if IS_FORKED.load(Ordering::Relaxed) {
        return Err(errors::exception(py, &Error::Forked));
    }
    let failed = lock(&LANES).iter().find(|lane| lane.unseen_failure().is_some()).cloned();
    let unseen =
        failed.and_then(|lane| complete_report(py, &lane).inspect(|_| lane.note_raised(py)));
    // Another thread may have raised the failure first, even during that wait for its report.
    unseen
        .or_else(|| Caller::get(py).take_failure())
        .map_or(Ok(()), |error| Err(errors::exception(py, &error)))
}

/// A kernel adds its file and its absent blocks to a report on its way out.
fn complete_report(py: Python<'_>, lane: &Lane) -> Option<Error> {
    if let Some(work) = lane.work_so_far(py) {
        let _ = py.detach(|| work.wait_for(GRACE));
    }
    // A graph is usually replayed on the current stream.
    if lane.has_recordings()
        && let Ok(current) = stream::current(py, lane.gpu, None)
    {
        let _ = py.detach(|| stream::all_work_of(current.stream()?)?.wait_for(GRACE));
    }
    lane.unseen_failure()
}

/// Notes that a call is about to raise `error`, which may be some stream's failure.
pub(crate) fn note_raised(py: Python<'_>, error: &Error) {
    if matches!(error, Error::ContextLost(_)) {
        WAS_LOSS_RAISED.store(true, Ordering::Relaxed);
    } else if *error != Error::Forked {
        let failed = lanes_where(|lane| lane.unseen_failure().as_ref() == Some(error));
        failed.iter().for_each(|lane| lane.note_raised(py));
        Caller::get(py).forget(error);
    }
}

/// Acknowledges the failures that have been raised, before work is queued on `lane`. That work could
/// inherit another stream's through a primitive, but must not wait for that stream.
pub(crate) fn restart_for(py: Python<'_>, lane: &Arc<Lane>) -> PyResult<()> {
    if restart(py, Some(lane))? { check(py) } else { Ok(()) }
}

/// The same before the host uses a primitive, which would otherwise pass such a failure on again.
pub(crate) fn restart_idle(py: Python<'_>) -> PyResult<()> {
    restart(py, None).map(drop)
}

/// Returns whether it has acknowledged any.
fn restart(py: Python<'_>, needed: Option<&Arc<Lane>>) -> PyResult<bool> {
    let mut has_restarted = false;
    for failed in lanes_where(Lane::is_raised) {
        failed.query(py);
        failed.release_ended();
        if needed.is_some_and(|lane| Arc::ptr_eq(&failed, lane)) || !failed.has_work_in_flight() {
            failed.acknowledge(py)?;
            has_restarted = true;
        }
    }
    Ok(has_restarted)
}

/// Has the caller told of the failures of replays and of launches with a handle, even if another
/// sees them first.
#[pyfunction]
#[pyo3(name = "_watch_unseen_launches")]
pub(crate) fn watch_unseen_launches(py: Python<'_>) {
    let caller = Caller::get(py);
    lock(&LANES).iter().for_each(|lane| lane.note_possible_launcher(&caller));
}

/// Waits for all launches, those with a handle too, and for the current stream. It raises any
/// failure that has not been seen.
///
/// It does not wait for jobs or services, or for a graph that is replayed on another stream.
#[pyfunction]
pub(crate) fn synchronize(py: Python<'_>) -> PyResult<()> {
    check(py)?;
    for lane in lanes_where(|_| true) {
        match lane.work_so_far(py) {
            // Work that is ahead of a cancel may still be running.
            Some(_) if lane.is_raised() => lane.acknowledge(py)?,
            Some(work) => gil::release(py, || work.wait())?,
            None => continue,
        }
        lane.release_ended();
    }
    for gpu in device::all_open() {
        stream::synchronize(py, &stream::current(py, gpu, None)?)?;
    }
    poll_jobs_and_services(py);
    check(py)
}

/// A job's or a service's failure reaches its stream only once something has polled it.
fn poll_jobs_and_services(py: Python<'_>) {
    retain_running(py, &JOBS, |job| job.is_done() == Ok(false));
    retain_running(py, &SERVICES, |service| service.status().is_ok());
}

fn retain_running<T: Send + Sync>(
    py: Python<'_>,
    list: &Mutex<Vec<Weak<T>>>,
    is_running: fn(&T) -> bool,
) {
    let all = lock(list).clone();
    let is_over = |work: &Weak<T>| !work.upgrade().is_some_and(|work| is_running(&work));
    let over = py.detach(|| Vec::from_iter(all.into_iter().filter(is_over)));
    lock(list).retain(|work| !over.iter().any(|other| other.ptr_eq(work)));
}

/// Starts the thread that calls [`collect`], unless it is running.
pub(crate) fn start_collector(py: Python<'_>) {
    // To start a thread while the interpreter ends can hang.
    if IS_OVER.load(Ordering::Relaxed) || IS_COLLECTING.swap(true, Ordering::Relaxed) {
        return;
    }
    let start = || py.import("gpu_sync._process")?.call_method0("start_collector").map(drop);
    // The system may have no thread to give. Later calls let go of arrays too.
    if start().is_err() {
        IS_COLLECTING.store(false, Ordering::Relaxed);
    }
}

/// Lets go of the arrays that no work needs any more. Returns whether to call it again.
#[pyfunction]
#[pyo3(name = "_collect")]
pub(crate) fn collect(py: Python<'_>) -> bool {
    if IS_OVER.load(Ordering::Relaxed) {
        return false;
    }
    for lane in lanes_where(Lane::has_work_in_flight) {
        lane.query(py);
        lane.release_ended();
    }
    poll_jobs_and_services(py);
    forget_unused_lanes();
    if LENT.load(Ordering::Relaxed) > 0 {
        device::release_owners(py);
    }
    // The GIL is held from here on, so no launch comes between the test and the store.
    let is_needed = LENT.load(Ordering::Relaxed) > 0
        || !lock(&JOBS).is_empty()
        || !lock(&SERVICES).is_empty()
        || lock(&LANES).iter().any(|lane| lane.has_work_in_flight());
    IS_COLLECTING.store(is_needed, Ordering::Relaxed);
    is_needed
}

/// Gives work a moment to end, and cancels the rest. Returns what the program has not been told.
#[pyfunction]
#[pyo3(name = "_at_exit")]
pub(crate) fn at_exit(py: Python<'_>) -> Vec<String> {
    if IS_OVER.swap(true, Ordering::Relaxed) {
        return Vec::new();
    }
    let end = Instant::now() + GRACE;
    let left = || end.saturating_duration_since(Instant::now());
    let jobs = Vec::from_iter(lock(&JOBS).iter().filter_map(Weak::upgrade));
    let outcomes = jobs.iter().filter_map(|job| job.wait_for(left()).err());
    let running = outcomes.filter(|error| matches!(error, Error::TimedOut { .. }));
    let mut unseen_errors = py.detach(|| Vec::from_iter(running));
    poll_jobs_and_services(py);
    for lane in lanes_where(|_| true) {
        let work = lane.work_so_far(py);
        let outcome = py.detach(|| work.as_ref().map(|work| work.wait_for(left())));
        let is_running = matches!(outcome, Some(Err(Error::TimedOut { .. })));
        let unseen = lane.unseen_failure().or(match outcome {
            Some(Err(running @ Error::TimedOut { .. })) if !lane.is_raised() => {
                lane.first_timeout(py).or(Some(running))
            }
            Some(Err(lost @ Error::ContextLost(_))) => {
                (!WAS_LOSS_RAISED.swap(true, Ordering::Relaxed)).then_some(lost)
            }
            _ => None,
        });
        unseen_errors.extend(unseen);
        if is_running || lane.is_raised() {
            let _ = py.detach(|| lane.stream().map(Stream::cancel));
        }
    }
    py.detach(|| jobs.iter().for_each(|job| job.cancel()));
    unseen_errors.into_iter().map(exit_message).collect()
}

fn exit_message(mut error: Error) -> String {
    let Error::TimedOut { waited, .. } = &mut error else {
        return format!("a failure was never raised: {error}");
    };
    // All the work has shared that time.
    *waited = GRACE;
    format!("cancelled as the process ends: {error}")
}

/// Called in the child of a `fork`. It can use the library only if the parent had not.
#[pyfunction]
#[pyo3(name = "_after_fork")]
pub(crate) fn after_fork() {
    if !lock(&LANES).is_empty() {
        IS_FORKED.store(true, Ordering::Relaxed);
        IS_OVER.store(true, Ordering::Relaxed);
    }
}
