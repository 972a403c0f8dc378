//! Splits of a device's SMs.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use gpu_sync::{Blocks, Cluster, Cooperative, Error, Group, Priority};
use gpu_sync_sim::Profile;

use crate::graphs::graphs;
use crate::groups::{gather_in, groups, whole_sms};
use crate::rig::{LONG, Rig, SHORT, Test, assert_says};
use crate::signals::one_thread;

/// The device at hand if it has as many SMs as an H100, and else a simulated one that has.
fn large() -> Test<Rig> {
    let rig = Rig::new()?;
    if rig.sms() == 132 {
        Ok(rig)
    } else {
        Rig::simulated(Profile::hopper().gpcs([18, 18, 18, 18, 18, 16, 16, 10]))
    }
}

#[test]
fn the_granularity_is_what_a_partition_is_rounded_up_to() -> Test {
    let rig = large()?;
    let granularity = rig.gpu.partition_granularity()?;
    assert_eq!((granularity.sms(), granularity.sms_with_clusters()), (2, 8));
    assert_eq!(rig.gpu.partition([1])?.0[0].sms(), granularity.sms());
    Ok(())
}

#[test]
fn partitions_have_the_sizes_granted_and_share_no_sm() -> Test {
    let rig = large()?;
    let gather = groups::load(rig.gpu)?.gather;
    for (asked, granted) in
        [([20, 2], [20, 2, 110]), ([24, 40], [24, 40, 68]), ([19, 1], [20, 2, 110])]
    {
        let ([first, second], rest) = rig.gpu.partition(asked)?;
        let parts = [first, second, rest];
        assert_eq!(parts.each_ref().map(|part| part.sms()), granted);
        let everywhere = Cooperative::one_block_per_sm().threads(1);
        let [a, b, c] = parts.map(|part| {
            gather.plan(&part.stream_with_priority(Priority::HIGHEST).unwrap(), everywhere).unwrap()
        });
        let sms = gather_in(&Group::new(&rig.stream, &[&a, &b, &c])?, &[&a, &b, &c])?;
        assert!(sms.iter().map(|used| used.len() as u32).eq(granted));
        assert!(
            sms[0].is_disjoint(&sms[1])
                && sms[0].is_disjoint(&sms[2])
                && sms[1].is_disjoint(&sms[2])
        );
    }
    Ok(())
}

#[test]
fn partitions_let_many_small_blocks_and_whole_sm_blocks_wait_for_each_other() -> Test {
    let rig = large()?;
    let gather = groups::load(rig.gpu)?.gather;
    let ([few], many) = rig.gpu.partition([20])?;
    assert_eq!((few.sms(), many.sms()), (20, 112));
    let small = gather.plan(&few.stream()?, Blocks::new(80).threads(32))?;
    let large = gather.plan(&many.stream()?, Cooperative::one_block_per_sm().threads(32))?;
    for members in [[&small, &large], [&large, &small]] {
        let group = Group::new(members[0].stream(), &[members[0], members[1]])?;
        for _ in 0..rig.scaled(100, 1) {
            let sms = gather_in(&group, &members)?;
            assert!(sms[0].is_disjoint(&sms[1]));

            let (arrive, arrived) = rig.stream.signals(1)?;
            let launch = |member: &groups::gather| {
                member.launch(&arrive, &arrived, 192, &mut member.stream().zeroed(member.blocks())?)
            };
            [launch(members[0])?, launch(members[1])?].iter().try_for_each(|work| work.wait())?;
        }
    }
    Ok(())
}

#[test]
fn a_plan_is_checked_against_its_partition_and_its_clusters() -> Test {
    let rig = large()?;
    let gather = groups::load(rig.gpu)?.gather;
    for (sms, capacities) in [(24, [24, 24, 24, 24]), (20, [20, 20, 0, 0])] {
        let stream = rig.gpu.partition([sms])?.0[0].stream()?;
        assert_eq!(stream.sms(), sms);
        for (cluster, capacity) in [1, 2, 4, 8].into_iter().zip(capacities) {
            let plan = |size: Cooperative| {
                let config = size.threads(32).shared_memory(120 << 10);
                gather.plan(
                    &stream,
                    if cluster == 1 { config } else { config.cluster(Cluster::new(cluster)) },
                )
            };
            let refusal = plan(Cooperative::blocks(capacity + cluster));
            let shortfall = assert_fails!(refusal, Error::DoesNotFit(shortfall) => shortfall);
            assert_eq!(shortfall.capacity(), capacity);
            if capacity > 0 {
                let plan = plan(Cooperative::largest())?;
                let (arrive, arrived) = stream.signals(1)?;
                plan.launch(
                    &arrive,
                    &arrived,
                    capacity.into(),
                    &mut stream.zeroed(plan.blocks())?,
                )?
                .wait()?;
                assert_eq!(
                    gather_in(&Group::new(&rig.stream, &[&plan])?, &[&plan])?[0].len(),
                    capacity as usize
                );
            }
        }
    }
    Ok(())
}

