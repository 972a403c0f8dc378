//! Launches and groups as part of a graph that someone else is capturing.
//!
//! They are built as a small graph of our own, so that each kernel keeps its partition and a
//! group's stay side by side, and that is added to the capture as one node. None of it touches the
//! plan's stream, which may be the one that is being captured.
//!
//! A programmatic edge joins two kernel nodes, though. So a lone kernel that may have one is
//! launched straight into the capture, unless that could take it out of its partition.

#![allow(unsafe_code)]

use crate::base::sync::Arc;
use crate::driver::{CUstream, Current, Position, RawStream};
use crate::error::{Error, Result};
use crate::launch::{Call, KernelNode, OwnedGraph, add_fill_after_parents};
use crate::patterns::group::{self, Group};
use crate::primitives::barrier::Ready;
use crate::runtime::admission::{Recording, WaitSet};
use crate::runtime::device::{KeepAlive, Owner, Retired};
use crate::runtime::memory::{self, Allocation};
use crate::runtime::stream::Stream;

impl Call<'_> {
    /// Adds the launch to the graph that someone else is capturing on `stream`, in any capture
    /// mode.
    ///
    /// That graph then owns all that the launch uses, until it and its executables have been
    /// destroyed and their last replay has ended. The plan and the buffers may be dropped. The
    /// library releases it at its next call that allocates, plans, records or synchronises. Each
    /// recording has barrier state of its own.
    ///
    /// A kernel that takes `Predecessor` is captured as a programmatic dependent launch, unless it
    /// waits or takes a `Notifier` or an `Atomic`. A recorded kernel overlaps neither neighbour if
    /// it waits, is cooperative or launches kernels, or if it is in a partition and `stream` is not
    /// its plan's stream.
    ///
    /// A stall or a bad index in a replay fails the plan's stream, as a launch's would: see
    /// [`Stream::status`]. Later replays then fail at once, until it is
    /// [acknowledged](Stream::acknowledge). While a replay's kernel is running, it counts as a
    /// [waiter](crate#waiters), and cancelling any work of the plan's stream cancels it too. The
    /// library sees neither a replay that is still queued, nor a foreign kernel's.
    ///
    /// # Safety
    ///
    /// `stream` is valid, and no other thread uses it during this call. Each replay runs on the
    /// plan's stream, or while that is idle. It is ordered with every other use of the call's
    /// buffers, the host's too, and with replays of other executables of the same graph.
    ///
    /// # Errors
    ///
    /// Nothing is added after any of these.
    ///
    /// - [`Error::Invalid`] if `stream` is not being captured, or the call has a launch event.
    /// - [`Error::InvalidPlan`] for a kernel that takes a `Group` or a `Condition`.
    #[doc(alias("cuUserObjectCreate", "cudaStreamBeginCapture"))]
    pub unsafe fn record(self, stream: CUstream) -> Result<()> {
        // SAFETY: the caller guarantees the same conditions.
        unsafe { self.record_keeping(stream, None) }
    }

    /// # Safety
    ///
    /// As for [`record`](Self::record).
    pub(crate) unsafe fn record_keeping(
        self,
        stream: CUstream,
        owner: Option<Owner>,
    ) -> Result<()> {
        let plan = self.plan;
        let calls = vec![self];
        plan.spec().check_standalone()?;
        Call::check_all([plan.spec()].into_iter(), &calls, "recording")?;
        let members = vec![KernelNode::standalone(plan, plan.stream(), Ready::AtOnce)?];
        // SAFETY: the caller guarantees the stream and the order of replays. The one member was
        // made from this call's plan.
        unsafe { record(plan.stream(), stream, members, calls, false, owner) }
    }
}

impl Group {
    /// Adds every member to the graph that someone else is capturing on `stream`, as
    /// [`Call::record`] does one launch. A stall fails the group's stream.
    ///
    /// # Safety
    ///
    /// As for [`Call::record`], with the group's stream for the plan's.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if `stream` is not being captured, or as for [`launch`](Self::launch).
    pub unsafe fn record<'a>(
        &self,
        calls: impl IntoIterator<Item = Call<'a>>,
        stream: CUstream,
    ) -> Result<()> {
        // SAFETY: the caller guarantees the same conditions.
        unsafe { self.record_keeping(Vec::from_iter(calls), stream, None) }
    }

    /// # Safety
    ///
    /// As for [`record`](Self::record).
    pub(crate) unsafe fn record_keeping(
        &self,
        calls: Vec<Call<'_>>,
        stream: CUstream,
        owner: Option<Owner>,
    ) -> Result<()> {
        self.check_calls(&calls)?;
        let plans: Vec<_> = calls.iter().map(|call| call.plan).collect();
        let members = group::members_of(self.stream(), &plans, Ready::AtOnce)?;
        // SAFETY: the caller guarantees the stream and the order of replays. The members were made
        // from these calls' plans.
        unsafe { record(self.stream(), stream, members, calls, true, owner) }
    }
}

