//! A job's grid, its buffers, and how it ends.

use std::mem;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering;

use gpu_sync::{
    Cluster, Cooperative, Error, Footprint, Group, Items, Priority, Resident, Side, WaitKind,
};
use gpu_sync_sim::Profile;

use crate::legacy::legacy;
use crate::preempt::{RunningJob, few_to_an_sm, preempt};
use crate::processes::ChildProcess;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says, block_on, is_own_process, line_of, until};
use crate::service::service;
use crate::signals::one_thread;

#[test]
fn each_item_of_a_grid_knows_its_place() -> Test {
    let rig = Rig::new()?;
    let count_items = preempt::load(rig.gpu)?.count_items;
    for (items, count) in
        [(Items::new(1), 1), (Items::grid([7, 5]), 35), (Items::grid([3, 50, 11]), 1650)]
    {
        let mut counts = rig.stream.zeroed(count)?;
        let job = count_items.plan(&rig.stream, items.threads([5, 7]))?.launch(0, &mut counts)?;
        until(|| Ok(job.is_done()?))?;
        assert_eq!(
            (job.items(), job.items_done(), job.live_blocks()),
            (count as u64, count as u64, 0)
        );
        assert_eq!(rig.stream.download(&counts)?, vec![1; count]);
    }
    Ok(())
}

