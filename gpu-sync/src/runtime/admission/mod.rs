//! Keeps the library from stalling its own waiters: by a driver call that waits for running
//! kernels, or by work that leaves no way to release them.

mod demand;
mod heartbeat;
mod live_waiter;
mod wait_graph;
mod wait_set;

use std::env;
use std::time::{Duration, Instant};

pub(crate) use self::demand::{Demand, Direction, Queues};
pub(crate) use self::heartbeat::pacemaker;
pub use self::live_waiter::LiveWaiter;
pub(crate) use self::wait_graph::{MAX_WAITING_GRIDS, Silent};
use self::wait_graph::{Place, Registry};
pub(crate) use self::wait_set::{ForeignWaiter, Party, Topic};
use crate::base::backoff;
use crate::base::sync::{Arc, AtomicBool, Mutex, Ordering, Weak};
use crate::driver::fork;
use crate::driver::trace;
use crate::error::{Error, Hazard, Result};
use crate::occupancy::Limits;
use crate::runtime::device::Gpu;
use crate::runtime::status_page::Watch;

/// How long a submission waits for a hazard to pass before it is refused. Waiters that are merely
/// busy end meanwhile, so a loop of launches is slowed down and not refused.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(crate) struct Gate {
    /// Held for the whole of a stalling call, and briefly to add a waiter.
    door: Mutex<()>,
    /// Held to add a waiter, after the door, and to queue work ahead of any.
    turnstile: Mutex<()>,
    registry: Mutex<Registry>,
    /// Whether a waiter was live when the registry was last used.
    had_waiter: AtomicBool,
    /// The value of `CUDA_LAUNCH_BLOCKING`, if that makes every launch wait for its kernel.
    blocking_launches: Option<String>,
}

impl Gate {
    pub(crate) fn from_environment(limits: &Limits) -> Self {
        let number = |value: &String| value.trim().parse::<u32>().ok().filter(|&it| it > 0);
        Self {
            door: Mutex::default(),
            turnstile: Mutex::default(),
            had_waiter: AtomicBool::new(false),
            registry: Mutex::new(Registry::new(limits.hardware_queues, limits.copy_queues)),
            blocking_launches: env::var("CUDA_LAUNCH_BLOCKING")
                .ok()
                .filter(|it| number(it).is_some()),
        }
    }

    pub(crate) fn live_waiter(&self) -> Option<&'static str> {
        self.with_registry(|registry| registry.any_waiter())
    }

    /// Runs `enqueue` only if its work is sure not to land behind a waiter, where it would take a
    /// hardware queue that nobody has counted.
    pub(crate) fn ahead_of_waiters<T>(&self, enqueue: impl FnOnce() -> T) -> Option<T> {
        let _turnstile = self.turnstile.lock();
        self.live_waiter().is_none().then(enqueue)
    }

    pub(super) fn list_waiters(&self) -> Vec<LiveWaiter> {
        self.with_registry(|registry| registry.list_waiters())
    }

    /// A hint that takes no lock. It stays true for a while after the last waiter has ended.
    #[inline]
    pub(crate) fn may_have_waiter(&self) -> bool {
        self.had_waiter.load(Ordering::Relaxed)
    }

    pub(super) fn beat(&self) -> bool {
        self.with_registry(Registry::beat)
    }

    fn check_launch_mode(&self, party: &Party) -> Result<()> {
        match &self.blocking_launches {
            Some(value) if party.polls_host || party.needs().next().is_some() => {
                Err(trace::refused(Error::Environment {
                    variable: "CUDA_LAUNCH_BLOCKING",
                    value: value.clone(),
                    remedy: "the launch of a waiter would block this thread before it could \
                             release that. Unset it, or launch kernels that wait for each other as \
                             a group",
                }))
            }
            _ => Ok(()),
        }
    }

    fn with_registry<T>(&self, visit: impl FnOnce(&mut Registry) -> T) -> T {
        let mut registry = self.registry.lock();
        registry.forget_finished();
        let result = visit(&mut registry);
        self.had_waiter.store(registry.any_waiter().is_some(), Ordering::Relaxed);
        result
    }
}

impl Gpu {
    /// Runs `stalling`, unless a waiter is live. `call` is its name in the refusal.
    pub(crate) fn exclude_waiters<T>(
        self,
        call: &'static str,
        stalling: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.unless_waiter_is_live(stalling)?
            .map_err(|waiter| trace::refused(Error::WaiterLive { call, waiter }))
    }

