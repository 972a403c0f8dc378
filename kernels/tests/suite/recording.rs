//! Plans and groups in a graph that someone else captures.

use std::ptr;
use std::sync::Arc;

use gpu_sync::{Cooperative, Error, Gpu, Group, Stream};
use gpu_sync_kernels::normalize;
use gpu_sync_sim::Profile;
use gpu_sync_sys::driver::{CUgraphExec, CUstream, CUstreamCaptureMode};

use crate::borrowing::{ForeignMemory, is_released};
use crate::legacy::{interop, legacy};
use crate::raw::Raw;
use crate::rig::{Rig, SHORT, Test, assert_says, beside, until};
use crate::signals::one_thread;

/// A stream as a server would own it, which we have borrowed. It is never destroyed.
pub(crate) struct ForeignStream {
    pub(crate) stream: Stream,
}

/// A graph of the server's.
pub(crate) struct ForeignGraph {
    stream: Stream,
    executable: CUgraphExec,
}

impl ForeignStream {
    pub(crate) fn new(gpu: Gpu) -> Test<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the result is writable, and lasts for good.
        unsafe {
            call!(Raw::enter(gpu)?, cuStreamCreateWithPriority(&mut raw, 1, -1));
            Ok(Self { stream: gpu.borrow_stream(raw, ())? })
        }
    }

    /// Captures in the strictest mode, where any illegal call on any thread fails the test.
    pub(crate) fn capture(&self, record: impl FnOnce(CUstream) -> Test) -> Test<ForeignGraph> {
        let raw = Raw::enter(self.stream.gpu())?;
        let stream = self.stream.as_raw();
        let mut graph = ptr::null_mut();
        let mut executable = ptr::null_mut();
        // SAFETY: the stream is valid, and each result is writable.
        unsafe {
            call!(
                raw,
                cuStreamBeginCapture(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)
            );
            let recorded = record(stream);
            call!(raw, cuStreamEndCapture(stream, &mut graph));
            recorded?;
            call!(raw, cuGraphInstantiateWithFlags(&mut executable, graph, 0));
            call!(raw, cuGraphDestroy(graph));
        }
        Ok(ForeignGraph { stream: self.stream.clone(), executable })
    }
}

impl ForeignGraph {
    pub(crate) fn replay(&self) -> Test {
        // SAFETY: both handles are valid.
        unsafe {
            call!(
                Raw::enter(self.stream.gpu())?,
                cuGraphLaunch(self.executable, self.stream.as_raw())
            )
        };
        Ok(())
    }

    /// Waits as the server would, with no call to the library.
    pub(crate) fn wait(&self) -> Test {
        // SAFETY: the handle is valid.
        unsafe { call!(Raw::enter(self.stream.gpu())?, cuStreamSynchronize(self.stream.as_raw())) };
        Ok(())
    }
}

impl Drop for ForeignGraph {
    fn drop(&mut self) {
        let destroy = || -> Test {
            // SAFETY: only this destroys the executable, which the driver keeps for queued replays.
            unsafe { call!(Raw::enter(self.stream.gpu())?, cuGraphExecDestroy(self.executable)) };
            Ok(())
        };
        destroy().unwrap();
    }
}

fn grid() -> gpu_sync::Config<Cooperative> {
    Cooperative::one_block_per_sm().threads(32).deadline(10 * SHORT)
}

#[test]
fn launches_take_their_places_among_the_owners_calls() -> Test {
    let rig = Rig::new()?;
    let owned = ForeignStream::new(rig.gpu)?;
    let raw = Raw::enter(rig.gpu)?;
    let stream = &owned.stream;
    let normalize = normalize::load(rig.gpu)?.normalize;
    let scale = legacy::load(rig.gpu)?.scale.plan(stream, one_thread())?;
    let nobody = stream.upload(&[u32::MAX])?;
    let mut x = stream.zeroed(4)?;
    let mut y = stream.zeroed(4)?;
    // SAFETY: each range has four floats. The graph is replayed on the plans' stream.
    let graph = owned.capture(|captured| unsafe {
        call!(raw, cuMemsetD32Async(x.as_raw(), 3f32.to_bits(), 4, captured));
        normalize.plan(stream, grid())?.call(&nobody, &mut x).record(captured)?;
        scale.call(&x, &mut y, None, 8.0, 4).record(captured)?;
        call!(raw, cuMemcpyAsync(x.as_raw(), y.as_raw(), 8, captured));
        Ok(())
    })?;
    assert_eq!(stream.download(&x)?, [0.0; 4]);
    (0..rig.scaled(1000, 5)).try_for_each(|_| graph.replay())?;
    assert_eq!(stream.download(&x)?, [4.0, 4.0, 0.5, 0.5]);
    Ok(())
}

