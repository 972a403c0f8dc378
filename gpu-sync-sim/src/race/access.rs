//! Checks one instruction's accesses, and follows the release and acquire patterns that they form.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use gpu_sync_ptx::Scope;
use smallvec::SmallVec;

use super::Checker;
use super::event::{Event, Fence, Observation, Origin, Publication};
use super::explain::{Party, Race};
use super::shadow::{Cell, Prober, Shadow};
use super::warp::{CopyUnit, Rendezvous, View, WarpTrace};
use crate::base::lanes::{self, Lanes};
use crate::causality::{Agent, Map};
use crate::program::Row;
use crate::program::operation::{Ordering, Strength};

/// How many writes to the host's memory are kept, to be checked when a flag follows them.
const HOST_WRITES_KEPT: usize = 64;

/// Who can use some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Cluster,
    Device,
    Host,
}

pub(crate) struct Memory<'a> {
    pub(crate) shadow: &'a RefCell<Shadow>,
    pub(crate) start: u64,
    pub(crate) reach: Reach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
    /// `atom`
    Update,
    /// `red`, whose read acquires nothing.
    Reduce,
}

/// The memory that an instruction accesses, and how.
pub(crate) struct Footprint<'a> {
    pub(crate) lanes: Lanes,
    addresses: &'a Row,
    bytes: u64,
    direction: Direction,
    strength: Strength,
    /// The lanes that write the value that is there already.
    pub(crate) unchanged: Lanes,
    /// The copies that it belongs to, if it completes later.
    pub(crate) copies: Option<CopyUnit>,
}

impl<'a> Footprint<'a> {
    pub(crate) fn new(
        lanes: Lanes,
        addresses: &'a Row,
        bytes: u64,
        direction: Direction,
        strength: Strength,
    ) -> Self {
        Self { lanes, addresses, bytes, direction, strength, unchanged: 0, copies: None }
    }

    /// The next lanes to check together: those in a row that read one address, or one that writes.
    #[inline]
    fn next_run(&self, lanes: Lanes) -> (u64, Lanes) {
        let address = self.addresses[lanes::first(lanes)];
        let longest = if self.direction == Direction::Read { 32 } else { 1 };
        let run =
            lanes::each(lanes).take(longest).take_while(|&lane| self.addresses[lane] == address);
        (address, run.fold(0, |run, lane| run | 1 << lane))
    }
}

/// The flags that an instruction has read, each with the lanes that read it.
type Flags = SmallVec<[(Rc<Publication>, Lanes); 2]>;

impl WarpTrace {
    /// Call it before a write is made, and after a read is. Then nothing that the host does in
    /// between is missed.
    pub(crate) fn access(
        &mut self,
        checker: &mut Checker,
        site: u32,
        memory: &Memory<'_>,
        footprint: &Footprint<'_>,
    ) -> Result<(), Box<Race>> {
        let mut flags = Flags::new();
        let is_write = footprint.direction != Direction::Read;
        let mut remaining = footprint.lanes;
        while remaining != 0 {
            let (view, lanes) = self.next_view(remaining, is_write);
            remaining &= !lanes;
            let origin = self.origin(checker, site);
            let ordering =
                footprint.strength.ordering().filter(|_| is_write && footprint.copies.is_none());
            let published = ordering
                .map(|ordering| publish(checker, view, &origin, lanes, ordering, memory.reach));
            let event = Rc::new(Event {
                origin,
                unit: footprint.copies.map_or(self.index, |copies| self.unit(copies)),
                is_write,
                strength: footprint.strength,
                published,
                observed: view.observed.clone(),
            });
            Recorder { event: &event, extended: None, footprint, flags: &mut flags }
                .record(view, lanes, memory)?;
            if is_write && memory.reach == Reach::Host {
                self.write_to_host(
                    checker,
                    view,
                    &event,
                    lanes,
                    footprint.addresses[lanes::first(lanes)],
                    memory,
                )?;
            }
        }
        if let Some(ordering) = footprint.strength.ordering() {
            self.observe(checker, site, flags, footprint.lanes, ordering);
            if is_write && memory.reach != Reach::Cluster {
                self.just_released &= !footprint.lanes;
            }
        }
        Ok(())
    }

    /// The view of the first of `remaining`, and those of the lanes that go with it. Lanes that
    /// write take effect in order, so they do not pass a lane of another view.
    #[inline]
    fn next_view(&self, remaining: Lanes, is_write: bool) -> (&View, Lanes) {
        let first = 1 << lanes::first(remaining);
        let view =
            self.views.iter().find(|view| view.lanes & first != 0).expect("each lane has a view");
        let others = if is_write { remaining & !view.lanes } else { 0 };
        (view, view.lanes & remaining & others.wrapping_sub(1) & !others)
    }