    /// The same for a call that can be left out. It then gives the waiter's name.
    pub(crate) fn unless_waiter_is_live<T>(
        self,
        stalling: impl FnOnce() -> Result<T>,
    ) -> Result<Result<T, &'static str>> {
        fork::check()?;
        let _door = self.gate().door.lock();
        self.ask_after_silent_work()?;
        match self.gate().live_waiter() {
            Some(waiter) => Ok(Err(waiter)),
            None => stalling().map(Ok),
        }
    }

    /// A party with a foreign waiter, which is running, and which some work is or follows.
    pub(crate) fn foreign_waiter_through(self, place: Place<'_>) -> Result<Option<Arc<Party>>> {
        let running = self.gate().with_registry(|it| it.running_foreign_waiter(place).cloned());
        let Some(queued) = running else { return Ok(None) };
        Ok((!queued.ask_if_ended()?).then_some(queued.party))
    }

    /// Foreign kernels do not say when they end, so the driver is asked before they count against
    /// anything.
    fn ask_after_silent_work(self) -> Result<()> {
        let silent = self.gate().with_registry(|registry| registry.silent());
        silent.iter().try_for_each(|queued| queued.ask_if_ended().map(drop))
    }
}

/// In each of these, the caller has the stream to itself.
impl Gpu {
    /// Admits work on a stream that may be held up, and says whether a waiter is ahead of it.
    pub(crate) fn admit_work(self, place: Place<'_>) -> Result<bool> {
        self.patiently(None, || self.gate().with_registry(|registry| registry.add_work(place)))
    }

    /// Checks the demand of work that is to come after `follows`, without admitting it. Says
    /// whether the work would stand behind a waiter.
    pub(crate) fn precheck(
        self,
        place: Place<'_>,
        follows: &[Place<'_>],
        demand: Demand,
    ) -> Result<bool> {
        let check = |registry: &mut Registry| registry.check_demand(place, follows, demand);
        self.patiently(None, || self.gate().with_registry(check))
    }

    /// Admits the demand of work that already follows all that it must.
    pub(crate) fn admit_demand(self, place: Place<'_>, demand: Demand) -> Result<()> {
        let add = |registry: &mut Registry| registry.add_demand(place, demand);
        self.patiently(None, || self.gate().with_registry(add))
    }

    /// Admits a wait for another stream's work, and says whether a waiter is ahead of that.
    pub(crate) fn admit_order(self, place: Place<'_>, awaited: Place<'_>) -> Result<bool> {
        self.patiently(None, || self.gate().with_registry(|it| it.add_order(place, awaited)))
    }

    /// Admits a write to a resource that must follow `user`. A foreign waiter may be spinning on
    /// any that it has.
    pub(crate) fn admit_overwrite(self, user: Place<'_>, resource: usize) -> Result<()> {
        self.patiently(None, || self.gate().with_registry(|it| it.check_overwrite(user, resource)))
    }

    /// Checks a party without admitting it. Once its stream has been made to wait for the work that
    /// it `follows`, a refusal would leave that stream held up.
    pub(crate) fn foresee(
        self,
        watch: &Arc<Watch>,
        follows: &[Place<'_>],
        party: &Party,
    ) -> Result<()> {
        self.gate().check_launch_mode(party)?;
        let check = |registry: &mut Registry| registry.check(self.limits(), watch, follows, party);
        self.patiently(Some(party.name), || self.gate().with_registry(check))
    }

    /// Runs `enqueue` once the party is admitted. If it waits, no stalling call is under way, and
    /// none starts until it has ended. If it will not say when that is, `silent` is whom to ask.
    pub(crate) fn admit(
        self,
        place: Place<'_>,
        party: Party,
        silent: Option<Weak<dyn Silent>>,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (gate, party) = (self.gate(), Arc::new(party));
        gate.check_launch_mode(&party)?;
        let pacemaker = pacemaker()?;
        self.patiently(Some(party.name), || {
            let _entrance = party.waits.then(|| (gate.door.lock(), gate.turnstile.lock()));
            gate.with_registry(|registry| {
                registry.check(self.limits(), place.0, &[], &party)?;
                registry.pulse.keep_going(pacemaker, self);
                registry.add(place, Arc::clone(&party), silent.clone());
                Ok(())
            })
        })?;
        // No lock is held here: a launch can block, and the waiter that frees it must get in.
        enqueue().inspect_err(|_| gate.registry.lock().remove(place))
    }

    fn patiently<T>(
        self,
        work: Option<&'static str>,
        mut attempt: impl FnMut() -> Result<T, Hazard>,
    ) -> Result<T> {
        let mut start = None;
        loop {
            let hazard = match attempt() {
                Ok(value) => return Ok(value),
                Err(hazard) => hazard,
            };
            // In a dead context nothing ends, and that is the error to give.
            self.check_alive()?;
            self.ask_after_silent_work()?;
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            let limit = self.patience();
            if waited >= limit {
                return Err(trace::refused(Error::WouldStall { work, hazard }));
            }
            backoff::pause(waited, limit - waited);
        }
    }

    /// The caller may be the thread that is to release a waiter, and must be left time to do that.
    fn patience(self) -> Duration {
        let shortest = self.gate().with_registry(|registry| registry.shortest_deadline());
        shortest.map_or(PATIENCE, |deadline| {
            let nanoseconds = self.deadline_scale().nanoseconds(deadline.into());
            PATIENCE.min(Duration::from_nanos(nanoseconds / 2))
        })
    }
}