#[test]
fn the_largest_grid_runs_until_it_is_cancelled_and_no_larger_one_is_planned() -> Test {
    let rig = Rig::new()?;
    let kernels = preempt::load(rig.gpu)?;
    let stream = &rig.stream;
    let plan = kernels.count_items.plan(stream, Items::grid([1 << 34, 8, 8]).threads(1))?;
    let job = plan.launch(20, &mut stream.zeroed(1 << 20)?)?;
    until(|| Ok(job.items_done() > 1000))?;
    job.cancel();
    assert_fails!(job.wait(), Error::Cancelled);

    let refusal = |items: Items| kernels.count_items.plan(stream, items.threads(1));
    assert_says(
        refusal(Items::new((1 << 40) + 1)),
        "it has 1099511627777×1×1 items, not 1 to 2^40",
    );
    assert_says(refusal(Items::grid([u64::MAX; 3])), "not 1 to 2^40");
    assert_says(refusal(Items::grid([4, 0])), "it has 4×0×1 items");
    assert!(
        kernels
            .count_items
            .plan(stream, Items::new(8).threads(1).cluster(Cluster::new(2)))
            .is_err()
    );
    assert_says(Group::new(stream, &[&plan]), "no `Predecessor`, `Item` or `Request`");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn items_are_counted_past_32_bits() -> Test {
    let rig = Rig::new()?;
    let plan = preempt::load(rig.gpu)?.sample.plan(&rig.stream, Items::new(5 << 30).threads(1))?;
    let mut sum = rig.stream.zeroed(1)?;
    plan.launch(&mut sum)?.wait()?;
    assert_eq!(rig.stream.download(&sum)?, [(0..5 << 10).map(|sample: u64| sample << 20).sum()]);
    Ok(())
}

#[test]
fn a_job_owns_its_buffers_until_it_has_been_waited_for() -> Test {
    let rig = Rig::new()?;
    let kernels = preempt::load(rig.gpu)?;
    let stream = &rig.stream;
    let mut running = RunningJob::start(&rig, &kernels)?;
    running.job.pause();
    running.job.wait_for_room(LONG)?;
    assert_says(stream.download(&running.visits), "the memory is in use by `hold`");
    assert_fails!(rig.gpu.stream()?.fill(&mut running.visits, 9), Error::InUse { .. });
    let count_items = kernels.count_items.plan(stream, Items::new(4).threads(1))?;
    assert_fails!(count_items.launch(0, &mut running.visits), Error::InUse { kernel: "hold", .. });
    running.finish()?;

    // A job that is leaked keeps its buffers for good.
    let mut counts = rig.gpu.pinned(4)?;
    mem::forget(count_items.launch(0, &mut counts)?);
    assert_fails!(counts.to_vec(), Error::InUse { .. });
    assert_fails!(counts.write_at(0, &[1]), Error::InUse { .. });
    Ok(())
}

#[test]
fn a_job_outlives_its_buffers_its_plan_and_its_module() -> Test {
    let rig = Rig::new()?;
    let RunningJob { job, .. } = {
        let running = RunningJob::start(&rig, &preempt::load(rig.gpu)?)?;
        running.job.pause();
        running.job.wait_for_room(LONG)?;
        running.open();
        running
    };
    rig.gpu.reclaim()?;
    let reused = rig.stream.zeroed::<u32>(job.items() as usize)?;
    job.wait()?;
    assert!(rig.stream.download(&reused)?.iter().all(|&word| word == 0));
    Ok(())
}

#[test]
fn a_dropped_job_fails_its_stream_and_its_output_until_acknowledged() -> Test {
    let rig = Rig::new()?;
    let kernels = preempt::load(rig.gpu)?;
    for is_paused in [false, true] {
        let RunningJob { job, mut visits, .. } = RunningJob::start(&rig, &kernels)?;
        if is_paused {
            job.pause();
            job.wait_for_room(LONG)?;
        }
        drop(job);
        assert_fails!(rig.gpu.stream()?.download(&visits), Error::Cancelled);
        assert_eq!(rig.stream.acknowledge()?, Some(Error::Cancelled));
        let plan =
            kernels.count_items.plan(&rig.stream, Items::new(visits.len() as u64).threads(1))?;
        plan.launch(0, &mut visits)?.wait()?;
        assert_eq!(rig.stream.download(&visits)?, vec![1; visits.len()]);
    }
    Ok(())
}

#[test]
fn one_items_failure_ends_every_launch_of_its_job() -> Test {
    let rig = Rig::new()?;
    let config = Items::new(6).threads(64).deadline(SHORT).footprint(Footprint::Blocks(3));
    let plan = preempt::load(rig.gpu)?.make_mistake.plan(&rig.stream, config)?;
    let mut words = rig.stream.zeroed(1)?;
    for mistake in 0..3 {
        let job = plan.launch(mistake, &mut words)?;
        job.resize(Footprint::All)?;
        let failure = job.wait_for(LONG).unwrap_err();
        match (mistake, &failure) {
            (0, Error::BadIndex(bad)) => assert_eq!(bad.index(), 1),
            (1, Error::Stalled(stall)) => assert_eq!(stall.kind(), WaitKind::Predicate),
            (2, Error::PartialBlock { site, present: 32, .. }) => {
                assert_eq!(site.line(), line_of(include_str!("preempt.cu"), "some threads miss"));
            }
            _ => panic!("mistake {mistake} gave: {failure}"),
        }
        assert_eq!(job.items_done(), 0);
        assert_eq!(rig.stream.download(&words), Err(failure.clone()));
        assert_eq!(rig.stream.acknowledge()?, Some(failure));
    }
    Ok(())
}

#[test]
fn a_job_fails_with_the_work_that_it_follows() -> Test {
    let rig = Rig::new()?;
    let plan = preempt::load(rig.gpu)?.count_items.plan(&rig.stream, Items::new(4).threads(1))?;
    let mut counts = rig.stream.zeroed(3)?;
    let first = plan.launch(0, &mut counts)?.wait();
    assert_fails!(&first, Error::BadIndex(_));
    assert_eq!(plan.launch(2, &mut rig.stream.zeroed(1)?)?.wait(), first);
    Ok(())
}

#[test]
fn a_job_behind_failed_work_starts_no_item() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let plan = preempt::load(rig.gpu)?.count_items.plan(&rig.stream, Items::new(4).threads(1))?;
    let mut counts = rig.stream.zeroed(4)?;
    assert_fails!(plan.launch(0, &mut rig.stream.zeroed(0)?)?.wait(), Error::BadIndex(_));
    let job = plan.launch(0, &mut counts)?;
    // Waiting for the job would cancel it, so let it leave the device by itself.
    until(|| Ok(rig.gpu.live_waiters().is_empty()))?;
    assert_fails!(job.wait(), Error::BadIndex(_));
    rig.stream.acknowledge()?;
    assert_eq!(rig.stream.download(&counts)?, [0; 4]);
    Ok(())
}

#[test]
fn a_jobs_channel_stays_open_across_a_pause_and_closes_after_it() -> Test {
    let rig = Rig::new()?;
    let config = few_to_an_sm(&rig, 50).deadline(LONG).footprint(Footprint::Blocks(2));
    let plan = preempt::load(rig.gpu)?.report_each.plan(&rig.stream, config)?;
    let (sender, receiver) = rig.stream.channel_to_host(64)?;
    let job = plan.launch(&sender)?;
    drop(sender);
    job.pause();
    job.wait_for_room(LONG)?;
    job.wait()?;
    let mut ranks = (0..50).map(|_| receiver.receive(LONG)).collect::<Result<Vec<_>, _>>()?;
    ranks.sort_unstable();
    assert!(ranks.into_iter().eq(0..50));
    assert_fails!(receiver.receive(LONG), Error::Closed);
    Ok(())
}