    /// Follows an atomic read of memory that the host may have written.
    pub(crate) fn observe_host(&mut self, checker: &Checker, lanes: Lanes, ordering: Ordering) {
        let host = checker.host.get();
        for view in self.split(lanes) {
            match ordering.acquires && ordering.scope == Scope::Sys {
                true => view.known.merge(&host),
                // The host only ever learns more.
                false => view.unacquired[Scope::Sys as usize] = host.clone(),
            }
        }
    }

    fn observe(
        &mut self,
        checker: &Checker,
        site: u32,
        flags: Flags,
        all: Lanes,
        ordering: Ordering,
    ) {
        let origin = self.origin(checker, site);
        for (flag, lanes) in &flags {
            if flag.clocks.is(&origin.block.launch.unfenced) {
                continue;
            }
            for view in self.split(*lanes) {
                for (scope, domain) in origin.block.domains(ordering.scope) {
                    let target = if ordering.acquires {
                        &mut view.known
                    } else {
                        &mut view.unacquired[scope as usize]
                    };
                    flag.clocks.get(domain).inspect(|released| target.merge(released));
                }
            }
        }
        let is_foreign = |flag: &Rc<Publication>| {
            !Rc::ptr_eq(&flag.origin.block, &origin.block) || flag.origin.warp != origin.warp
        };
        if let Some(flag) = flags.into_iter().map(|(flag, _)| flag).rfind(is_foreign) {
            let acquire = ordering.acquires.then_some((ordering.scope, site));
            let observation = Rc::new(Observation { flag, origin, scope: ordering.scope, acquire });
            for view in self.views.iter_mut().filter(|view| view.lanes & all != 0) {
                view.observed = Some(Rc::clone(&observation));
            }
        }
    }

    /// Tells the host what a write to its memory releases. Fails if the write is a flag that
    /// follows too narrow a fence.
    fn write_to_host(
        &self,
        checker: &mut Checker,
        view: &View,
        event: &Rc<Event>,
        lanes: Lanes,
        address: u64,
        memory: &Memory<'_>,
    ) -> Result<(), Box<Race>> {
        checker.host.learn(&view.released[Scope::Sys as usize]);
        if event.scope().is_some() {
            let before = self.release(checker, lanes);
            checker.before_host_flags.merge(&before);
        }
        let own = event.strength.ordering().is_some_and(|ordering| ordering.releases);
        let release = event.published.as_ref().and_then(|flag| flag.release.as_ref());
        match release.filter(|_| own || self.just_released & lanes != 0) {
            Some(fence) if fence.scope == Scope::Sys => checker.host.learn(&fence.clock),
            Some(fence) => {
                let host = checker.host.get();
                for (data, data_lanes, data_address) in checker.host_writes.iter().rev() {
                    let hidden = data_lanes & data.lanes_in(&fence.clock) & !data.lanes_in(&host);
                    if hidden != 0
                        && *data_address != address
                        && data.origin.block.is_in_launch_of(&self.block)
                    {
                        let parties = [Party::new(data, hidden), Party::new(event, lanes)];
                        return Err(Race::with_host(parties, address - memory.start));
                    }
                }
            }
            None => {}
        }
        if matches!(event.strength, Strength::Weak | Strength::Volatile) {
            if checker.host_writes.len() == HOST_WRITES_KEPT {
                checker.host_writes.pop_front();
            }
            checker.host_writes.push_back((Rc::clone(event), lanes, address));
        }
        Ok(())
    }
}

/// What an atomic write by some of a view's lanes offers to its readers.
fn publish(
    checker: &mut Checker,
    view: &View,
    origin: &Origin,
    lanes: Lanes,
    ordering: Ordering,
    reach: Reach,
) -> Rc<Publication> {
    let block = &origin.block;
    let own = ordering.releases.then(|| {
        let clock = view.known.clone().merged(&block.clock_of(origin.warp, lanes, checker.tick()));
        Fence { scope: ordering.scope, site: origin.site, clock }
    });
    let widest =
        ordering.scope.min(if reach == Reach::Cluster { Scope::Cluster } else { Scope::Gpu });
    let mut clocks = block.launch.unfenced.clone();
    for (scope, domain) in block.domains(widest) {
        let released = own.as_ref().map_or(&view.released[scope as usize], |own| &own.clock);
        if !released.is(&block.launch.base) {
            clocks.merge(&Map::single(domain, released.clone()));
        }
    }
    let release = own.or_else(|| view.last_release.clone());
    Rc::new(Publication {
        clocks,
        origin: origin.clone(),
        lanes,
        scope: ordering.scope,
        known: view.known.clone(),
        release,
    })
}

