//! Making jobs yield SMs to work of a higher priority, and leave the device for a gap.
//!
//! The device never displaces a running block, and a job's blocks run until the job ends. So each
//! urgent launch makes a *claim*, and each job of a lower priority keeps off enough SMs for all the
//! claims. The query thread drops a claim soon after its work has ended.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Admission, QueryStream, StreamPosition};
use crate::base::sync::{Arc, Mutex, Weak, rank};
use crate::error::Result;
use crate::occupancy::{GridDemand, Limits};
use crate::runtime::status_page::StatusPage;
use crate::runtime::threads::{PollThread, at_intervals};

/// How long a claim outlasts its work. Growing a job takes a launch, which is wasted if more urgent
/// work is about to come.
const LINGER: Duration = Duration::from_millis(1);
/// How often the claims are looked after. That takes a lock which urgent launches need too.
const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// Work of more than normal priority.
#[derive(Debug)]
pub(crate) struct Urgency {
    pub(crate) level: u32,
    /// Each set of its grids that run together.
    pub(crate) grids: Vec<Vec<GridDemand>>,
}

impl Urgency {
    /// The urgency of work that consists of sets of kernels, each kernel with its priority level.
    pub(crate) fn of<'a>(
        sets: impl IntoIterator<Item = impl Iterator<Item = (u32, &'a GridDemand)>>,
    ) -> Option<Arc<Self>> {
        let mut urgency = Self { level: 0, grids: Vec::new() };
        for set in sets {
            let (levels, grids): (Vec<_>, Vec<_>) = set
                .filter(|&(level, _)| level > 0)
                .map(|(level, grid)| (level, grid.clone()))
                .unzip();
            urgency.level = levels.into_iter().fold(urgency.level, u32::max);
            if !grids.is_empty() && urgency.grids.last() != Some(&grids) {
                urgency.grids.push(grids);
            }
        }
        (urgency.level > 0).then(|| Arc::new(urgency))
    }

    fn sms_needed_from(&self, limits: &Limits, job: &GridDemand) -> u32 {
        let of_set =
            |set: &Vec<GridDemand>| set.iter().map(|grid| grid.sms_needed_from(limits, job)).sum();
        self.grids.iter().map(of_set).max().unwrap_or(0)
    }
}

/// A job.
pub(crate) trait Preemptible: Send + Sync {
    /// Its priority level, and the grid that it would have if nothing were urgent. `None` if it is
    /// over, or if its user is making room.
    fn demand(&self) -> Option<(u32, GridDemand)>;

    /// Keeps it within so many SMs, until the next call. This makes no driver call.
    fn keep_within(self: Arc<Self>, sms: Option<u32>);
}

#[derive(Debug, Default)]
pub(crate) struct Preemption(Mutex<rank::Preemption, State>);

#[derive(Debug, Default)]
struct State {
    jobs: Vec<Weak<dyn Preemptible>>,
    claims: Vec<Claim>,
    /// A synchronising call needs every job off the device.
    is_paused: bool,
    /// The query thread has a task that looks after the claims.
    is_polled: bool,
}

#[derive(Debug)]
struct Claim {
    status_page: Arc<StatusPage>,
    stream_to_query: Weak<dyn QueryStream>,
    /// The last launch that it stands for.
    sequence: u64,
    urgency: Arc<Urgency>,
    /// The work stands behind a waiter, which may be waiting for a job. So it claims nothing yet.
    is_blocked: bool,
    ended_at: Option<Instant>,
}

impl State {
    /// With no job, the query thread does not do this.
    fn forget_ended_claims(&mut self) {
        if !self.is_polled {
            self.claims.retain(|claim| !claim.status_page.has_ended(claim.sequence));
        }
    }

