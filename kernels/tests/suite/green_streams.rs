//! Streams of green contexts that another library has made.

use std::collections::BTreeSet;
use std::ptr;
use std::sync::Arc;

use gpu_sync::{Cooperative, Error, Gpu, Group, Items, Priority, Resident, Stream};
use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::{
    CUdevResource, CUdevResourceType, CUdevSmResourceSplit_flags, CUgreenCtx,
    CUgreenCtxCreate_flags, CUstream, CUstream_flags,
};

use crate::graphs::graphs;
use crate::groups::{gather_in, groups, whole_sms};
use crate::preempt::preempt;
use crate::raw::Raw;
use crate::rig::{LONG, Rig, Test, assert_says};
use crate::service::service;

const SMS: u32 = 4;

/// Another library's green context, of [`SMS`] SMs.
pub(crate) struct GreenContext {
    gpu: Gpu,
    handle: CUgreenCtx,
}

/// One of its streams, which keeps it alive.
struct GreenStream {
    context: Arc<GreenContext>,
    handle: CUstream,
}

// SAFETY: a green context belongs to no thread.
unsafe impl Send for GreenContext {}
// SAFETY: the driver locks a green context for each call on it.
unsafe impl Sync for GreenContext {}
// SAFETY: a stream belongs to no thread.
unsafe impl Send for GreenStream {}

impl GreenContext {
    pub(crate) fn new(gpu: Gpu) -> Test<Arc<Self>> {
        let raw = Raw::enter(gpu)?;
        let device = gpu.ordinal().cast_signed();
        let finely = CUdevSmResourceSplit_flags::CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING.0;
        let flags = CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM.0;
        let [mut all, mut part, mut rest] = [CUdevResource::default(); 3];
        let mut descriptor = ptr::null_mut();
        let mut handle = ptr::null_mut();
        // SAFETY: each result is writable, and one part is asked for.
        unsafe {
            call!(
                raw,
                cuDeviceGetDevResource(
                    device,
                    &mut all,
                    CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM
                )
            );
            call!(
                raw,
                cuDevSmResourceSplitByCount(&mut part, &mut 1, &all, &mut rest, finely, SMS)
            );
            call!(raw, cuDevResourceGenerateDesc(&mut descriptor, &mut part, 1));
            call!(raw, cuGreenCtxCreate(&mut handle, descriptor, device, flags));
        }
        Ok(Arc::new(Self { gpu, handle }))
    }

    fn stream(self: &Arc<Self>, level: i32) -> Test<GreenStream> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
        let mut handle = ptr::null_mut();
        // SAFETY: the context is valid, and `handle` is writable.
        unsafe {
            call!(
                Raw::enter(self.gpu)?,
                cuGreenCtxStreamCreate(&mut handle, self.handle, flags, -level)
            )
        };
        Ok(GreenStream { context: Arc::clone(self), handle })
    }

    /// Makes a stream `level` priorities above the default, and borrows it.
    pub(crate) fn borrow_stream(self: &Arc<Self>, level: i32) -> Test<Stream> {
        let owner = self.stream(level)?;
        // SAFETY: the owner keeps the stream and its context, which no other thread uses.
        Ok(unsafe { self.gpu.borrow_stream(owner.handle, owner) }?)
    }
}

impl Drop for GreenContext {
    fn drop(&mut self) {
        let destroy = || -> Test {
            // SAFETY: only this destroys the context.
            unsafe { call!(Raw::enter(self.gpu)?, cuGreenCtxDestroy(self.handle)) };
            Ok(())
        };
        destroy().unwrap();
    }
}

impl Drop for GreenStream {
    fn drop(&mut self) {
        let destroy = || -> Test {
            // SAFETY: only this destroys the stream.
            unsafe { call!(Raw::enter(self.context.gpu)?, cuStreamDestroy(self.handle)) };
            Ok(())
        };
        destroy().unwrap();
    }
}

#[test]
fn plans_are_checked_against_the_contexts_sms_and_graphs_stay_on_them() -> Test {
    let rig = Rig::new()?;
    let note_place = graphs::load(rig.gpu)?.note_place;
    let stream = GreenContext::new(rig.gpu)?.borrow_stream(1)?;
    assert_eq!((stream.sms(), stream.priority()), (SMS, Priority::raised_by(1)));
    let too_many = Cooperative::blocks(SMS + 1)
        .threads(1)
        .shared_memory(rig.gpu.limits().shared_memory_per_block());
    assert_fails!(note_place.plan(&stream, too_many), Error::DoesNotFit(shortfall) if shortfall.capacity() == SMS);

    let plan = note_place.plan(&stream, Cooperative::one_block_per_sm().threads(1))?;
    let mut unused = stream.zeroed(1)?;
    let mut launched = stream.zeroed(SMS as usize)?;
    plan.launch(&mut launched, &mut unused)?;
    let own_sms = BTreeSet::from_iter(stream.download(&launched)?);
    assert_eq!(own_sms.len() as u32, SMS);
    for replayed_on in [&stream, &rig.stream] {
        let mut replayed = stream.zeroed(SMS as usize)?;
        let mut graph = replayed_on.graph()?;
        graph.fill(&mut replayed, u32::MAX)?;
        let node = graph.launch(plan.call(&mut launched, &mut unused))?;
        let mut graph = graph.finish()?;
        graph.update(node, [plan.call(&mut replayed, &mut unused)])?;
        graph.replay()?;
        assert_eq!(BTreeSet::from_iter(stream.download(&replayed)?), own_sms);
    }
    Ok(())
}

