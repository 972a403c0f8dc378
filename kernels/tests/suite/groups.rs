//! Kernels that are planned and launched together.

use std::collections::BTreeSet;
use std::thread;

use gpu_sync::{
    Blocks, Config, Cooperative, Deadline, Error, Group, Hazard, Mapped, Plan, Progress, Stream,
    SyncDomain,
};
use gpu_sync_sim::Profile;

use crate::rig::{LONG, Rig, SHORT, Test, assert_says, line_of, until};
use crate::signals::one_thread;

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    pub(crate) unsafe mod groups {
        fn gather(arrive: Notifier, arrived: Listener, everyone: u64, sms: &mut [u32]);
        fn exchange(group: Group, first: u32, rounds: u32, seed: u32, cells: &mut [u32], right_rounds: &mut [u32]);
        fn count_threads(grid: Grid, rounds: u32, total: &mut [u32]);
        fn occupy_sms(flags: Mapped<u32>);
    }
}

pub(crate) fn whole_sms(sms: u32) -> Config<Cooperative> {
    Cooperative::one_block_on_each_of(sms).threads(256)
}

/// Has every block of every member wait for all the others, and gives the SMs of each member.
pub(crate) fn gather_in(group: &Group, members: &[&groups::gather]) -> Test<Vec<BTreeSet<u32>>> {
    let stream = group.stream();
    let everyone = members.iter().map(|member| member.blocks() as u64).sum();
    let (arrive, arrived) = stream.signals(1)?;
    let mut sms = members
        .iter()
        .map(|member| stream.zeroed(member.blocks()))
        .collect::<Result<Vec<_>, _>>()?;
    group.launch(
        members
            .iter()
            .zip(&mut sms)
            .map(|(member, sms)| member.call(&arrive, &arrived, everyone, sms)),
    )?;
    sms.iter().map(|sms| Ok(BTreeSet::from_iter(stream.download(sms)?))).collect()
}

/// Occupies so many whole SMs until the result is filled.
pub(crate) fn occupy_sms(rig: &Rig, kernels: &groups::Kernels, sms: u32) -> Test<Mapped<u32>> {
    let flags = rig.gpu.mapped(1 + sms as usize)?;
    let all = rig.gpu.limits().shared_memory_per_block();
    kernels
        .occupy_sms
        .plan(&rig.gpu.stream()?, Blocks::new(sms).threads(32).shared_memory(all))?
        .launch(&flags)?;
    until(|| Ok(!flags.to_vec()?[1..].contains(&0)))?;
    Ok(flags)
}

#[test]
fn two_grids_that_fill_the_device_run_together_again_and_again() -> Test {
    let rig = Rig::new()?;
    let gather = groups::load(rig.gpu)?.gather;
    let few = rig.sms() * 20 / 132 + 1;
    let [small, large] =
        [few, rig.sms() - few].map(|sms| gather.plan(&rig.stream, whole_sms(sms)).unwrap());
    for members in [[&small, &large], [&large, &small]] {
        let group = Group::new(&rig.stream, &[members[0], members[1]])?;
        for _ in 0..rig.scaled(200, 3) {
            let sms = gather_in(&group, &members)?;
            assert_eq!(sms[0].union(&sms[1]).count(), rig.sms() as usize);
        }
    }
    Ok(())
}

#[test]
fn small_blocks_beside_large_ones_run_in_any_placement_or_are_refused() -> Test {
    let rig = Rig::new()?;
    let gather = groups::load(rig.gpu)?.gather;
    let stream = &rig.stream;
    let spare = rig.sms() * 20 / 132 + 1;
    let all = rig.gpu.limits().shared_memory_per_block() - 256;
    let large =
        gather.plan(stream, Blocks::new(rig.sms() - spare).threads(256).shared_memory(all))?;
    let [fitting, crowding] = [spare, 4 * spare]
        .map(|blocks| gather.plan(stream, Blocks::new(blocks).threads(32)).unwrap());
    for members in [[&fitting, &large], [&large, &fitting]] {
        let group = Group::new(stream, &[members[0], members[1]])?;
        (0..rig.scaled(100, 3)).try_for_each(|_| gather_in(&group, &members).map(drop))?;
    }
    let needs = u64::from(rig.sms() - spare);
    let fits = u64::from(rig.sms() - 4 * spare);
    let (arrive, arrived) = stream.host_signals(1)?;
    for [first, second] in [[&crowding, &large], [&large, &crowding]] {
        let is_expected = |hazard| matches!(hazard, Hazard::Room { needed, room, .. } if (needed, room) == (needs, fits));
        assert!(is_expected(
            assert_fails!(Group::new(stream, &[first, second]), Error::WouldStall { hazard, .. } => hazard)
        ));
        // The same, launched one by one.
        let on_own_stream = Blocks::new(second.grid())
            .threads(second.threads())
            .shared_memory(second.shared_memory());
        let second = gather.plan(&rig.gpu.stream()?, on_own_stream)?;
        let waiting =
            first.launch(&arrive, &arrived, u64::MAX, &mut stream.zeroed(first.blocks())?)?;
        let refusal =
            second.launch(&arrive, &arrived, 0, &mut second.stream().zeroed(second.blocks())?);
        assert!(is_expected(assert_fails!(refusal, Error::WouldStall { hazard, .. } => hazard)));
        waiting.cancel();
        stream.acknowledge()?;
    }
    Ok(())
}

