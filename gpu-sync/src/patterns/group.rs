//! Kernels that must run together. The device's side is `group.cuh`.

#![allow(unsafe_code)]

use std::fmt;

use bytemuck::Zeroable;

use crate::base::abi::{self, Flag};
use crate::base::sync::{Arc, Mutex, rank};
use crate::driver::{Address, Position, trace};
use crate::error::{Error, Result};
use crate::launch::graph::{GraphBuilder, Node};
use crate::launch::{Call, KernelNode, OwnedGraph, Plan};
use crate::primitives::barrier::Ready;
use crate::runtime::admission::{Demand, Queues, Urgency, WaitSet};
use crate::runtime::completion::Completion;
use crate::runtime::device::Gpu;
use crate::runtime::memory::Buffer;
use crate::runtime::stream::{Reporting, Setup, Stream, Submission, Work, WorkKind};

/// Proof that some kernels can be resident together, wherever the device places their blocks.
///
/// A launch submits them all in one step, which no other thread's driver call can split. They are
/// one piece of work on the group's stream: one member's stall ends the others' waits, and its
/// report names the members that had not started. A foreign member's waits do not end, and it is
/// not named. Each member has the partition and the priority of the stream that it was planned on,
/// and nothing else to do with that stream.
///
/// ```
/// # use gpu_sync::{Blocks, Group};
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let config = Blocks::new(1).threads(32);
/// let produce = kernels.produce.plan(&stream, config)?;
/// let consume = kernels.consume.plan(&stream, config)?;
/// let group = Group::new(&stream, &[&produce, &consume])?;
///
/// // The channel holds only 2 of the 4 values, so the kernels must run at the same time.
/// let (sender, receiver) = stream.channel::<u32>(2)?;
/// let values = stream.upload(&[1, 2, 3, 4])?;
/// let mut total = stream.zeroed(1)?;
/// group.launch([produce.call(&values, &sender), consume.call(&receiver, &mut total)])?;
/// assert_eq!(stream.download(&total)?, [10]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
///
/// Launches from several threads are serialised. A group may be dropped while they are queued.
pub struct Group {
    stream: Stream,
    resources: Arc<Resources>,
    urgency: Option<Arc<Urgency>>,
}

/// What a launch needs until it has ended, besides its arguments.
#[derive(Debug)]
struct Resources {
    members: Vec<KernelNode>,
    /// Used only by the thread that has the group's stream to itself.
    graph: Mutex<rank::GroupGraph, OwnedGraph>,
    _state: Buffer<u8>,
}

impl Resources {
    /// # Safety
    ///
    /// `parameters` hold valid arguments of each member, whose memory lasts until the work has
    /// ended.
    unsafe fn launch<'a>(
        &self,
        submission: &mut Submission<'_>,
        parameters: impl Iterator<Item = &'a [u8]>,
    ) -> Result<()> {
        let has_foreign = self.members.iter().any(|member| member.spec.layout().is_foreign);
        let sequence = (!has_foreign).then_some(submission.sequence);
        let graph = self.graph.lock();
        for (index, (member, bytes)) in self.members.iter().zip(parameters).enumerate() {
            let parameter = submission.parameter();
            parameter[..bytes.len()].copy_from_slice(bytes);
            member.write_header(parameter, sequence);
            // SAFETY: no kernel's parameters are larger than the submission's buffer.
            unsafe {
                member.spec.update_node(&member.stream, graph.executable_node(index), parameter)
            }?;
        }
        // SAFETY: each member has a checked shape, and the caller guarantees its arguments. The
        // group's `drop` keeps the rest, and the graph's lock keeps other launches out.
        unsafe {
            submission.timeline.gpu.context().launch_graph(graph.executable(), submission.stream())
        }
    }
}