#[test]
fn nothing_that_the_library_does_meanwhile_ruins_the_capture() -> Test {
    let rig = Rig::new()?;
    let owned = ForeignStream::new(rig.gpu)?;
    let other = &rig.stream;
    let stream = &owned.stream;
    let axpy = interop::load(rig.gpu)?.axpy;
    let x = stream.upload(&[1.0])?;
    let mut y = stream.zeroed(1)?;
    let mut dropped = stream.zeroed(1)?;
    let plan = axpy.plan(stream, one_thread())?;
    plan.launch(0, 1.0, &x, &mut dropped)?;
    let earlier = plan.launch(100_000, 1.0, &x, &mut y)?;
    let busy = || Ok(other.upload(&[0]).and_then(|_| other.synchronize())?);
    let graph = owned.capture(|captured| {
        drop((dropped, axpy.plan(stream, one_thread())?));
        beside(busy, || {
            assert_says(plan.launch(0, 1.0, &x, &mut y), "its owner is capturing it");
            assert_says(stream.synchronize(), "its owner is capturing it");
            let later = earlier.then(|outcome| outcome)?;
            assert_eq!(other.download(&y)?, [1.0]);
            later.wait()??;
            // SAFETY: the graph is replayed on the plan's stream.
            Ok(unsafe { plan.call(0, 2.0, &x, &mut y).record(captured) }?)
        })
    })?;
    graph.replay()?;
    assert_eq!(stream.download(&y)?, [3.0]);
    Ok(())
}

#[test]
fn the_graph_owns_all_that_it_uses_until_its_last_replay_has_ended() -> Test {
    let rig = Rig::new()?;
    let token = Arc::new(());
    let owned = ForeignStream::new(rig.gpu)?;
    let memory = ForeignMemory::new(rig.gpu, 4, &token)?;
    let mut y = rig.gpu.pinned(1)?;
    // SAFETY: `memory` has the element.
    let mut x = unsafe { rig.gpu.adopt(memory.address, 1, memory) }?;
    let plan = interop::load(rig.gpu)?.axpy.plan(&rig.gpu.stream()?, one_thread())?;
    plan.stream().fill(&mut x, 2.0)?.wait()?;
    // SAFETY: the plan's stream stays idle, and `y` is read only after the replays.
    let graph = owned
        .capture(|captured| Ok(unsafe { plan.call(50_000, 3.0, &x, &mut y).record(captured) }?))?;
    drop((x, plan));
    assert!(!is_released(rig.gpu, &token)?);
    graph.replay()?;
    graph.replay()?;
    drop(graph);
    until(|| is_released(rig.gpu, &token))?;
    assert_eq!(y.to_vec()?, [12.0]);
    Ok(())
}

#[test]
fn a_stall_in_a_replay_is_sticky_until_it_is_acknowledged() -> Test {
    let rig = Rig::new()?;
    let owned = ForeignStream::new(rig.gpu)?;
    let normalize = normalize::load(rig.gpu)?.normalize;
    // The plan's stream may be the one that replays, or an idle one of ours.
    for stream in [&owned.stream, &rig.stream] {
        let plan = normalize.plan(stream, grid())?;
        let mut absent = rig.gpu.pinned(1)?;
        let mut x = rig.gpu.pinned(2)?;
        stream.synchronize()?;
        // SAFETY: the buffers are used only between replays.
        let graph = owned
            .capture(|captured| Ok(unsafe { plan.call(&absent, &mut x).record(captured) }?))?;
        let mut replay = |block| -> Test<Vec<f32>> {
            absent.write_at(0, &[block]).and(x.write_at(0, &[3.0, 4.0]))?;
            graph.replay().and(graph.wait())?;
            Ok(x.to_vec()?)
        };
        assert_eq!((replay(u32::MAX)?, stream.status()), (vec![0.6, 0.8], Ok(())));
        replay(2)?;
        assert_says(plan.stream().status(), "block 2 had exited");
        assert_eq!(replay(u32::MAX)?, [3.0, 4.0]);
        assert_fails!(stream.status(), Error::Stalled(_));
        assert!(matches!(stream.acknowledge()?, Some(Error::Stalled(_))));
        stream.synchronize()?;
        assert_eq!((replay(u32::MAX)?, stream.status()), (vec![0.6, 0.8], Ok(())));
    }
    Ok(())
}

