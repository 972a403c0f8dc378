//! Kernels that must run together. The device's side is `group.cuh`.

#![allow(unsafe_code)]

use std::fmt;

use bytemuck::Zeroable;

use crate::abi;
use crate::barrier::GridState;
use crate::completion::Completion;
use crate::device::{Gpu, Party, Retired};
use crate::driver::{Current, RawGraph};
use crate::error::{Error, Result};
use crate::launch::{Blueprint, Call, Plan};
use crate::memory::Buffer;
use crate::stream::Stream;
use crate::sync::{Arc, Mutex};

/// Proof that some kernels can be resident together, wherever the device places their blocks.
///
/// A launch submits them all in one step, which no other thread's driver call can split. They are
/// one piece of work on the group's stream: one member's stall ends the others' waits, and its
/// report names the members that had not started. Each member has the partition and the priority of
/// the stream that it was planned on, and nothing else to do with that stream.
///
/// ```ignore
/// let (sender, receiver) = stream.channel::<Tile>(8)?;
/// let group = Group::new(&stream, &[&load, &compute])?;
/// group.launch([load.call(&input, &sender), compute.call(&receiver, &mut output)])?.wait()?;
/// ```
///
/// Launches from several threads take turns. A group may be dropped while they are still queued.
pub struct Group {
    stream: Stream,
    resources: Arc<Resources>,
}

/// What a launch needs until it has ended, besides its arguments.
#[derive(Debug)]
struct Resources {
    members: Vec<Member>,
    /// Used only by the thread that has the group's stream to itself.
    graph: Mutex<Graph>,
    _state: Buffer<abi::GroupState>,
}

#[derive(Debug)]
struct Member {
    blueprint: Arc<Blueprint>,
    /// Keeps its partition.
    stream: Stream,
    header: abi::Launch,
    _grid_state: Option<GridState>,
}

impl Group {
    /// Plans 1 to 64 kernels as one piece of work on `stream`. The plans stay usable by themselves.
    ///
    /// # Errors
    ///
    /// - [`Error::WouldStall`] if some placement of the others would leave a member no room.
    /// - [`Error::InvalidPlan`] for a member that takes `Predecessor`, `Item` or `Request`,
    ///   or that takes no `Grid`,
    ///   `Group`, `Watch` or end, since that need not run beside anything.
    /// - [`Error::WaiterLive`] while a waiter is queued or running. Plan groups first.
    /// - [`Error::WrongDevice`] for another device's plan.
    #[doc(alias = "cuGraphInstantiate")]
    pub fn new(stream: &Stream, members: &[&Plan]) -> Result<Self> {
        let gpu = stream.gpu();
        check_members(gpu, members)?;
        let state = stream.upload(&[initial_state(members)])?;
        let member = |(index, plan): (u64, &&Plan)| {
            let blueprint = Arc::clone(plan.blueprint());
            let (header, grid_state) = blueprint.header_on(stream)?;
            let header = abi::Launch { group: state.as_raw(), member: index, ..header };
            Ok(Member { blueprint, stream: plan.stream().clone(), header, _grid_state: grid_state })
        };
        let members = (0..).zip(members).map(member).collect::<Result<Vec<_>>>()?;
        let graph = Mutex::new(Graph::of(gpu, &members)?);
        Ok(Self {
            stream: stream.clone(),
            resources: Arc::new(Resources { members, graph, _state: state }),
        })
    }

    /// The stream that it launches on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Queues every member. `calls` has one call of each member's plan, in order, with no events.
    ///
    /// # Errors
    ///
    /// - [`Error::Invalid`] if the calls are not those.
    /// - [`Error::WouldStall`] if it cannot run beside the waiters that are live.
    /// - [`Error::WrongDevice`] for another device's memory.
    #[doc(alias = "cuGraphLaunch")]
    pub fn launch<'a>(&self, calls: impl IntoIterator<Item = Call<'a>>) -> Result<Completion> {
        let (gpu, members) = (self.stream.gpu(), &self.resources.members);
        let mut calls: Vec<_> = calls.into_iter().collect();
        self.check_calls(&calls)?;
        let waits = members.iter().any(|member| member.blueprint.layout().waits);
        let mut party = Party { name: members[0].blueprint.name(), waits, ..Party::default() };
        for (member, call) in members.iter().zip(&calls) {
            call.uses.iter().try_for_each(|(memory, _)| gpu.check_owns("memory", memory.gpu))?;
            member.blueprint.join(&mut party, &call.links)?;
        }

        let mut submission = self.stream.begin()?;
        submission.announce(waits)?;
        let uses = calls.iter().flat_map(|call| &call.uses);
        submission.add_uses(&party, uses.map(|&(memory, access)| (&memory.uses, access)))?;
        let mut graph = self.resources.graph.lock();
        for (index, (member, call)) in members.iter().zip(&mut calls).enumerate() {
            abi::Launch { sequence: submission.sequence, ..member.header }
                .write(&mut call.parameter);
            let timeline = member.stream.timeline();
            let current = gpu.context().enter_part(timeline.territory.green())?;
            // SAFETY: the call is of this member's plan, so its parameter has the right size.
            unsafe {
                current.set_parameter(
                    graph.raw(),
                    index,
                    member.blueprint.launch_on(&timeline.raw),
                    &call.parameter,
                )
            }?;
        }
        // SAFETY: each member has a checked shape and its declared arguments, whose uses have been
        // added. `drop` keeps the rest.
        submission.enqueue_party(party, |it| unsafe {
            it.enter()?.launch_graph(graph.raw(), it.stream())
        })?;
        calls
            .iter()
            .flat_map(|call| &call.links)
            .try_for_each(|link| link.note_use(&mut submission))?;
        Ok(Completion::of_launch(submission.finish(), members[0].blueprint.name(), true))
    }

    fn check_calls(&self, calls: &[Call<'_>]) -> Result<()> {
        let refuse = |reason| Err(Error::Invalid { what: "group launch", reason });
        let members = &self.resources.members;
        if calls.len() != members.len() {
            return refuse(format!("it has {} calls for {} members", calls.len(), members.len()));
        }
        for (index, (member, call)) in members.iter().zip(calls).enumerate() {
            let kernel = member.blueprint.name();
            if !Arc::ptr_eq(&member.blueprint, call.plan.blueprint()) {
                return refuse(format!(
                    "call {index} is not of that member's plan, for `{kernel}`"
                ));
            }
            if call.has_events() {
                return refuse(format!("the call of `{kernel}` has a launch event"));
            }
        }
        Ok(())
    }
}