#[test]
fn groups_that_each_fill_a_different_split_run_in_turn() -> Test {
    let rig = Rig::new()?;
    let gather = groups::load(rig.gpu)?.gather;
    let mut splits = Vec::new();
    for size in [2, rig.sms() / 4 * 2] {
        let ([part], rest) = rig.gpu.partition([size])?;
        let first = gather.plan(&part.stream()?, whole_sms(part.sms()))?;
        let second = gather.plan(&rest.stream()?, whole_sms(rest.sms()))?;
        splits.push((Group::new(&rig.gpu.stream()?, &[&first, &second])?, [first, second]));
    }
    // With no wait in between, so that the two splits' launches are queued together.
    let mut launches = Vec::new();
    for (group, members) in splits.iter().cycle().take(rig.scaled(200, 6)) {
        let stream = group.stream();
        let (arrive, arrived) = stream.signals(1)?;
        let mut sms = [stream.zeroed(members[0].blocks())?, stream.zeroed(members[1].blocks())?];
        let calls = members.iter().zip(&mut sms);
        group.launch(
            calls.map(|(member, sms)| member.call(&arrive, &arrived, rig.sms().into(), sms)),
        )?;
        launches.push((stream, sms));
    }
    for (stream, [first, second]) in launches {
        let sms =
            BTreeSet::from_iter([stream.download(&first)?, stream.download(&second)?].concat());
        assert_eq!(sms.len() as u32, rig.sms());
    }
    Ok(())
}

#[test]
fn a_waiter_is_held_while_one_of_another_split_may_have_its_sms() -> Test {
    let rig = Rig::new()?;
    let gather = groups::load(rig.gpu)?.gather;
    let plan_in_new_split = || -> Test<_> {
        let ([_], rest) = rig.gpu.partition([2])?;
        Ok(gather.plan(&rest.stream()?, whole_sms(rest.sms()).deadline(LONG))?)
    };
    let first = plan_in_new_split()?;
    let second = plan_in_new_split()?;
    let blocks = first.blocks();
    let (arrive_first, first_arrived) = rig.stream.host_signals(1)?;
    let (arrive_second, second_arrived) = rig.stream.host_signals(1)?;
    let mut sms = [rig.stream.zeroed(blocks)?, rig.stream.zeroed(blocks)?];

    // The first waits for the host too.
    let blocking = first.launch(&arrive_first, &first_arrived, blocks as u64 + 1, &mut sms[0])?;
    first_arrived.wait(0, blocks as u64, LONG)?;
    let held = second.launch(&arrive_second, &second_arrived, blocks as u64, &mut sms[1])?;
    assert!(held.wait_for(SHORT).is_err());
    assert_eq!(second_arrived.load(0)?, 0);
    arrive_first.notify(0, 1)?;
    blocking.wait()?;
    Ok(held.wait()?)
}

#[test]
fn a_dropped_split_lasts_until_its_work_has_ended() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let simulator = rig.simulator()?;
    let run_until = graphs::load(rig.gpu)?.run_until.plan(&rig.stream, one_thread())?;
    let kept = rig.gpu.partition([4])?;
    let flag = rig.gpu.host_word(0)?;
    let stream = rig.gpu.partition([2])?.1.stream()?;
    let mut word = stream.zeroed(1)?;
    stream.after(&run_until.launch(&flag, 1)?)?;
    let queued = stream.fill(&mut word, 1u32)?;
    drop(stream);
    assert_eq!(simulator.live_objects().green_contexts, 4);
    flag.store(1, SeqCst);
    queued.wait()?;
    assert_eq!(rig.stream.download(&word)?, [1]);
    drop((queued, word));
    rig.stream.synchronize()?;
    rig.gpu.reclaim()?;
    assert_eq!(simulator.live_objects().green_contexts, 2);
    assert_eq!(kept.0[0].stream()?.sms(), 4);
    Ok(())
}

#[test]
fn sizes_that_leave_nothing_are_refused() -> Test {
    let rig = Rig::new()?;
    assert_says(rig.gpu.partition([0]), "a partition of 0 SMs");
    assert_says(
        rig.gpu.partition([rig.sms() - 1]),
        "each rounded up to a multiple of 2, leave none",
    );
    assert_says(rig.gpu.partition([u32::MAX, u32::MAX]), "leave none");
    assert_eq!(rig.gpu.partition([])?.1.sms(), rig.sms());
    Ok(())
}

#[test]
fn partitions_and_groups_are_given_back() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let simulator = rig.simulator()?;
    let gather = groups::load(rig.gpu)?.gather;
    let before = simulator.live_objects();
    {
        let plan = gather.plan(&rig.gpu.partition([2])?.1.stream()?, whole_sms(2))?;
        gather_in(&Group::new(&rig.stream, &[&plan])?, &[&plan])?;
    }
    rig.gpu.reclaim()?;
    let after = simulator.live_objects();
    assert_eq!(
        (after.green_contexts, after.graphs, after.executable_graphs, after.streams),
        (0, 0, 0, before.streams)
    );
    Ok(())
}