#[test]
fn the_status_takes_no_driver_call_and_a_stalled_replays_output_is_withheld() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let owned = ForeignStream::new(rig.gpu)?;
    let simulator = rig.simulator()?;
    let stream = &owned.stream;
    let plan = normalize::load(rig.gpu)?.normalize.plan(&owned.stream, grid())?;
    let absent = stream.upload(&[0])?;
    let mut x = stream.zeroed(1)?;
    // SAFETY: the graph is replayed on the plan's stream.
    let graph =
        owned.capture(|captured| Ok(unsafe { plan.call(&absent, &mut x).record(captured) }?))?;
    graph.replay().and(graph.wait())?;
    let calls = simulator.total_calls();
    assert_fails!(stream.status(), Error::Stalled(_));
    assert_eq!(simulator.total_calls(), calls);
    assert_fails!(stream.download(&x), Error::Stalled(_));
    Ok(())
}

#[test]
fn a_group_runs_together_in_its_partitions_and_reports_a_stall() -> Test {
    let rig = Rig::new()?;
    let owned = ForeignStream::new(rig.gpu)?;
    let rendezvous = interop::load(rig.gpu)?.rendezvous;
    let ([small], rest) = rig.gpu.partition([4])?;
    let config = Cooperative::one_block_per_sm().threads(1).deadline(10 * SHORT);
    let stream = &owned.stream;
    let few = rendezvous.plan(&small.stream()?, config)?;
    let many = rendezvous.plan(&rest.stream()?, config)?;
    let group = Group::new(stream, &[&few, &many])?;
    let present = stream.zeroed(1)?;
    let mut absent = stream.zeroed(1)?;
    let mut of_few = stream.zeroed(256)?;
    let mut of_many = stream.zeroed(256)?;
    let calls = [few.call(&absent, &mut of_few), many.call(&present, &mut of_many)];
    // SAFETY: the graph is replayed on the group's stream.
    let graph = owned.capture(|captured| Ok(unsafe { group.record(calls, captured) }?))?;
    drop((group, few, many));
    let replays = rig.scaled(1000, 5);
    (0..replays).try_for_each(|_| graph.replay())?;
    // Only its partition could keep the small grid to the same SMs every time.
    for (counts, sms) in [(&of_few, small.sms()), (&of_many, rest.sms())] {
        assert_eq!(
            stream.download(counts)?.iter().filter(|&&count| count == replays).count(),
            sms as usize
        );
    }
    stream.fill(&mut absent, 1)?;
    graph.replay().and(graph.wait())?;
    assert_says(stream.status(), "`rendezvous` stalled");
    // The next test may want to split the device.
    drop((graph, small, rest));
    until(|| Ok(rig.gpu.partition([4]).is_ok()))
}

#[test]
fn a_recording_that_is_refused_adds_nothing() -> Test {
    let rig = Rig::new()?;
    let owned = ForeignStream::new(rig.gpu)?;
    let kernels = interop::load(rig.gpu)?;
    let axpy = kernels.axpy.plan(&rig.stream, one_thread())?;
    let rendezvous = kernels.rendezvous.plan(&rig.stream, one_thread())?;
    let x = rig.stream.upload(&[1.0])?;
    let mut y = rig.stream.zeroed(1)?;
    let mut words = rig.stream.zeroed(1)?;
    let group = Group::new(&rig.stream, &[&rendezvous])?;
    let mut event = rig.gpu.launch_event()?;
    // SAFETY: the streams are valid, and each recording is refused, so no kernel ever runs.
    unsafe {
        assert_says(
            axpy.call(0, 1.0, &x, &mut y).record(owned.stream.as_raw()),
            "is not being captured",
        );
        assert_says(
            axpy.call(0, 1.0, &x, &mut y).record(rig.stream.as_raw()),
            "capture a borrowed one",
        );
        let graph = owned.capture(|captured| {
            let shared = words.share();
            assert_says(rendezvous.call(shared, shared).record(captured), "it takes a `Group`");
            assert_says(
                group.record([axpy.call(0, 1.0, &x, &mut y)], captured),
                "must be of the original plan",
            );
            assert_says(
                axpy.call(0, 1.0, &x, &mut y).launch_completion_event(&mut event).record(captured),
                "has a launch event",
            );
            Ok(())
        })?;
        graph.replay().and(graph.wait())?;
    }
    assert_eq!(rig.stream.download(&y)?, [0.0]);
    Ok(())
}

#[test]
fn a_program_that_only_records_does_not_grow() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let owned = ForeignStream::new(rig.gpu)?;
    let simulator = rig.simulator()?;
    let nothing = legacy::load(rig.gpu)?.nothing.plan(&owned.stream, one_thread())?;
    for _ in 0..100 {
        // SAFETY: it is never replayed.
        owned.capture(|captured| Ok(unsafe { nothing.call().record(captured) }?))?;
    }
    assert!(simulator.live_objects().graphs < 5, "{:?}", simulator.live_objects());
    Ok(())
}
