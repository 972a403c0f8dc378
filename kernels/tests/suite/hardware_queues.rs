//! Admission counts the hardware queues that the process really has.

use gpu_sync::{Error, Hazard};
use gpu_sync_kernels::parking;
use gpu_sync_sim::Profile;

use crate::rig::{LONG, Rig, Test, in_own_process};
use crate::signals::one_thread;

/// Queues work behind one waiter after another, up to a refusal that counts `expected` queues.
/// A kernel must still be able to release them.
fn assert_queues_under_mps(expected: u32) -> Test {
    let rig = Rig::simulated(Profile::hopper().mps(true))?;
    let kernels = parking::load(rig.gpu)?;
    let (go, ready) = rig.stream.signals(1)?;
    let payloads = rig.gpu.mapped(1)?;
    let mut parked = Vec::new();
    let mut followers = Vec::new();
    rig.stream.synchronize()?;
    for _ in 0..expected {
        let stream = rig.gpu.stream()?;
        let mut buffer = stream.zeroed::<u32>(1)?;
        stream.synchronize()?;
        parked.push(kernels.park.plan(&stream, one_thread())?.launch(&ready, &payloads, 0)?);
        followers.push(stream.fill(&mut buffer, 1));
    }
    kernels.release.plan(&rig.stream, one_thread())?.launch(&go, &payloads, 1)?;
    parked.iter().try_for_each(|waiter| waiter.wait_for(LONG))?;
    assert_fails!(
        followers.pop().ok_or("nothing was queued")?,
        Error::WouldStall { hazard: Hazard::HardwareQueues { queues, .. }, .. } if queues == expected
    );
    followers.into_iter().try_for_each(|follower| Ok(follower?.wait()?))
}

#[test]
fn an_mps_client_has_two() -> Test {
    assert_queues_under_mps(2)
}

#[test]
fn an_mps_client_can_ask_for_more() -> Test {
    let test = "hardware_queues::an_mps_client_can_ask_for_more";
    in_own_process(test, &[("CUDA_DEVICE_MAX_CONNECTIONS", "4")], || assert_queues_under_mps(4))
}
