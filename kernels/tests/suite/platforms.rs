//! Devices and drivers that lack something. They are simulated, even on a host with a GPU.

use gpu_sync::{Cooperative, Error, Stream};
use gpu_sync_kernels::normalize;
use gpu_sync_sim::{Profile, Simulator};

use crate::green_streams::GreenContext;
use crate::legacy::legacy;
use crate::rig::{LONG, Rig, Test, assert_says};
use crate::signals::one_thread;

fn assert_runs_a_grid(stream: &Stream) -> Test {
    let config = Cooperative::one_block_per_sm().threads(32);
    let plan = normalize::load(stream.gpu())?.normalize.plan(stream, config)?;
    let mut x = stream.upload(&[3.0, 4.0])?;
    plan.launch(&stream.upload(&[u32::MAX])?, &mut x)?;
    assert_eq!(stream.download(&x)?, [0.6, 0.8]);
    Ok(())
}

#[test]
fn a_device_with_no_memory_pools_is_refused_with_the_cause_and_a_remedy() {
    let opened = Simulator::new(Profile::hopper().memory_pools(false)).gpu();
    assert_says(opened.clone(), "it has no memory pools");
    assert_says(opened.clone(), "Use a whole GPU");
    assert_fails!(opened, Error::Unsupported { .. });
}

#[test]
fn without_stream_memory_operations_kernels_run_and_what_needs_them_says_so() -> Test {
    let Rig { gpu, stream, .. } =
        &Rig::simulated(Profile::hopper().stream_memory_operations(false))?;
    assert_runs_a_grid(stream)?;

    let spin = legacy::load(*gpu)?.spin.plan(stream, one_thread())?;
    let (go, ready) = stream.host_signals(1)?;
    let in_a_graph = || {
        let mut graph = stream.graph()?;
        graph.host_step((), LONG, |()| {}).map(drop)
    };
    for refusal in [
        stream.notify(&go, 0, 1),
        stream.after_signal(&ready, 0, 1, LONG).map(drop),
        stream.host_step((), LONG, |()| {}).map(drop),
        spin.launch(&gpu.mapped(2)?, &mut stream.zeroed(1)?).map(drop),
        in_a_graph(),
    ] {
        assert_says(refusal.clone(), "lacks 64-bit stream memory operations");
        assert_fails!(refusal, Error::Unsupported { .. });
    }
    assert!(gpu.live_waiters().is_empty());
    assert_runs_a_grid(stream)
}

#[test]
fn partitions_work_on_a_driver_that_cannot_give_a_green_streams_context() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    // As a CUDA 12.5 driver answers for any stream of a green context.
    rig.simulator()?.fail_call("cuStreamGetCtx", 0, 801)?;
    let stream = rig.gpu.partition([4])?.1.stream()?;
    assert_runs_a_grid(&stream)?;
    assert_runs_a_grid(&GreenContext::new(rig.gpu)?.borrow_stream(0)?)?;
    assert_eq!(rig.simulator()?.calls("cuStreamGetCtx"), 0);
    Ok(())
}