#[test]
fn a_group_of_two_streams_of_one_context_shares_its_sms() -> Test {
    let rig = Rig::new()?;
    let gather = groups::load(rig.gpu)?.gather;
    let context = GreenContext::new(rig.gpu)?;
    let first = gather.plan(&context.borrow_stream(0)?, whole_sms(SMS / 2))?;
    let stream = context.borrow_stream(0)?;
    let second = gather.plan(&stream, whole_sms(SMS / 2))?;
    let sms = gather_in(&Group::new(&stream, &[&first, &second])?, &[&first, &second])?;
    assert_eq!(sms[0].union(&sms[1]).count() as u32, SMS);
    let larger = gather.plan(&stream, whole_sms(SMS / 2 + 1))?;
    assert_fails!(Group::new(&stream, &[&first, &larger]), Error::WouldStall { .. });
    Ok(())
}

#[test]
fn jobs_and_services_outlast_the_stream_and_the_owner_outlasts_them() -> Test {
    let rig = Rig::new()?;
    let count_items = preempt::load(rig.gpu)?.count_items;
    let tally = service::load(rig.gpu)?.tally;
    let context = GreenContext::new(rig.gpu)?;
    let stream = context.borrow_stream(0)?;
    let mut counts = stream.zeroed(100)?;
    let mut handled = stream.zeroed(1)?;
    let job = count_items.plan(&stream, Items::new(100).threads(32))?.launch(0, &mut counts)?;
    let whole_grid = Resident::grid(Cooperative::one_block_per_sm()).threads(32);
    job.wait()?;
    let service = tally.plan(&stream, whole_grid)?.launch(&mut handled)?;
    drop(stream);
    for number in 0..3 {
        assert_eq!(service.request(&[7; 4], LONG)?, [number, 7, 32 * SMS, 0]);
        rig.gpu.reclaim()?;
        assert_eq!(Arc::strong_count(&context), 2);
    }
    drop(service);
    assert_eq!(rig.stream.download(&handled)?, [3]);
    // The buffers still remember the streams that used them.
    rig.gpu.reclaim()?;
    assert_eq!(Arc::strong_count(&context), 1);
    drop(context);
    assert_eq!(rig.stream.download(&counts)?, [1; 100]);
    Ok(rig.stream.fill(&mut counts, 0)?.wait()?)
}

#[test]
fn contexts_that_come_and_go_leave_no_stream_behind() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let simulator = rig.simulator()?;
    let count_items = preempt::load(rig.gpu)?.count_items;
    let mut counts = rig.stream.zeroed(8)?;
    rig.gpu.reclaim()?;
    let before = simulator.live_objects().streams;
    for round in 1..=5 {
        let context = GreenContext::new(rig.gpu)?;
        let mut run_job_on_new_stream = || -> Test<_> {
            let stream = context.borrow_stream(0)?;
            count_items.plan(&stream, Items::new(8).threads(1))?.launch(0, &mut counts)?.wait()?;
            stream.graph()?.fill(&mut stream.zeroed(1)?, 1u32)?;
            stream.synchronize()?;
            Ok(stream)
        };
        let kept = run_job_on_new_stream()?;
        drop(run_job_on_new_stream()?);
        rig.gpu.reclaim()?;
        assert_eq!(Arc::strong_count(&context), 2);
        // The other stream's owner has gone, but the streams that the two share have not.
        kept.graph()?.fill(&mut kept.zeroed(1)?, 1u32)?;
        kept.synchronize()?;
        drop((kept, context));
        rig.gpu.reclaim()?;
        // A stream that outlived its context could not have been destroyed.
        let live = simulator.live_objects();
        assert_eq!((live.green_contexts, live.streams), (0, before));
        assert_eq!(simulator.calls("cuGreenCtxDestroy"), round);
    }
    assert_eq!(rig.stream.download(&counts)?, [10; 8]);
    Ok(())
}

#[test]
fn two_streams_of_one_context_share_the_streams_that_are_made_in_it() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let context = GreenContext::new(rig.gpu)?;
    let streams = [context.borrow_stream(0)?, context.borrow_stream(0)?];
    for stream in &streams {
        stream.graph()?.fill(&mut stream.zeroed(1)?, 1u32)?;
    }
    // The two that are borrowed, one that they share, and the reserve for branches.
    assert_eq!(rig.simulator()?.calls("cuGreenCtxStreamCreate"), 2 + 1 + 32);
    Ok(())
}

#[test]
fn a_stream_of_one_of_our_partitions_is_known_to_be_apart_from_the_others() -> Test {
    let rig = Rig::new()?;
    let gather = groups::load(rig.gpu)?.gather;
    let ([part], rest) = rig.gpu.partition([SMS])?;
    let ours = part.stream()?;
    // SAFETY: the owner keeps the stream and its partition.
    let borrowed = unsafe { rig.gpu.borrow_stream(ours.as_raw(), ours) }?;
    let first = gather.plan(&borrowed, whole_sms(SMS))?;
    let second = gather.plan(&rest.stream()?, whole_sms(rest.sms()))?;
    let sms = gather_in(&Group::new(&rig.stream, &[&first, &second])?, &[&first, &second])?;
    assert_eq!(sms[0].union(&sms[1]).count() as u32, rig.sms());

    // The partition's own streams outlast the borrowed one.
    drop((first, borrowed));
    rig.stream.synchronize()?;
    rig.gpu.reclaim()?;
    Ok(part.stream()?.synchronize()?)
}

#[test]
fn a_stream_of_another_devices_context_is_refused_and_its_owner_released() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let context = GreenContext::new(Simulator::new(Profile::hopper()).gpu()?)?;
    let owner = context.stream(0)?;
    // SAFETY: the owner keeps the stream and its context, which no other thread uses.
    assert_says(
        unsafe { rig.gpu.borrow_stream(owner.handle, owner) },
        "its green context is not of",
    );
    rig.gpu.reclaim()?;
    assert_eq!(Arc::strong_count(&context), 1);
    Ok(())
}