    /// Gives each job its limit.
    fn rebalance(&mut self, limits: &Limits) {
        self.jobs.retain(|job| job.strong_count() > 0);
        for job in self.jobs.iter().filter_map(Weak::upgrade) {
            let sms_left = job.demand().and_then(|(level, grid)| {
                // A stream runs one piece of work at a time.
                let mut by_stream = BTreeMap::new();
                for claim in self.claims.iter().filter(|claim| claim.outranks(level)) {
                    let most = by_stream.entry(Arc::as_ptr(&claim.status_page)).or_insert(0);
                    *most = claim.urgency.sms_needed_from(limits, &grid).max(*most);
                }
                let claimed: u32 = by_stream.values().sum();
                (claimed > 0).then(|| grid.sms.saturating_sub(claimed))
            });
            job.keep_within(if self.is_paused { Some(0) } else { sms_left });
        }
    }
}

impl Claim {
    fn outranks(&self, level: u32) -> bool {
        !self.is_blocked && self.urgency.level > level
    }

    /// Says whether the work has ended. In a dead context, it counts as having ended.
    fn query_end(&self) -> bool {
        let query = |stream: Arc<dyn QueryStream>| stream.query(self.sequence).is_err();
        self.stream_to_query.upgrade().is_none_or(query)
            || self.status_page.has_ended(self.sequence)
    }
}

impl Admission {
    /// Puts a job under the claims, from before its first launch until it is dropped.
    pub(crate) fn add_job(&'static self, job: Weak<dyn Preemptible>) -> Result<()> {
        let query_thread = PollThread::for_queries()?;
        let mut state = self.preemption.0.lock();
        state.jobs.push(job);
        self.apply_claims(&mut state, query_thread);
        Ok(())
    }

    /// Makes room for work that is about to be given to the driver.
    pub(crate) fn make_room(
        &'static self,
        (status_page, sequence): StreamPosition<'_>,
        stream_to_query: impl FnOnce() -> Weak<dyn QueryStream>,
        urgency: &Arc<Urgency>,
        is_blocked: bool,
    ) -> Result<()> {
        let mut state = self.preemption.0.lock();
        let is_alike = |claim: &&mut Claim| {
            Arc::ptr_eq(&claim.urgency, urgency)
                && Arc::ptr_eq(&claim.status_page, status_page)
                && !(claim.is_blocked || is_blocked)
        };
        if let Some(claim) = state.claims.iter_mut().rev().find(is_alike) {
            claim.sequence = sequence;
            claim.ended_at = None;
            return Ok(());
        }
        state.forget_ended_claims();
        state.claims.push(Claim {
            status_page: Arc::clone(status_page),
            stream_to_query: stream_to_query(),
            sequence,
            urgency: Arc::clone(urgency),
            is_blocked,
            ended_at: None,
        });
        if !state.jobs.is_empty() {
            // The first job has started that thread.
            self.apply_claims(&mut state, PollThread::for_queries()?);
        }
        Ok(())
    }

    /// A claim keeps its stream's status page, which `reclaim` should give back.
    pub(super) fn forget_ended_claims(&self) {
        self.preemption.0.lock().forget_ended_claims();
    }

    pub(super) fn pause_jobs(&self, is_paused: bool) {
        let mut state = self.preemption.0.lock();
        if state.is_paused != is_paused {
            state.is_paused = is_paused;
            state.rebalance(&self.limits);
        }
    }

    fn apply_claims(&'static self, state: &mut State, query_thread: &PollThread) {
        state.rebalance(&self.limits);
        if !state.is_polled && !state.claims.is_empty() {
            state.is_polled = true;
            query_thread.add(at_intervals(POLL_INTERVAL, || self.poll_claims()));
        }
    }

    /// Drops the claims of work that has ended. Returns true once there is nothing to look after.
    fn poll_claims(&self) -> bool {
        let mut state = self.preemption.0.lock();
        state.claims.retain_mut(|claim| {
            claim.is_blocked =
                claim.is_blocked && self.is_behind_waiter((&claim.status_page, claim.sequence));
            if !claim.is_blocked && claim.ended_at.is_none() && claim.query_end() {
                claim.ended_at = Some(Instant::now());
            }
            claim.ended_at.is_none_or(|ended_at| ended_at.elapsed() < LINGER)
        });
        state.rebalance(&self.limits);
        state.is_polled = !state.claims.is_empty() && !state.jobs.is_empty();
        !state.is_polled
    }
}