#[test]
fn blocks_of_different_kernels_share_sms_unless_their_carve_outs_differ() -> Test {
    let rig = Rig::new()?;
    let gather = groups::load(rig.gpu)?.gather;
    let stream = &rig.stream;
    let everywhere = Blocks::new(rig.sms());
    let quarter = rig.gpu.limits().shared_memory_per_sm() / 4;
    let large = gather.plan(stream, everywhere.threads(128).shared_memory(quarter - 2048))?;
    let small = gather.plan(stream, everywhere.threads(32))?;
    let group = Group::new(stream, &[&small, &large])?;
    (0..rig.scaled(100, 3)).try_for_each(|_| gather_in(&group, &[&small, &large]).map(drop))?;
    let no_carve_out = gather.plan(stream, everywhere.threads(32).carve_out(0))?;
    assert_says(
        Group::new(stream, &[&no_carve_out, &large]),
        "only 0 are sure to fit beside `gather`",
    );
    Ok(())
}

#[test]
fn a_group_of_the_most_members_is_planned_and_runs_beside_a_waiter() -> Test {
    let rig = Rig::new()?;
    let gather = groups::load(rig.gpu)?.gather;
    let other = rig.gpu.stream()?;
    let member = gather.plan(&rig.stream, one_thread())?;
    let groups = [Group::new(&rig.stream, &[&*member; 64])?, Group::new(&other, &[&*member; 64])?];
    assert_says(Group::new(&rig.stream, &[&*member; 65]), "it has 65 members, not 1 to 64");

    let (notifier, listener) = other.host_signals(1)?;
    let third = rig.gpu.stream()?;
    let waiting = gather.plan(&third, one_thread())?.launch(
        &notifier,
        &listener,
        2,
        &mut third.zeroed(1)?,
    )?;
    assert_eq!(gather_in(&Group::new(&rig.stream, &[&*member; 64])?, &[&member; 64])?.len(), 64);

    // With that waiter, two such groups are more than may wait at once.
    let mut sms = other.zeroed(1)?;
    let (arrive, arrived) = other.host_signals(1)?;
    let sms = sms.share();
    let launch =
        |group: &Group| group.launch((0..64).map(|_| member.call(&arrive, &arrived, 65, sms)));
    let first = launch(&groups[0])?;
    let (notifier_of_second, listener_of_second) = other.signals(1)?;
    let mut more_sms = other.zeroed(1)?;
    let more_sms = more_sms.share();
    let call = |_| member.call(&notifier_of_second, &listener_of_second, 64, more_sms);
    let second = groups[1].launch((0..64).map(call))?;
    assert!(crate::rig::is_held(&second));
    arrive.notify(0, 1).and(notifier.notify(0, 1))?;
    Ok(first.wait().and(waiting.wait()).and(second.wait())?)
}

fn assert_exchange(group: &Group, plans: &[groups::exchange; 2], rounds: u32, seed: u32) -> Test {
    let stream = group.stream();
    let first = plans[0].blocks();
    let blocks = first + plans[1].blocks();
    let mut cells = stream.zeroed(blocks)?;
    let mut right_rounds = stream.zeroed(blocks)?;
    let cells = cells.share();
    let right = right_rounds.share();
    group.launch([
        plans[0].call(0, rounds, seed, cells, right),
        plans[1].call(first as u32, rounds, seed, cells, right),
    ])?;
    assert_eq!(stream.download(&right_rounds)?, vec![rounds; blocks]);
    Ok(())
}

#[test]
fn a_groups_barrier_is_right_across_the_wrap_of_its_counter() -> Test {
    let rig = Rig::new()?;
    let exchange = groups::load(rig.gpu)?.exchange;
    for origin in [(1 << 31) - 17, (1 << 32) - 17] {
        let plan = |blocks| {
            exchange.plan(&rig.stream, Blocks::new(blocks).threads(32).counter_origin(origin))
        };
        let plans = [plan(3)?, plan(4)?];
        let group = Group::new(&rig.stream, &[&plans[0], &plans[1]])?;
        (0..2).try_for_each(|seed| assert_exchange(&group, &plans, 7, seed))?;
    }
    Ok(())
}

