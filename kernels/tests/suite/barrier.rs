//! The grid barrier, and the ordering that all-reduces share with it.

use std::thread;

use bytemuck::{Pod, Zeroable};
use gpu_sync::{Absence, Cluster, Config, Cooperative, Error, Shape, Stall, WaitKind};

use crate::rig::{Rig, SHORT, Test, line_of};

gpu_sync::kernels! {
    // SAFETY: each touches only its spans.
    unsafe mod barrier {
        fn lockstep(grid: Grid, collective: u32, rounds: u32, straggler: Straggler, cells: &mut [u32], right_rounds: &mut [u32]);
        fn work_between_halves(grid: Grid, watch: Watch, word: &mut [u32]);
        fn miss_barrier(grid: Grid, watch: Watch, first: u32, count: u32, how: u32, finished: &mut [u32]);
        fn miss_sum(grid: Grid, absent_block: u32);
    }
}

const SOURCE: &str = include_str!("barrier.cu");

/// `Collective` in the source: three kinds of barrier, and four of all-reduce.
const COLLECTIVES: std::ops::Range<u32> = 0..7;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Straggler {
    block: u32,
    step: u32,
    point: u32,
}

const NOBODY: Straggler = Straggler { block: u32::MAX, step: 0, point: 0 };

fn assert_lockstep(
    plan: &barrier::lockstep,
    collective: u32,
    rounds: u32,
    straggler: Straggler,
) -> Test {
    let stream = plan.stream();
    let threads = plan.blocks() * plan.threads().count() as usize;
    let mut cells = stream.zeroed(threads)?;
    let mut right_rounds = stream.zeroed(threads)?;
    plan.launch(collective, rounds, straggler, &mut cells, &mut right_rounds)?;
    let wrong = stream.download(&right_rounds)?.into_iter().position(|right| right != rounds);
    assert_eq!(wrong, None, "collective {collective}, {straggler:?}, {plan:?}");
    Ok(())
}

#[test]
fn any_block_may_be_slow_at_any_point_of_any_round() -> Test {
    let rig = Rig::new()?;
    let (blocks, rounds) = rig.scaled((7, 3), (3, 2));
    let plan = barrier::load(rig.gpu)?
        .lockstep
        .plan(&rig.stream, Cooperative::blocks(blocks).threads(40))?;
    for collective in COLLECTIVES {
        for block in 0..blocks {
            for step in 0..2 * rounds {
                for point in 0..3 {
                    assert_lockstep(&plan, collective, rounds, Straggler { block, step, point })?;
                }
            }
        }
    }
    Ok(())
}

#[test]
fn no_block_reads_stale_data_after_any_collective_call() -> Test {
    let rig = Rig::new()?;
    let lockstep = barrier::load(rig.gpu)?.lockstep;
    for config in [
        Cooperative::one_block_per_sm().threads(rig.scaled(256, 64)),
        rig.scaled(Cooperative::largest().threads(256), Cooperative::blocks(70).threads(2)),
        rig.scaled(Cooperative::largest().threads(32), Cooperative::blocks(100).threads(1)),
    ] {
        let plan = lockstep.plan(&rig.stream, config)?;
        for collective in COLLECTIVES {
            assert_lockstep(&plan, collective, rig.scaled(1000, 2), NOBODY)?;
        }
    }
    Ok(())
}

#[test]
fn any_shape_of_block_or_grid_works() -> Test {
    let rig = Rig::new()?;
    let lockstep = barrier::load(rig.gpu)?.lockstep;
    let blocks: [Shape; 7] = [
        1.into(),
        3.into(),
        31.into(),
        33.into(),
        [5, 7, 3].into(),
        [1, 65].into(),
        [32, 32].into(),
    ];
    for threads in blocks {
        for grid in [Shape::from(1), [2, 1, 3].into()] {
            let plan = lockstep.plan(&rig.stream, Cooperative::blocks(grid).threads(threads))?;
            COLLECTIVES
                .into_iter()
                .try_for_each(|collective| assert_lockstep(&plan, collective, 4, NOBODY))?;
        }
    }
    Ok(())
}

