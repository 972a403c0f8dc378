//! Launches, by themselves and in groups and graphs.

use std::mem::MaybeUninit;
use std::sync::Arc;

use gpu_sync::{Call, Completion, Graph, Group};

use crate::argument::gpu_sync_call;
use crate::boundary::{self, Result, create, guard};
use crate::completion::{gpu_sync_completion, offer_completion};
use crate::plan::gpu_sync_plan;
use crate::report::gpu_sync_status;
use crate::stream::gpu_sync_stream;

/// Plans whose kernels start together, and so may wait for each other.
pub struct gpu_sync_group {
    group: Arc<Group>,
    stream: gpu_sync_stream,
}

/// Launches that are replayed in order, as one CUDA graph.
pub struct gpu_sync_graph(Graph);

/// # Safety
///
/// There are `count` calls, each as [`gpu_sync_call::checked`] requires.
unsafe fn checked_calls<'a>(calls: *const gpu_sync_call, count: usize) -> Result<Vec<Call<'a>>> {
    // SAFETY: the caller guarantees both.
    unsafe { boundary::array("calls", calls, count)?.iter().map(|call| call.checked()).collect() }
}

/// A launch that was recorded has no completion.
#[inline]
fn offer_unless_recorded(
    result: Option<&mut MaybeUninit<Option<Box<gpu_sync_completion>>>>,
    queued: Option<Completion>,
) {
    boundary::offer(result, || queued.map(|completion| Box::new(gpu_sync_completion(completion))));
}

/// Checks the arguments, and queues the kernel on `stream`, or with null on its plan's.
/// `completion` may be null.
///
/// If you are capturing that stream, your graph records the launch, and the completion is null.
/// Replay it on the plan's stream, or while that is idle: a stall in a replay fails that stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_launch(
    call: Option<&gpu_sync_call>,
    stream: Option<&gpu_sync_stream>,
    completion: Option<&mut MaybeUninit<Option<Box<gpu_sync_completion>>>>,
) -> gpu_sync_status {
    guard(|| {
        require!(call);
        // SAFETY: by the contract, the call is valid. A C program vouches for its own kernels.
        let (plan, arguments) = unsafe { call.convert() }?;
        let stream = stream.unwrap_or(&plan.stream);
        // SAFETY: as above. This function's documentation has the caller order its replays.
        let queued = unsafe {
            match &stream.foreign {
                None => Some(plan.plan.launch_on(&stream.stream, &arguments)?),
                Some(foreign) => foreign.launch_plan(&plan.plan, &arguments, || ())?,
            }
        };
        offer_unless_recorded(completion, queued);
        Ok(())
    })
}

/// Checks that those of the plans' kernels that can wait for each other can be resident together,
/// or fails with GPU_SYNC_STATUS_WOULD_STALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_group_create(
    stream: Option<&gpu_sync_stream>,
    plans: *const Option<&gpu_sync_plan>,
    count: usize,
    result: Option<&mut MaybeUninit<Box<gpu_sync_group>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(stream);
        // SAFETY: by the contract, there are `count` plans.
        let plans = unsafe { boundary::array("plans", plans, count) }?;
        let members =
            plans.iter().map(|plan| plan.map(|plan| &*plan.plan)).collect::<Option<Vec<_>>>();
        let members = members.ok_or_else(|| boundary::invalid("one of `plans` is null"))?;
        Ok(gpu_sync_group {
            group: Arc::new(Group::new(&stream.stream, &members)?),
            stream: stream.clone(),
        })
    })
}

/// As `gpu_sync_launch`, on the group's stream. There is a call of each of its plans, in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_group_launch(
    group: Option<&gpu_sync_group>,
    calls: *const gpu_sync_call,
    count: usize,
    completion: Option<&mut MaybeUninit<Option<Box<gpu_sync_completion>>>>,
) -> gpu_sync_status {
    guard(|| {
        require!(group);
        let gpu_sync_group { group, stream } = group;
        // SAFETY: as in `gpu_sync_launch`.
        let queued = unsafe {
            let calls = checked_calls(calls, count)?;
            match &stream.foreign {
                None => Some(group.launch(calls)?),
                Some(foreign) => foreign.launch_group(|_| Ok(group), group, calls, || ())?,
            }
        };
        offer_unless_recorded(completion, queued);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_group_destroy(group: Option<Box<gpu_sync_group>>) {
    boundary::destroy(group);
}

/// Makes a graph of the calls, each after the one before. It keeps their values and their
/// resources.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_graph_create(
    stream: Option<&gpu_sync_stream>,
    calls: *const gpu_sync_call,
    count: usize,
    result: Option<&mut MaybeUninit<Box<gpu_sync_graph>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(stream);
        // SAFETY: by the contract, the calls are valid. A C program vouches for its own kernels.
        let calls = unsafe { checked_calls(calls, count) }?;
        let mut builder = stream.stream.graph()?;
        for call in calls {
            builder.launch(call)?;
        }
        Ok(gpu_sync_graph(builder.finish()?))
    })
}

/// Queues a replay on the graph's stream. `completion` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_graph_replay(
    graph: Option<&gpu_sync_graph>,
    completion: Option<&mut MaybeUninit<Box<gpu_sync_completion>>>,
) -> gpu_sync_status {
    guard(|| {
        require!(graph);
        offer_completion(completion, graph.0.replay()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_graph_destroy(graph: Option<Box<gpu_sync_graph>>) {
    boundary::destroy(graph);
}