#[test]
fn the_process_ends_at_the_end_of_main_or_at_ctrl_c_with_resident_grids_live() -> Test {
    const NAME: &str =
        "jobs::the_process_ends_at_the_end_of_main_or_at_ctrl_c_with_resident_grids_live";
    if is_own_process() {
        // A shell's background jobs, and their children, start with it ignored.
        // SAFETY: `SIG_DFL` installs no handler.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        let rig = Rig::new()?;
        let kernels = preempt::load(rig.gpu)?;
        let services = service::load(rig.gpu)?;
        let forever =
            Resident::one_block().threads(32).idle_time(LONG * 100).longest_residency(LONG * 100);
        let service =
            services.tally.plan(&rig.stream, forever)?.launch(&mut rig.stream.zeroed(1)?)?;
        service.request(&[1; 4], LONG)?;
        let plan = kernels.sample.plan(&rig.stream, Items::new(1 << 40).threads(1))?;
        let job = plan.launch(&mut rig.stream.zeroed(1)?)?;
        until(|| Ok(job.items_done() > 0))?;
        ChildProcess::say_ready();
        mem::forget((service, job));
        return Ok(std::io::stdin().read_line(&mut String::new()).map(drop)?);
    }
    ChildProcess::start(NAME, "")?.finish()?;
    let interrupted = ChildProcess::start(NAME, "")?;
    interrupted.signal(libc::SIGINT);
    assert_eq!(interrupted.wait()?.signal(), Some(libc::SIGINT));
    Ok(())
}

#[test]
fn a_cancel_is_heard_after_most_blocks_have_left() -> Test {
    let rig = Rig::new()?;
    let running = RunningJob::start(&rig, &preempt::load(rig.gpu)?)?;
    until(|| Ok(running.job.live_blocks() > 2))?;
    running.job.resize(Footprint::Blocks(2)).and(running.job.wait_for_room(LONG))?;
    running.job.cancel();
    assert_fails!(running.job.wait_for(LONG / 4), Error::Cancelled);
    assert_eq!(running.job.live_blocks(), 0);
    Ok(())
}

#[test]
fn whoever_drains_a_cancelled_jobs_channel_learns_of_that() -> Test {
    let rig = Rig::new()?;
    let config = few_to_an_sm(&rig, 1000).deadline(LONG).footprint(Footprint::Blocks(2));
    let plan = preempt::load(rig.gpu)?.report_each.plan(&rig.stream, config)?;
    let (sender, receiver) = rig.stream.channel_to_host(4)?;
    let job = plan.launch(&{ sender })?;
    job.cancel();
    let mut messages = std::iter::repeat_with(|| receiver.receive(LONG));
    assert_eq!(messages.find_map(Result::err), Some(Error::Cancelled));
    Ok(())
}

#[test]
fn a_wait_for_a_job_ends_at_the_deadline_of_a_foreign_waiter_ahead() -> Test {
    let rig = Rig::new()?;
    let kernels = legacy::load(rig.gpu)?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let plan = preempt::load(rig.gpu)?.count_items.plan(stream, Items::new(1).threads(1))?;
    let words = other.zeroed::<i32>(2)?;
    let mut counts = stream.zeroed(1)?;
    let release = kernels.release.all()[0].plan(&other, one_thread())?;
    kernels
        .spin
        .plan(stream, one_thread().deadline(SHORT))?
        .launch(&words, &mut stream.zeroed(1)?)?;
    let job = plan.launch(0, &mut counts)?;
    assert_says(job.wait_for(LONG), "`spin` had not left the device");
    release.launch(&words, 1)?;
    until(|| Ok(job.is_done()?))
}

#[test]
fn a_job_can_be_drained_until_its_channel_closes_and_then_awaited() -> Test {
    let rig = Rig::new()?;
    let config = few_to_an_sm(&rig, 100).deadline(LONG).footprint(Footprint::Blocks(2));
    let plan = preempt::load(rig.gpu)?.report_each.plan(&rig.stream, config)?;
    let (sender, receiver) = rig.stream.channel_to_host(4)?;
    let job = plan.launch(&sender)?;
    drop(sender);
    assert_eq!(std::iter::from_fn(|| receiver.receive(LONG).ok()).count(), 100);
    assert_fails!(receiver.receive(LONG), Error::Closed);
    Ok(block_on(job.into_future())?)
}

