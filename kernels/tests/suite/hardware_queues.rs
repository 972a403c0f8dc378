//! Admission counts the hardware queues that the process really has.

use gpu_sync_kernels::parking;
use gpu_sync_sim::Profile;

use crate::rig::{LONG, Rig, Test, in_own_process, is_held};
use crate::signals::one_thread;

/// Queues work behind three waiters, and expects it to be held back from `first_held` on. A kernel
/// must still be able to release them.
fn assert_queues_under_mps(first_held: usize) -> Test {
    let rig = Rig::simulated(Profile::hopper().mps(true))?;
    let kernels = parking::load(rig.gpu)?;
    let (go, ready) = rig.stream.signals(1)?;
    let payloads = rig.gpu.mapped(1)?;
    let mut parked = Vec::new();
    let mut followers = Vec::new();
    rig.stream.synchronize()?;
    for _ in 0..3 {
        let stream = rig.gpu.stream()?;
        let mut buffer = stream.zeroed::<u32>(1)?;
        stream.synchronize()?;
        parked.push(kernels.park.plan(&stream, one_thread())?.launch(&ready, &payloads, 0)?);
        followers.push(stream.fill(&mut buffer, 1)?);
    }
    assert_eq!(followers.iter().position(is_held), Some(first_held));
    kernels.release.plan(&rig.stream, one_thread())?.launch(&go, &payloads, 1)?;
    parked.iter().try_for_each(|waiter| waiter.wait_for(LONG))?;
    Ok(followers.iter().try_for_each(|follower| follower.wait_for(LONG))?)
}

#[test]
fn an_mps_client_has_two() -> Test {
    assert_queues_under_mps(1)
}

#[test]
fn an_mps_client_can_ask_for_more() -> Test {
    let test = "hardware_queues::an_mps_client_can_ask_for_more";
    in_own_process(test, &[("CUDA_DEVICE_MAX_CONNECTIONS", "4")], || assert_queues_under_mps(2))
}