#[test]
fn a_barrier_spans_a_group_even_when_threads_share_it() -> Test {
    let rig = Rig::new()?;
    let exchange = groups::load(rig.gpu)?.exchange;
    let stream = &rig.stream;
    let rounds = rig.scaled(500, 4);
    let plans = [
        exchange.plan(stream, whole_sms(rig.sms() - 3))?,
        exchange.plan(stream, Blocks::new(3).threads(45))?,
    ];
    let group = Group::new(stream, &[&plans[0], &plans[1]])?;
    let work = |first: u32| {
        (first..first + 4).try_for_each(|seed| assert_exchange(&group, &plans, rounds, seed))
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| work(1 << 20));
        work(0).and(other.join().unwrap())
    })
}

#[test]
fn a_plan_in_two_groups_in_a_graph_and_on_its_own_has_a_barrier_in_each() -> Test {
    let rig = Rig::new()?;
    let count_threads = groups::load(rig.gpu)?
        .count_threads
        .plan(&rig.stream, Cooperative::blocks(2).threads(32))?;
    let streams = [rig.gpu.stream()?, rig.gpu.stream()?];
    let rounds = rig.scaled(3000, 20);
    let groups = streams
        .each_ref()
        .map(|stream| Group::new(stream, &[&count_threads, &count_threads]).unwrap());
    let mut totals = [(); 6].map(|()| rig.stream.zeroed(1).unwrap());
    let mut graph = rig.gpu.stream()?.graph()?;
    graph.launch(count_threads.call(rounds, &mut totals[5]))?;
    let graph = graph.finish()?;
    for _ in 0..3 {
        let [a, b, c, d, e, _] = &mut totals;
        graph.replay()?;
        groups[0].launch([count_threads.call(rounds, a), count_threads.call(rounds, b)])?;
        groups[1].launch([count_threads.call(rounds, c), count_threads.call(rounds, d)])?;
        count_threads.launch(rounds, e)?;
    }
    for total in &totals {
        assert_eq!(rig.stream.download(total)?, [3 * 64 * rounds]);
    }
    Ok(())
}

#[test]
fn a_graph_keeps_the_barrier_state_of_its_group() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let exchange = groups::load(rig.gpu)?.exchange.plan(stream, one_thread())?;
    let mut cells = stream.zeroed(2)?;
    let mut right_rounds = stream.zeroed(2)?;
    let cells = cells.share();
    let right = right_rounds.share();
    let mut graph = stream.graph()?;
    graph.group([0, 1].map(|first| exchange.call(first, 5, 0, cells, right)))?;
    let graph = graph.finish()?;
    // Whatever the graph has not kept is freed here.
    stream.synchronize()?;
    rig.gpu.reclaim()?;
    graph.replay()?;
    assert_eq!(stream.download(&right_rounds)?, [5; 2]);
    Ok(())
}

#[test]
fn one_members_stall_releases_the_rest_and_the_group_works_again() -> Test {
    let rig = Rig::new()?;
    let exchange = groups::load(rig.gpu)?.exchange;
    let stream = &rig.stream;
    let config = Blocks::new(2).threads(32);
    let plans =
        [exchange.plan(stream, config.deadline(10 * SHORT))?, exchange.plan(stream, config)?];
    let gather =
        groups::load(rig.gpu)?.gather.plan(stream, config.deadline(Deadline::CancelOnly))?;
    let group = Group::new(stream, &[&plans[0], &plans[1], &gather])?;
    let mut words = stream.zeroed(8)?;
    let mut sms = stream.zeroed(2)?;
    let cells = words.share().slice(..4)?;
    let right = sms.share();
    let (arrive, arrived) = stream.signals(1)?;
    let mut right_rounds = stream.zeroed(4)?;
    let mut launch = |first_rounds, everyone| {
        let rounds = right_rounds.share();
        let calls = [
            plans[0].call(0, first_rounds, 0, cells, rounds),
            plans[1].call(2, 1, 0, cells, rounds),
        ];
        group
            .launch(calls.into_iter().chain([gather.call(&arrive, &arrived, everyone, right)]))?
            .wait_for(LONG)
    };
    let line = line_of(include_str!("groups.cu"), "The first barrier");
    let message =
        format!("at the group barrier in groups.cu:{line}, round 3: 2 of 4 blocks arrived");
    assert_says(launch(2, u64::MAX), &message);
    stream.acknowledge()?;
    launch(1, 4)?;
    assert_eq!(stream.download(&right_rounds)?, [1; 4]);
    Ok(())
}

