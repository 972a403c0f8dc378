//! Kernels that use all 16 named barriers. From compute capability 9.0 an SM has only a few for
//! each of its block slots.

use std::time::Duration;

use gpu_sync::{Blocks, Completion, Cooperative, Error, Hazard, Listener, Resource};
use gpu_sync_sim::{Profile, Simulator};

use crate::rig::{LONG, Rig, Test, assert_says, until};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    unsafe mod named_barriers {
        fn sync_with_barriers(grid: Grid, passed: &mut [u32]);
        fn park_with_barriers(go: Listener, started: Mapped<u32>);
        fn release_parked(go: Notifier);
        fn sync_block();
    }
}

/// The GPU if its SMs have Hopper's 64 barriers, and otherwise a simulated Hopper.
fn hopper() -> Test<(Rig, named_barriers::Kernels)> {
    let mut rig = Rig::new()?;
    if rig.gpu.limits().compute_capability() != (9, 0) {
        rig = Rig::simulated(Profile::hopper())?;
    }
    if let Some(simulator) = Simulator::of(rig.gpu) {
        simulator.set_named_barriers("sync_with_barriers", 16)?;
        simulator.set_named_barriers("park_with_barriers", 16)?;
    }
    let kernels = named_barriers::load(rig.gpu)?;
    Ok((rig, kernels))
}

/// Launches so many blocks on a new stream, and returns once all are waiting for `go`.
fn park(
    rig: &Rig,
    kernels: &named_barriers::Kernels,
    blocks: u32,
    go: &Listener,
) -> Test<Completion> {
    let started = rig.gpu.mapped(blocks as usize)?;
    let config = Blocks::new(blocks).threads(32).deadline(LONG);
    let parked =
        kernels.park_with_barriers.plan(&rig.gpu.stream()?, config)?.launch(go, &started)?;
    until(|| Ok(!started.to_vec()?.contains(&0)))?;
    Ok(parked)
}

#[test]
fn four_blocks_fit_an_sm_and_a_refusal_names_the_barriers() -> Test {
    let (rig, kernels) = hopper()?;
    let plan = |size: Cooperative| kernels.sync_with_barriers.plan(&rig.stream, size.threads(32));
    let largest = plan(Cooperative::largest())?;
    let mut passed = rig.stream.zeroed(1)?;
    largest.launch(&mut passed)?;
    assert_eq!(rig.stream.download(&passed)?, [4 * rig.sms()]);

    let refusal = plan(Cooperative::blocks(4 * rig.sms() + 1)).map(drop);
    assert_says(refusal.clone(), "named barriers allow 4 blocks an SM");
    assert_says(refusal.clone(), "or use at most 12 named barriers a block");
    assert_fails!(refusal, Error::DoesNotFit(shortfall) if shortfall.resource() == Resource::NamedBarriers);
    Ok(())
}

#[test]
fn a_releaser_is_refused_if_waiters_hold_every_barrier() -> Test {
    let (rig, kernels) = hopper()?;
    let release = kernels.release_parked.plan(&rig.stream, Blocks::new(1).threads(32))?;
    let (go, ready) = rig.stream.signals(1)?;
    let parked = park(&rig, &kernels, 4 * rig.sms(), &ready)?;
    let released = release.launch(&go);
    parked.cancel();
    assert_fails!(released, Error::WouldStall { hazard: Hazard::Room { room: 0, .. }, .. });
    assert_fails!(parked.wait(), Error::Cancelled);
    Ok(())
}

#[test]
fn a_releaser_runs_if_waiters_leave_it_a_barrier() -> Test {
    let (rig, kernels) = hopper()?;
    let release = kernels.release_parked.plan(&rig.stream, Blocks::new(1).threads(32))?;
    let (go, ready) = rig.stream.signals(1)?;
    let parked = park(&rig, &kernels, 4 * rig.sms() - 1, &ready)?;
    release.launch(&go)?;
    Ok(parked.wait_for(LONG)?)
}

/// The hardware fact behind the refusal. Threads, registers and shared memory are plentiful here.
#[test]
fn no_block_starts_on_an_sm_whose_barriers_are_all_taken() -> Test {
    let (rig, kernels) = hopper()?;
    let small = kernels.sync_block.plan(&rig.stream, Blocks::new(1).threads(64).carve_out(100))?;
    let (_go, ready) = rig.stream.signals(1)?;
    let parked = park(&rig, &kernels, 4 * rig.sms(), &ready)?;
    let queued = small.launch()?;
    let has_run = queued.wait_for(Duration::from_millis(200)).is_ok();
    parked.cancel();
    assert!(!has_run);
    assert_fails!(parked.wait(), Error::Cancelled);
    Ok(queued.wait()?)
}
