//! Work of a higher priority makes a job yield, with no call to `interrupt`.

use gpu_sync::{Footprint, Group, Priority, Resident, Stream};

use crate::all_or_nothing::BlockedStream;
use crate::groups::whole_sms;
use crate::preempt::{RunningJob, preempt};
use crate::rig::{LONG, Rig, SHORT, Test};
use crate::service::service;
use crate::stalls::HostWaiter;

/// A job that fills the device until it is finished, and a stream of the highest priority.
fn start(rig: &Rig, kernels: &preempt::Kernels) -> Test<(RunningJob, Stream)> {
    let urgent = rig.gpu.stream_with_priority(Priority::HIGHEST)?;
    let running = RunningJob::start(rig, kernels)?;
    running.until_live(3 * rig.sms())?;
    Ok((running, urgent))
}

#[test]
fn a_launch_a_group_and_a_graph_take_any_number_of_sms_and_give_them_back() -> Test {
    let rig = Rig::new()?;
    let kernels = preempt::load(rig.gpu)?;
    let (running, urgent) = start(&rig, &kernels)?;
    let normal = rig.gpu.stream()?;
    let mut met = urgent.zeroed(1)?;
    for sms in [1, rig.sms() / 2, rig.sms()] {
        let plan = kernels.rendezvous.plan(&urgent, whole_sms(sms))?;
        let raised =
            kernels.rendezvous.plan(&normal, whole_sms(sms).priority(Priority::HIGHEST))?;
        let mut graph = urgent.graph()?;
        graph.launch(plan.call(&mut met))?;
        let graph = graph.finish()?;
        let group = Group::new(&urgent, &[&plan])?;
        for kind in 0..4 {
            let work = match kind {
                0 => plan.launch(&mut met),
                1 => raised.launch(&mut met),
                2 => group.launch([plan.call(&mut met)]),
                _ => graph.replay(),
            };
            work?.wait_for(LONG)?;
            running.until_live(3 * rig.sms())?;
        }
    }
    running.finish()
}

#[test]
fn a_service_is_answered_beside_a_job_that_fills_the_device() -> Test {
    let rig = Rig::new()?;
    let reverse = service::load(rig.gpu)?.reverse;
    let (running, urgent) = start(&rig, &preempt::load(rig.gpu)?)?;
    let shared_memory = rig.gpu.limits().shared_memory_per_sm() / 2;
    let config = Resident::one_block().threads(32).shared_memory(shared_memory);
    let service = reverse.plan(&urgent, config)?.launch()?;
    for _ in 0..3 {
        service.request(&[0; 1001], LONG)?;
        running.until_live(3 * rig.sms())?;
    }
    running.finish()
}

#[test]
fn a_job_keeps_its_blocks_for_work_that_fits_is_no_more_urgent_or_stands_behind_a_waiter() -> Test {
    let rig = Rig::new()?;
    let kernels = preempt::load(rig.gpu)?;
    let mut small = HostWaiter::new(&rig.gpu.stream_with_priority(Priority::HIGHEST)?, LONG)?;
    let (running, urgent) = start(&rig, &kernels)?;
    let normal = rig.gpu.stream()?;
    let [mut first, mut second] = [urgent.zeroed(1)?, normal.zeroed(1)?];
    let blocked = BlockedStream::new(&urgent)?;
    let behind = kernels.rendezvous.plan(&urgent, whole_sms(rig.sms()))?.launch(&mut first)?;
    std::thread::sleep(5 * SHORT);
    assert_eq!(running.job.live_blocks(), 3 * rig.sms());
    drop(blocked);
    behind.wait_for(LONG)?;
    running.until_live(3 * rig.sms())?;

    running.job.resize(Footprint::Sms(1))?;
    running.until_live(3)?;
    let fitting = small.launch()?;
    small.until_started()?;
    assert_eq!(running.job.live_blocks(), 3);
    small.open().and(fitting.wait())?;
    running.finish()?;
    std::thread::sleep(5 * SHORT); // The urgent work's claim outlasts it by a millisecond.

    // A new job, since one that has grown may have left an SM empty.
    let (running, _) = start(&rig, &kernels)?;
    let equal = kernels.rendezvous.plan(&normal, whole_sms(1))?.launch(&mut second)?;
    assert!(equal.wait_for(5 * SHORT).is_err());
    running.finish().and(Ok(equal.wait()?))
}