/// A cooperative grid that is one cluster.
pub(crate) fn one_cluster(blocks: impl Into<Shape> + Copy, threads: u32) -> Config<Cooperative> {
    Cooperative::blocks(blocks).threads(threads).cluster(Cluster::new(blocks))
}

#[test]
fn a_grid_that_is_one_cluster_has_every_collective_call() -> Test {
    let rig = Rig::new()?.with_hopper()?;
    let lockstep = barrier::load(rig.gpu)?.lockstep;
    // With 3 threads, a block has too few to serve each of 8 blocks.
    for config in
        [one_cluster(2, 2), one_cluster([2, 2], 40), one_cluster(8, 64), one_cluster(8, 3)]
    {
        let plan = lockstep.plan(&rig.stream, config.counter_origin(u64::from(u32::MAX) - 8))?;
        for collective in COLLECTIVES {
            assert_lockstep(&plan, collective, rig.scaled(1000, 5), NOBODY)?;
            for point in 0..3 {
                assert_lockstep(
                    &plan,
                    collective,
                    3,
                    Straggler { block: 1, step: u32::MAX, point },
                )?;
            }
        }
    }
    Ok(())
}

#[test]
fn a_grid_that_is_one_cluster_gives_the_same_reports_and_then_works_on() -> Test {
    let rig = Rig::new()?.with_hopper()?;
    let stream = &rig.stream;
    let kernels = barrier::load(rig.gpu)?;
    let reports_of = |config: Config<Cooperative>| {
        let config = config.deadline(SHORT);
        let miss_barrier = kernels.miss_barrier.plan(stream, config)?;
        let miss_sum = kernels.miss_sum.plan(stream, config)?;
        let mut finished = stream.zeroed(4)?;
        let mut reports = Vec::new();
        // A block returns, waits for ever, or makes another call.
        for how in [0, 2, 3] {
            miss_barrier.launch(1, 1, how, &mut finished)?;
            reports.push(stream.acknowledge()?.ok_or("it did not stall")?.to_string());
        }
        miss_sum.launch(2)?;
        reports.push(stream.acknowledge()?.ok_or("it did not stall")?.to_string());
        miss_sum.launch(4)?;
        miss_barrier.launch(0, 0, 0, &mut finished)?;
        assert_eq!(stream.download(&finished)?, [1; 4]);
        Test::Ok(reports)
    };
    assert_eq!(reports_of(one_cluster(4, 32))?, reports_of(Cooperative::blocks(4).threads(32))?);
    Ok(())
}

#[test]
fn counters_stay_right_when_they_wrap() -> Test {
    let rig = Rig::new()?;
    let lockstep = barrier::load(rig.gpu)?.lockstep;
    let always_slow = Straggler { block: 4, step: u32::MAX, point: 1 };
    for edge in [1 << 13, 1 << 31, 1 << 32, 1 << 63, 0u64] {
        for below in [1, 17] {
            let config =
                Cooperative::blocks(7).threads(32).counter_origin(edge.wrapping_sub(below));
            let plan = lockstep.plan(&rig.stream, config)?;
            COLLECTIVES
                .into_iter()
                .try_for_each(|collective| assert_lockstep(&plan, collective, 4, always_slow))?;
        }
    }
    Ok(())
}

#[test]
fn threads_that_share_a_plan_take_turns() -> Test {
    let rig = Rig::new()?;
    let plan =
        barrier::load(rig.gpu)?.lockstep.plan(&rig.stream, Cooperative::blocks(5).threads(32))?;
    let work = || {
        COLLECTIVES
            .cycle()
            .take(28)
            .try_for_each(|collective| assert_lockstep(&plan, collective, 5, NOBODY))
    };
    thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(work))
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn plans_on_different_streams_have_barriers_of_their_own() -> Test {
    let rig = Rig::new()?;
    let gpu = rig.gpu;
    let lockstep = barrier::load(rig.gpu)?.lockstep;
    let rounds = rig.scaled(500, 10);
    let work = |blocks: u32| -> Test {
        let plan = lockstep.plan(&gpu.stream()?, Cooperative::blocks(blocks).threads(32))?;
        COLLECTIVES
            .into_iter()
            .try_for_each(|collective| assert_lockstep(&plan, collective, rounds, NOBODY))
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| work(3));
        work(4).and(other.join().unwrap())
    })
}