#[test]
fn a_stall_names_the_member_that_never_started() -> Test {
    let rig = Rig::new()?;
    let kernels = groups::load(rig.gpu)?;
    let stream = &rig.stream;
    let ([small], large) = rig.gpu.partition([2])?;
    let first = kernels.gather.plan(&small.stream()?, whole_sms(1).deadline(SHORT))?;
    let second = kernels.gather.plan(&large.stream()?, whole_sms(large.sms()))?;
    let group = Group::new(stream, &[&first, &second])?;
    let flags = rig.gpu.mapped(2)?;
    let occupier = kernels.occupy_sms.plan(&large.stream()?, whole_sms(1))?;
    occupier.launch(&flags)?;
    until(|| Ok(flags.load(1)? == 1))?;

    let failure = gather_in(&group, &[&first, &second]).unwrap_err().to_string();
    assert!(failure.ends_with("but saw 1; member 1, `gather`, never started"), "{failure}");
    let stall = assert_fails!(stream.status(), Error::Stalled(stall) => stall);
    let late = stall
        .late_members()
        .iter()
        .map(|member| (member.index(), member.started(), member.blocks()));
    assert!(late.eq([(1, 0, large.sms().into())]));
    flags.fill(1);
    stream.acknowledge()?;
    gather_in(&group, &[&first, &second]).map(drop)
}

#[test]
fn a_whole_device_grid_cannot_release_a_waiter_that_holds_some_sms() -> Test {
    let rig = Rig::new()?;
    let kernels = groups::load(rig.gpu)?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let held = rig.scaled(8, 2);
    let sms = rig.sms();
    let few = kernels.gather.plan(stream, whole_sms(held))?;
    let all = kernels.gather.plan(&other, whole_sms(sms))?;
    let (arrive, arrived) = stream.host_signals(1)?;
    let mut places = other.zeroed(sms as usize)?;
    let waiting = few.launch(&arrive, &arrived, 1000, &mut stream.zeroed(held as usize)?)?;
    let message = format!(
        "needs {sms} resident blocks, but only {} are sure to fit beside `gather`",
        sms - held
    );
    assert_says(all.launch(&arrive, &arrived, 0, &mut places), &message);
    arrive.notify(0, 1000)?;
    waiting.wait()?;

    let flags = occupy_sms(&rig, &kernels, held)?;
    let unplaced = all.launch(&arrive, &arrived, 0, &mut places)?;
    assert_fails!(
        unplaced.wait_for(5 * SHORT),
        Error::TimedOut { progress: Progress::NeverStarted, .. }
    );
    flags.fill(1);
    Ok(unplaced.wait()?)
}

#[test]
fn a_malformed_group_or_launch_is_refused() -> Test {
    let rig = Rig::new()?;
    let foreign = Rig::simulated(Profile::turing())?;
    let kernels = groups::load(rig.gpu)?;
    let stream = &rig.stream;
    let [count_threads, twin] =
        [(); 2].map(|()| kernels.count_threads.plan(stream, whole_sms(1)).unwrap());
    let of = |stream: &Stream, plan: &Plan| Group::new(stream, &[plan]);
    assert_says(Group::new(stream, &[]), "it has 0 members");
    assert_says(
        of(stream, &*kernels.occupy_sms.plan(stream, one_thread())?),
        "a member of a group takes",
    );
    assert_says(
        of(stream, &*kernels.exchange.plan(stream, one_thread().sync_domain(SyncDomain::Remote))?),
        "across sync domains",
    );
    assert_fails!(of(&foreign.stream, &count_threads), Error::WrongDevice { .. });
    assert_fails!(
        kernels.exchange.plan(stream, Blocks::new(1 << 20).threads(1)),
        Error::DoesNotFit(_)
    );

    let group = of(stream, &count_threads)?;
    let mut total = stream.zeroed(1)?;
    let mut event = rig.gpu.launch_event()?;
    assert_says(group.launch([]), "the number of calls is 0, not 1");
    assert_says(group.launch([twin.call(1, &mut total)]), "call 0 must be of the original plan");
    assert_says(
        group.launch([count_threads.call(1, &mut total).launch_completion_event(&mut event)]),
        "has a launch event",
    );
    assert_fails!(
        group.launch([count_threads.call(1, &mut foreign.stream.zeroed(1)?)]),
        Error::WrongDevice { .. }
    );
    let shared = total.share();
    assert_says(
        kernels.exchange.plan(stream, one_thread())?.launch(0, 1, 0, shared, shared),
        "launched only in one",
    );

    // It may be dropped, with all that it uses, while it is queued.
    group.launch([count_threads.call(2, &mut total)])?;
    drop((group, count_threads, twin, kernels));
    assert_eq!(stream.download(&total)?, [512]);
    Ok(())
}