/// # Safety
///
/// `captured` and the replays meet the conditions of [`Call::record`]. There is one call of each
/// member's plan, and the members report to `stream`. The graph keeps `owner`.
unsafe fn record(
    stream: &Stream,
    captured: CUstream,
    mut members: Vec<KernelNode>,
    mut calls: Vec<Call<'_>>,
    is_group: bool,
    owner: Option<Owner>,
) -> Result<()> {
    let invalid = |reason: &str| Error::Invalid { what: "recording", reason: reason.into() };
    if captured == stream.timeline().raw.handle() && !stream.timeline().is_borrowed() {
        return Err(invalid(
            "the library queries its own streams at any time, so capture a borrowed one",
        ));
    }
    // A program that only records would otherwise never free what its old graphs have released.
    stream.gpu().collect()?;
    calls.iter().try_for_each(Call::check_retainable)?;
    // Only a group's state can tell kernels to show that they are running, so a waiter gets one too.
    let wait_set = Call::waits_of_all(&calls)?.set;
    let can_show = members.iter().any(|member| !member.spec.layout().is_foreign);
    let recording =
        (wait_set.waits && can_show).then(|| add_recording(stream, wait_set)).transpose()?;
    let is_running = recording.as_ref().map_or(0, |recording| recording.address());
    let join = || group::join(stream, &mut members, Ready::AtOnce, is_running);
    let state = ((is_group || is_running != 0).then(join).transpose()?, recording);
    let gpu = stream.gpu();
    // SAFETY: the caller guarantees that the stream is valid during this call, and it is not kept.
    let captured = unsafe { RawStream::borrow(captured) };
    let current = gpu.enter()?;
    let capture = current.capture_of(&captured)?;
    let capture = capture
        .ok_or_else(|| invalid("its stream is not being captured, or that capture has failed"))?;

    let is_plans_stream = captured.handle() == stream.timeline().raw.handle();
    let is_direct = matches!(&members[..], [only] if only.can_release_dependents()
        && only.header.group == 0
        && (is_plans_stream || !only.is_in_partition()));
    let members = Arc::new(members);
    let has_parent = members.iter().any(KernelNode::is_parent);
    let scratch = has_parent.then(|| Allocation::upload_sync(gpu, &[0; 4])).transpose()?;
    let memory = memory::merge_uses(calls.iter().flat_map(|call| call.packed.uses.iter().copied()));
    let endpoints: Vec<_> = calls.iter().flat_map(|call| call.packed.endpoints.clone()).collect();
    let kept = (stream.clone(), Arc::clone(&members), state, scratch.clone(), memory, endpoints);
    let released = Released(Box::new((kept, owner)));
    // This comes first, so that the graph never has the node without what the node uses.
    current.keep_with(&capture, move || gpu.retire(released))?;
    stream.note_recording();
    if is_direct {
        // SAFETY: the stream is being captured, and the call is of that member's plan.
        return unsafe { members[0].capture(&captured, &mut calls[0]) };
    }

    let mut child = OwnedGraph::new(gpu, current.create_graph()?);
    // SAFETY: the caller guarantees that each call is of its member's plan.
    let nodes = unsafe {
        KernelNode::add_all(&current, &members, &mut calls, &mut child, Position::default())
    }?;
    if let Some(scratch) = &scratch {
        let position = Position { after: &nodes, ..Position::default() };
        // SAFETY: `scratch` has 4 bytes, and the captured graph keeps it for every replay.
        unsafe { add_fill_after_parents(&current, &mut child, position, stream, scratch) }?;
    }
    current.append(capture, &captured, &mut child)
}

fn add_recording(stream: &Stream, wait_set: WaitSet) -> Result<Arc<Recording>> {
    let gpu = stream.gpu();
    let is_running = gpu.pinned_pool().take_zeroed(&gpu.enter()?, size_of::<u64>())?;
    Ok(gpu.admission().recordings.add(wait_set, &stream.timeline().status_page, is_running))
}

/// What a captured graph has released. Dropping it takes locks that are held around driver calls,
/// so it is retired rather than dropped on the driver's thread.
#[derive(Debug)]
struct Released(#[allow(dead_code, reason = "it is only dropped")] Box<dyn KeepAlive>);

impl Retired for Released {
    fn release(&mut self, _: &Current<'_>) -> Result<bool> {
        Ok(true)
    }
}