impl Group {
    /// Plans 1 to 64 kernels as one piece of work on `stream`. The plans stay usable by themselves.
    ///
    /// # Errors
    ///
    /// - [`Error::WouldStall`] if, for some placement of the others, a member would not fit.
    /// - [`Error::InvalidPlan`] for a member that takes `Predecessor`, `Item` or `Request`, or that
    ///   takes no `Grid`, `Group`, `Watch` or endpoint, since that need not run beside anything.
    ///   Any foreign kernel will do, unless it is `dependent` or `launches_children`.
    /// - [`Error::WrongDevice`] for another device's plan.
    /// - [`Error::WaiterLive`] if a waiter does not end in time, and the graphs and groups that
    ///   were made beside waiters have used up the driver's spare streams.
    #[doc(alias = "cuGraphInstantiate")]
    pub fn new(stream: &Stream, members: &[&Plan]) -> Result<Self> {
        members.iter().try_for_each(|plan| plan.spec().check_outside_graph())?;
        let (members, state) = plan_members(stream, members)?;
        let graph = Mutex::new(graph_of(stream.gpu(), &members)?);
        let urgency = Urgency::of([members.iter().map(|member| member.spec.demand())]);
        let resources = Arc::new(Resources { members, graph, _state: state });
        Ok(Self { stream: stream.clone(), resources, urgency })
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
    /// - [`Error::WouldStall`] if it would follow, or not fit beside, a waiter that needs it, or if
    ///   it must be [held](crate#held-work) and cannot be.
    /// - [`Error::WrongDevice`] for another device's memory.
    #[doc(alias = "cuGraphLaunch")]
    pub fn launch<'a>(&self, calls: impl IntoIterator<Item = Call<'a>>) -> Result<Completion> {
        self.launch_all(&Vec::from_iter(calls))
    }