fn check_members(gpu: Gpu, members: &[&Plan]) -> Result<()> {
    if !(1..=abi::MAX_MEMBERS).contains(&members.len()) {
        let reason = format!("it has {} members, not 1 to {}", members.len(), abi::MAX_MEMBERS);
        return Err(Error::Invalid { what: "group", reason });
    }
    let mut party = Party::default();
    for plan in members {
        gpu.check_owns("plan", plan.stream().gpu())?;
        let (kernel, layout) = (plan.blueprint().name(), plan.blueprint().layout());
        if layout.has_predecessor || layout.repeats || !layout.is_announced {
            let reason = "a member of a group takes a `Grid`, a `Group`, a `Watch` or an end, and no \
                          `Predecessor`, `Item` or `Request`";
            return Err(Error::InvalidPlan { kernel, reason: reason.into() });
        }
        plan.blueprint().join(&mut party, &[])?;
    }
    party.check_room(gpu.limits(), &[]).map_err(|hazard| Error::WouldStall { work: None, hazard })
}

fn initial_state(members: &[&Plan]) -> abi::GroupState {
    let mut state = abi::GroupState::zeroed();
    state.member_count = members.len() as u32;
    for (member, plan) in state.members.iter_mut().zip(members) {
        (member.blocks, member.kernel) = (plan.grid().count(), plan.blueprint().function.name.id);
        // Planning has made sure that such a grid is resident, and so small.
        if plan.blueprint().layout().has_group {
            state.meeting_blocks += member.blocks as u32;
        }
    }
    state
}

/// A node for each member. It is dropped only when no launch of it is queued.
#[derive(Debug)]
struct Graph {
    gpu: Gpu,
    raw: Option<RawGraph>,
}

impl Graph {
    fn of(gpu: Gpu, members: &[Member]) -> Result<Self> {
        let current = gpu.enter()?;
        let mut graph = Self { gpu, raw: Some(current.create_graph()?) };
        for Member { blueprint, stream, .. } in members {
            // Any other use of a stream would spoil its capture, so the member's own will not do.
            let private = stream
                .timeline()
                .territory
                .lease_stream(gpu, stream.priority().level(gpu.limits()))?;
            let ((function, config), parameter) = (blueprint.launch_on(&private), abi::rehearsal());
            // SAFETY: the launch is only captured, and a rehearsal touches nothing anyway.
            current.add_node(graph.raw(), &private, || unsafe {
                gpu.context().launch(function, &config, &parameter)
            })?;
        }
        // The driver makes streams for the nodes, which can stall, and may wait for the first launch
        // to do it.
        gpu.gate().exclude_waiters("planning a group", || {
            current.instantiate(graph.raw())?;
            // SAFETY: a rehearsal touches nothing, and the wait keeps the modules for it.
            unsafe { current.launch_graph(graph.raw(), gpu.housekeeping()) }?;
            current.synchronize(gpu.housekeeping())
        })?;
        Ok(graph)
    }

    fn raw(&mut self) -> &mut RawGraph {
        self.raw.as_mut().expect("only `drop` takes the graph")
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.raw.take().into_iter().for_each(|raw| self.gpu.retire(raw));
    }
}

impl Retired for RawGraph {
    fn release(&mut self, current: &Current<'_>) -> Result<bool> {
        current.destroy_graph(self).map(|()| true)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.stream.keep_alive(Arc::clone(&self.resources));
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members: Vec<_> = self.resources.members.iter().map(|it| it.blueprint.name()).collect();
        f.debug_struct("Group").field("members", &members).field("stream", &self.stream).finish()
    }
}