#[test]
fn arriving_does_not_wait() -> Test {
    let rig = Rig::new()?;
    let kernel = barrier::load(rig.gpu)?.work_between_halves;
    let mut word = rig.stream.zeroed(1)?;
    kernel.plan(&rig.stream, Cooperative::blocks(3).threads(32))?.launch(&mut word)?;
    assert_eq!(rig.stream.download(&word)?, [2]);
    Ok(())
}

const RETURN: u32 = 0;
const SKIP: u32 = 1;
const WAIT_FOREVER: u32 = 2;
const OTHER_CALL: u32 = 3;

/// The stall when `count` blocks from `first` miss a barrier. The plan must work afterwards.
fn stall_with_absent_blocks(
    rig: &Rig,
    config: Config<Cooperative>,
    first: u32,
    count: u32,
    how: u32,
) -> Test<Stall> {
    let plan = barrier::load(rig.gpu)?.miss_barrier.plan(&rig.stream, config.deadline(SHORT))?;
    let mut finished = rig.stream.zeroed(plan.blocks())?;
    let result = plan.launch(first, count, how, &mut finished)?.wait();
    assert_eq!(rig.stream.acknowledge()?, result.clone().err());

    rig.stream.fill(&mut finished, 0)?;
    plan.launch(0, 0, how, &mut finished)?;
    assert_eq!(rig.stream.download(&finished)?, vec![1; plan.blocks()]);
    Ok(assert_fails!(result, Error::Stalled(stall) => *stall))
}

#[test]
fn the_report_names_an_absent_block_and_the_next_launch_works() -> Test {
    let rig = Rig::new()?;
    let line = line_of(SOURCE, "The missed barrier");
    let elsewhere = format!("waited at line {}", line_of(SOURCE, "The other call"));
    for (how, round, whereabouts) in [
        (RETURN, 3, "had exited"),
        // A block that skips round 3 stays one barrier behind, so it exits before round 5.
        (SKIP, 5, "had exited"),
        (WAIT_FOREVER, 3, "was still running"),
        (OTHER_CALL, 3, &elsewhere),
    ] {
        for block in [0, 4, 6] {
            assert_eq!(
                stall_with_absent_blocks(&rig, Cooperative::blocks(7).threads(64), block, 1, how)?
                    .to_string(),
                format!(
                    "`miss_barrier` stalled for 20 ms at the grid barrier in barrier.cu:{line}, \
                     round {round}: 6 of 7 blocks arrived; block {block} {whereabouts}"
                )
            );
        }
    }
    Ok(())
}

#[test]
fn a_report_on_the_largest_grid_counts_every_absent_block_and_lists_eight() -> Test {
    let rig = Rig::new()?;
    let stall = stall_with_absent_blocks(
        &rig,
        Cooperative::largest().threads(rig.scaled(32, 1)),
        17,
        11,
        RETURN,
    )?;
    let attendance = stall.attendance().ok_or("no attendance")?;
    assert_eq!(attendance.blocks() - attendance.arrived(), 11);
    let absent = attendance.absent().iter().map(|absentee| (absentee.block(), absentee.why()));
    assert!(absent.eq((17..25).map(|block| (block, Absence::Exited))), "{stall}");
    assert!(stall.to_string().ends_with("; and 3 more did not arrive"));
    Ok(())
}

#[test]
fn a_sum_that_a_block_misses_is_reported_at_its_own_deadline() -> Test {
    let rig = Rig::new()?;
    let plan =
        barrier::load(rig.gpu)?.miss_sum.plan(&rig.stream, Cooperative::blocks(5).threads(48))?;
    let stall = assert_fails!(plan.launch(2)?.wait(), Error::Stalled(stall) => stall);
    assert_eq!((stall.kind(), stall.round()), (WaitKind::AllReduce, Some(2)));
    assert_eq!(
        (stall.site().line(), stall.deadline().as_millis()),
        (line_of(SOURCE, "The missed sum"), 30)
    );
    assert!(stall.to_string().ends_with("4 of 5 blocks arrived; block 2 had exited"), "{stall}");
    rig.stream.acknowledge()?;
    Ok(plan.launch(u32::MAX)?.wait()?)
}