    pub(crate) fn launch_all(&self, calls: &[Call<'_>]) -> Result<Completion> {
        let gpu = self.stream.gpu();
        let members = &self.resources.members;
        self.check_calls(calls)?;
        let mut uses = calls.iter().flat_map(|call| &call.packed.uses);
        uses.try_for_each(|(memory, _)| gpu.check_owns("memory", memory.gpu))?;
        let mut waits = Call::waits_of_all(calls)?;

        // With a foreign member, no kernel knows when all have ended, so the stream must say.
        let has_foreign = members.iter().any(|member| member.spec.layout().is_foreign);
        let reporting = if has_foreign { Reporting::Deferred } else { Reporting::Kernel };
        let setup = Setup {
            reporting,
            checks_for_failure: true,
            prints: members.iter().any(|member| member.spec.function.prints),
            urgency: self.urgency.as_ref(),
        };
        let submission = self.stream.accept(Work {
            // Each member is a root of the driver's graph.
            demand: Demand { queues: Queues::compute(members.len()), operations: 0 },
            setup,
            waits: Some(&mut waits),
            start_limit: (!has_foreign).then(|| members[0].spec.start_limit()),
            ..Work::new(WorkKind::Launch, calls.iter().flat_map(Call::uses))
        })?;
        let parameters = calls.iter().map(|call| &call.packed.bytes[..]);
        let point = if submission.is_held() {
            let resources = Arc::clone(&self.resources);
            let parameters = Vec::from_iter(parameters.map(<[u8]>::to_vec));
            // SAFETY: `check_calls` has matched each call with its member, and the work uses all
            // their memory.
            submission.enqueue(move |submission| unsafe {
                resources.launch(submission, parameters.iter().map(Vec::as_slice))
            })?
        } else {
            // SAFETY: as above.
            submission.enqueue_now(|submission| unsafe {
                self.resources.launch(submission, parameters)
            })?
        };
        let name = members[0].spec.name();
        trace::group_launched(name, members.len(), point.epoch.timeline.id());
        Ok(Completion::of_launch(point, name, reporting))
    }

    /// Fails unless there is one call of each member's plan, in order, with no events.
    pub(crate) fn check_calls(&self, calls: &[Call<'_>]) -> Result<()> {
        let specs = self.resources.members.iter().map(|member| &member.spec);
        Call::check_all(specs, calls, "group launch")
    }
}

impl GraphBuilder {
    /// Adds kernels that must run together, as a [`Group`] of their plans would.
    ///
    /// ```
    /// # use gpu_sync::Blocks;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let config = Blocks::new(1).threads(32);
    /// let produce = kernels.produce.plan(&stream, config)?;
    /// let consume = kernels.consume.plan(&stream, config)?;
    /// let (sender, receiver) = stream.channel::<u32>(2)?;
    /// let values = stream.upload(&[1, 2, 3, 4])?;
    /// let mut total = stream.zeroed(1)?;
    /// let mut builder = stream.graph()?;
    /// builder.group([produce.call(&values, &sender), consume.call(&receiver, &mut total)])?;
    /// builder.finish()?.replay()?;
    /// assert_eq!(stream.download(&total)?, [10]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Group::new`] and [`launch`](Self::launch), or [`Error::Invalid`] if two members
    /// take the same [`Condition`](crate::Condition).
    pub fn group<'a>(&mut self, calls: impl IntoIterator<Item = Call<'a>>) -> Result<Node> {
        let calls = Vec::from_iter(calls);
        let plans: Vec<_> = calls.iter().map(|call| call.plan).collect();
        let (members, state) = plan_members(self.stream(), &plans)?;
        self.add_kernels(members, calls, Some(Box::new(state)))
    }
}

/// Checks that the plans can run together on `stream`, and makes a node of each.
pub(crate) fn members_of(
    stream: &Stream,
    plans: &[&Plan],
    ready: Ready,
) -> Result<Vec<KernelNode>> {
    check_members(stream.gpu(), plans)?;
    plans.iter().map(|plan| KernelNode::new(plan, stream, ready)).collect()
}

fn plan_members(stream: &Stream, plans: &[&Plan]) -> Result<(Vec<KernelNode>, Buffer<u8>)> {
    let mut members = members_of(stream, plans, Ready::InStreamOrder)?;
    join(stream, &mut members, Ready::InStreamOrder, 0).map(|state| (members, state))
}

/// Gives kernels the state that they share as a group. `is_running` is 0, or the address of a word
/// that they are to set while they run.
pub(crate) fn join(
    stream: &Stream,
    members: &mut [KernelNode],
    ready: Ready,
    is_running: Address,
) -> Result<Buffer<u8>> {
    let mut state = initial_state(members);
    state.is_running = is_running;
    let state = stream.upload_state(bytemuck::bytes_of(&state), ready)?;
    let native = members.iter_mut().filter(|member| !member.spec.layout().is_foreign);
    for (index, member) in (0..).zip(native) {
        member.header.group = state.as_raw();
        member.header.member = index;
    }
    Ok(state)
}

fn check_members(gpu: Gpu, members: &[&Plan]) -> Result<()> {
    if !(1..=abi::MAX_MEMBERS).contains(&members.len()) {
        let reason = format!("it has {} members, not 1 to {}", members.len(), abi::MAX_MEMBERS);
        return Err(Error::Invalid { what: "group", reason });
    }
    let mut wait_set = WaitSet::default();
    for plan in members {
        gpu.check_owns("plan", plan.stream().gpu())?;
        let layout = plan.spec().layout();
        let can_join = layout.reporting == Reporting::Kernel || layout.is_foreign;
        let needs_own_launch =
            layout.has(Flag::Predecessor) || layout.has(Flag::Launcher) || layout.repeats();
        if !can_join || needs_own_launch {
            let reason = "a member of a group takes a `Grid`, a `Group`, a `Watch` or an endpoint, \
                          and no `Predecessor`, `Item` or `Request`; or is foreign, and neither \
                          is `dependent` nor `launches_children`";
            return plan.spec().refuse(reason);
        }
        wait_set.absorb(plan.spec().waits([])?.set);
    }
    wait_set
        .check_fit(gpu.limits(), &[])
        .map_err(|hazard| trace::refused(Error::WouldStall { work: None, hazard }))
}

/// Foreign kernels know nothing of the state, so they have no entry in it.
fn initial_state(members: &[KernelNode]) -> abi::GroupState {
    let mut state = abi::GroupState::zeroed();
    let native = members.iter().map(|member| &member.spec).filter(|spec| !spec.layout().is_foreign);
    for (member, spec) in state.members.iter_mut().zip(native) {
        state.member_count += 1;
        member.blocks = spec.demand().1.blocks;
        member.kernel = spec.function.name.id;
        // Planning has checked that such a grid is resident, so its size fits in 32 bits.
        if spec.layout().has(Flag::Group) {
            state.barrier_blocks += member.blocks as u32;
            state.origin = spec.counter_origin() as u32;
        }
    }
    state.arrivals = state.origin;
    state
}

/// Builds the driver's graph that launches the members: a node for each, with no edges.
fn graph_of(gpu: Gpu, members: &[KernelNode]) -> Result<OwnedGraph> {
    let current = gpu.enter()?;
    let mut graph = OwnedGraph::new(gpu, current.create_graph()?);
    for member in members {
        // SAFETY: no kernel's parameters are larger. The zeros never run, since each launch sets
        // the parameters first.
        unsafe {
            member.add_to(&current, &mut graph, Position::default(), &[0; abi::MAX_PARAMETER_BYTES])
        }?;
    }
    graph.instantiate("planning a group", members.iter().map(|member| &member.stream))?;
    Ok(graph)
}

impl Drop for Group {
    fn drop(&mut self) {
        self.stream.keep_alive(Arc::clone(&self.resources));
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members: Vec<_> =
            self.resources.members.iter().map(|member| member.spec.name()).collect();
        f.debug_struct("Group").field("members", &members).field("stream", &self.stream).finish()
    }
}