#[test]
fn a_job_behind_failed_work_sends_nothing() -> Test {
    let rig = Rig::new()?;
    let kernels = preempt::load(rig.gpu)?;
    let stream = &rig.stream;
    let plan = kernels.report_each.plan(stream, Items::new(1 << 40).threads(1).deadline(LONG))?;
    let (sender, receiver) = stream.channel_to_host(4)?;
    kernels
        .rendezvous
        .plan(stream, Cooperative::blocks(1).threads(1))?
        .launch(&mut stream.zeroed(0)?)?;
    assert_fails!(plan.launch(&sender)?.wait(), Error::BadIndex(_));
    assert_fails!(receiver.receive(SHORT), Error::BadIndex(_));
    Ok(())
}

#[test]
fn a_failure_that_its_stream_has_acknowledged_does_not_reach_a_service() -> Test {
    let rig = Rig::new()?;
    let kernels = service::load(rig.gpu)?;
    let other = rig.gpu.stream()?;
    let mut x = other.upload(&[1.0])?;
    other.after_signal(&other.host_signals(1)?.1, 0, 1, SHORT)?;
    other.fill(&mut x, 2.0)?;
    assert_fails!(rig.stream.download(&x), Error::Expired { .. });
    rig.stream.acknowledge()?;
    let plan = kernels.dot.plan(&rig.stream, Resident::one_block().threads(32))?;
    assert_eq!(plan.launch(&x)?.request(&3.0, LONG)?, 6.0);
    Ok(())
}

#[test]
fn a_cancelled_job_has_left_once_its_failure_is_acknowledged() -> Test {
    let rig = Rig::new()?;
    let kernels = preempt::load(rig.gpu)?;
    let running = RunningJob::start(&rig, &kernels)?;
    assert_eq!(rig.gpu.live_waiters()[0].name(), "hold");
    // Its streams were made beforehand, at any priority.
    let urgent = rig.gpu.stream_with_priority(Priority::HIGHEST)?;
    let second = kernels
        .count_items
        .plan(&urgent, Items::new(4).threads(1))?
        .launch(0, &mut urgent.zeroed(4)?)?;
    running.job.cancel();
    rig.stream.acknowledge()?;
    assert_eq!(running.job.live_blocks(), 0);
    second.wait()?;
    Ok(service::load(rig.gpu).map(drop)?)
}

#[test]
fn a_job_that_waits_and_shares_a_word_grows_beside_its_own_blocks() -> Test {
    let rig = Rig::new()?;
    let plan = preempt::load(rig.gpu)?
        .await_word
        .plan(&rig.stream, few_to_an_sm(&rig, 1000).deadline(LONG))?;
    let word = rig.gpu.counter(0)?;
    let job = plan.launch(&word)?;
    job.resize(Footprint::Blocks(2))?;
    job.resize(Footprint::All)?;
    word.add(1, std::sync::atomic::Ordering::SeqCst);
    Ok(job.wait()?)
}

#[test]
fn work_that_loops_on_the_output_of_failed_work_is_ended() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let flag = rig.gpu.host_word(0)?;
    let job = preempt::load(rig.gpu)?.hold.plan(stream, Items::new(1).threads(32))?;
    let service =
        service::load(rig.gpu)?.make_mistake.plan(stream, Resident::one_block().threads(32))?;
    let (_notifier, never) = other.host_signals(1)?;
    for is_job in [true, false] {
        let mut words = other.zeroed(1)?;
        other.after_signal(&never, 0, 1, SHORT)?;
        other.fill(&mut words, 0)?;
        let outcome = match is_job {
            true => job.launch(&flag, 0, 0, &mut words)?.wait_for(LONG / 4),
            false => service.launch(&mut words)?.request(&4, LONG / 4).map(drop),
        };
        assert_fails!(outcome, Error::Expired { side: Side::Stream, .. });
        stream.acknowledge()?;
        other.acknowledge()?;
    }
    Ok(())
}

#[test]
fn a_shared_job_can_be_awaited_and_that_future_dropped() -> Test {
    let rig = Rig::new()?;
    let flag = rig.gpu.host_word(0)?;
    let mut visits = rig.stream.zeroed(3)?;
    let plan = preempt::load(rig.gpu)?.hold.plan(&rig.stream, Items::new(3).threads(32))?;
    let job = plan.launch(&flag, 0, 0, &mut visits)?;
    drop((&job).into_future());
    assert!(!job.is_done()?);
    flag.store(1, Ordering::Relaxed);
    block_on((&job).into_future())?;
    assert_eq!(rig.stream.download(&visits)?, [1; 3]);
    Ok(())
}