/// Checks one event against a shadow, and records it there.
struct Recorder<'a> {
    event: &'a Rc<Event>,
    /// The last flag that an update has continued, and the event that publishes both.
    extended: Option<(Rc<Publication>, Rc<Event>)>,
    footprint: &'a Footprint<'a>,
    flags: &'a mut Flags,
}

impl Recorder<'_> {
    fn record(
        &mut self,
        view: &View,
        mut lanes: Lanes,
        memory: &Memory<'_>,
    ) -> Result<(), Box<Race>> {
        let Self { event, footprint, .. } = *self;
        let mut shadow = memory.shadow.borrow_mut();
        let mut prober = Prober::new(event, &view.known);
        let is_atomic = event.scope().is_some();
        while lanes != 0 {
            let (address, run) = footprint.next_run(lanes);
            lanes &= !run;
            shadow.for_each_cell(address - memory.start, footprint.bytes, |cell, offset| {
                let extended = if is_atomic { self.follow_flag(cell, run) } else { None };
                let recorded = extended.as_ref().unwrap_or(event);
                match footprint.direction {
                    Direction::Read => cell.read(&mut prober, recorded, run),
                    _ if footprint.unchanged & run == 0 => cell.write(&mut prober, recorded, run),
                    _ => {
                        cell.rewrite(&mut prober, recorded, run);
                        Ok(())
                    }
                }
                .map_err(|(old, old_lanes)| {
                    // A lane of a broadcast does not race with itself.
                    let others = Some(run & !old_lanes).filter(|&others| others != 0);
                    Race::between(
                        [Party::new(&old, old_lanes), Party::new(event, others.unwrap_or(run))],
                        offset,
                    )
                })
            })?;
        }
        Ok(())
    }

    /// Notes the flag that an atomic reads in `cell`. If the atomic continues that flag's release
    /// sequence, this returns the event to record in place of its own.
    fn follow_flag(&mut self, cell: &Cell, lanes: Lanes) -> Option<Rc<Event>> {
        let flag = cell.publication()?;
        let direction = self.footprint.direction;
        if matches!(direction, Direction::Read | Direction::Update) {
            match self.flags.last_mut() {
                Some((last, readers)) if Rc::ptr_eq(last, flag) => *readers |= lanes,
                _ => self.flags.push((Rc::clone(flag), lanes)),
            }
        }
        let own = self.event.published.as_ref()?;
        let continues = direction != Direction::Write || cell.was_written_by(self.event, lanes);
        if !continues || Rc::ptr_eq(flag, own) || flag.clocks.is(&own.origin.block.launch.unfenced)
        {
            return None;
        }
        let is_known = |(earlier, event): &(Rc<Publication>, Rc<Event>)| {
            Rc::ptr_eq(earlier, flag)
                || event.published.as_ref().is_some_and(|both| Rc::ptr_eq(both, flag))
        };
        if !self.extended.as_ref().is_some_and(is_known) {
            let mut both = Publication { clocks: flag.clocks.clone(), ..Publication::clone(own) };
            both.clocks.merge(&own.clocks);
            let event = Event { published: Some(Rc::new(both)), ..Event::clone(self.event) };
            self.extended = Some((Rc::clone(flag), Rc::new(event)));
        }
        self.extended.as_ref().map(|(_, event)| Rc::clone(event))
    }
}

/// The last plain access that each warp of other blocks has made to a block's shared memory.
#[derive(Debug, Default)]
pub(crate) struct RemoteAccesses(HashMap<Agent, (Origin, Lanes)>);

impl RemoteAccesses {
    pub(crate) fn add(&mut self, checker: &Checker, warp: &WarpTrace, site: u32, lanes: Lanes) {
        self.0.insert(warp.block.agent(warp.index), (warp.origin(checker, site), lanes));
    }

    /// Describes an access that does not happen before the block's exit, if there is one. `exited`
    /// is what the block's threads knew.
    pub(crate) fn unordered_with_exit(&self, exited: &Rendezvous) -> Option<String> {
        let unordered = |(&agent, (origin, lanes)): (&Agent, &(Origin, Lanes))| {
            let lanes = lanes & !exited.clock.lanes_at(agent, origin.time);
            (lanes != 0).then(|| format!("{} at {}", origin.thread(lanes), origin.line()))
        };
        self.0.iter().filter_map(unordered).min()
    }
}
