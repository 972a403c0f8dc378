//! Scans, teams of blocks, and all-reduces in two halves.

use gpu_sync::{Config, Cooperative, Error, Resident, WaitKind};

use crate::barrier::one_cluster;
use crate::rig::{LONG, Rig, Test, line_of};
use crate::service::staying;

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments, and every index is checked.
    unsafe mod teams {
        fn scan_i32(grid: Grid, rounds: u32, input: &[i32], sums: &mut [i32], totals: &mut [i32]);
        fn scan_f64(grid: Grid, rounds: u32, input: &[f64], sums: &mut [f64], totals: &mut [f64]);
        fn rows_then_columns(grid: Grid, input: &[u32], output: &mut [i64]);
        fn rotate(grid: Grid, call: u32, rounds: u32, absent: u32, words: &mut [u32]);
        fn split(grid: Grid, rounds: u32, microseconds: u32, matches: &mut [u32]);
        fn arrive_early(grid: Grid, microseconds: u32, total: &mut [u32]);
        fn out_of_turn(grid: Grid, waits_twice: u32);
        fn disagree(grid: Grid, syncs: u32);
        fn scan_on_request(request: Request<u32, u32>, grid: Grid);
    }
}

const SOURCE: &str = include_str!("teams.cu");
const TEAM_SYNC: u32 = 0;
const TEAM_SUM: u32 = 1;
const SCAN: u32 = 2;
const SPLIT_SUM: u32 = 3;
const NO_BLOCK: u32 = u32::MAX;

fn grid([x, y]: [u32; 2], threads: u32) -> Config<Cooperative> {
    Cooperative::blocks([x, y]).threads(threads).deadline(LONG)
}

/// Grids and threads. Some teams have more blocks than a block has threads.
fn shapes(rig: &Rig) -> Vec<([u32; 2], u32)> {
    let small = vec![([1, 1], 1), ([3, 2], 33), ([6, 1], 1)];
    let large = vec![([rig.sms(), 1], 256), ([rig.sms(), 4], 32), ([2, 7], 512)];
    [small, rig.scaled(large, vec![])].concat()
}

fn exclusive_sums<T: Copy + Default>(values: &[T], add: fn(T, T) -> T) -> (Vec<T>, T) {
    let mut total = T::default();
    let sums = values.iter().map(|&value| {
        let before = total;
        total = add(total, value);
        before
    });
    (sums.collect(), total)
}

#[test]
fn a_scan_gives_each_thread_the_sum_before_it_and_the_total_in_every_launch() -> Test {
    let rig @ Rig { gpu, stream, .. } = &Rig::new()?;
    let kernels = teams::load(*gpu)?;
    let mut random = fastrand::Rng::with_seed(1);
    for (blocks, threads) in shapes(rig) {
        let count = (blocks[0] * blocks[1] * threads) as usize;
        let integers = kernels.scan_i32.plan(stream, grid(blocks, threads))?;
        let floats = kernels.scan_f64.plan(stream, grid(blocks, threads))?;
        for rounds in [2, 1, rig.scaled(5000, 3)] {
            let input = Vec::from_iter((0..count).map(|_| random.i32(..1 << 30)));
            let last = Vec::from_iter(input.iter().map(|value| value + rounds as i32 - 1));
            let [mut sums, mut totals] = [stream.zeroed(count)?, stream.zeroed(count)?];
            integers.launch(rounds, &stream.upload(&input)?, &mut sums, &mut totals)?;
            let (expected, total) = exclusive_sums(&last, i32::wrapping_add);
            assert_eq!(stream.download(&sums)?, expected);
            assert_eq!(stream.download(&totals)?, vec![total; count]);

            // Every sum of these is exact.
            let [input, last] =
                [input, last].map(|all| Vec::from_iter(all.into_iter().map(f64::from)));
            let [mut sums, mut totals] = [stream.zeroed(count)?, stream.zeroed(count)?];
            floats.launch(rounds, &stream.upload(&input)?, &mut sums, &mut totals)?;
            let (expected, total) = exclusive_sums(&last, |left, right| left + right);
            assert_eq!(stream.download(&sums)?, expected);
            assert_eq!(stream.download(&totals)?, vec![total; count]);
        }
    }
    Ok(())
}

#[test]
fn rows_and_columns_reduce_apart_from_each_other_in_launches_and_replays() -> Test {
    let rig @ Rig { gpu, stream, .. } = &Rig::new()?;
    let kernel = teams::load(*gpu)?.rows_then_columns;
    let mut random = fastrand::Rng::with_seed(2);
    for (blocks @ [x, y], threads) in shapes(rig) {
        let in_row = (x * threads) as usize;
        let plan = kernel.plan(stream, grid(blocks, threads))?;
        let mut input = stream.zeroed(in_row * y as usize)?;
        let mut output = stream.zeroed(5 * input.len())?;
        let mut builder = stream.graph()?;
        builder.launch(plan.call(&input, &mut output))?;
        let graph = builder.finish()?;
        for is_replay in [false, false, true, true] {
            let values = Vec::from_iter((0..input.len()).map(|_| random.u32(..)));
            stream.write(&values, &mut input)?;
            if is_replay {
                graph.replay()?
            } else {
                plan.launch(&input, &mut output)?
            };

            let sum = |row: usize, factor: i64| -> i64 {
                let terms = values[row * in_row..][..in_row].iter();
                terms.map(|&value| i64::from(value) * factor - row as i64).sum()
            };
            let sums = Vec::from_iter((0..y as usize).map(|row| [0, 1, 4].map(|i| sum(row, i))));
            let least = sums.iter().map(|sums| sums[1] % 1000).min().ok_or("there is no row")?;
            let expected = (0..values.len()).flat_map(|index| {
                let row = index / in_row;
                let position = row * threads as usize + index % threads as usize;
                [sums[row][0], sums[row][2], least, position as i64, i64::from(y * threads)]
            });
            assert_eq!(stream.download(&output)?, Vec::from_iter(expected));
        }
    }
    Ok(())
}

#[test]
fn each_ordered_call_passes_plain_data_between_blocks() -> Test {
    let rig @ Rig { gpu, stream, .. } = &Rig::new()?;
    let kernel = teams::load(*gpu)?.rotate;
    for (blocks @ [x, y], threads) in shapes(rig) {
        let count = x * y * threads;
        // The last round's write, to the first half, follows an even number of steps.
        let steps = rig.scaled(1000, 4);
        let expected = Vec::from_iter((0..count).map(|index| {
            let block = index / threads;
            (block / x * x + (block + steps) % x) * threads + index % threads
        }));
        let plan = kernel.plan(stream, grid(blocks, threads))?;
        for call in [TEAM_SYNC, TEAM_SUM, SCAN, SPLIT_SUM] {
            let mut words = stream.zeroed(2 * count as usize)?;
            plan.launch(call, steps + 1, NO_BLOCK, &mut words)?;
            assert_eq!(stream.download(words.slice(..count as usize)?)?, expected, "call {call}");
        }
    }
    Ok(())
}

#[test]
fn an_absent_block_is_named_at_once_and_the_plan_works_afterwards() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let plan = teams::load(*gpu)?.rotate.plan(stream, Cooperative::blocks([2, 2]).threads(3))?;
    let mut words = stream.zeroed(24)?;
    for (call, kind) in [
        (TEAM_SYNC, WaitKind::TeamBarrier),
        (TEAM_SUM, WaitKind::TeamAllReduce),
        (SCAN, WaitKind::Scan),
        (SPLIT_SUM, WaitKind::AllReduce),
    ] {
        let outcome = plan.launch(call, 3, 3, &mut words)?.wait_for(LONG);
        let stall = assert_fails!(outcome, Error::Stalled(stall) => stall);
        assert_eq!((stall.kind(), stall.round()), (kind, Some(3)));
        let listed = stall.attendance().map(|attendance| attendance.absent()[0].block());
        assert_eq!(listed.or(stall.count().and_then(|count| count.absent_block())), Some(3));
        if call == TEAM_SYNC {
            let line = line_of(SOURCE, "The team's barrier.");
            let text =
                format!("team's barrier in teams.cu:{line}, round 3: block 3 did not arrive");
            assert!(stall.to_string().contains(&text), "{stall}");
        }
        stream.acknowledge()?;
        plan.launch(call, 3, NO_BLOCK, &mut words)?;
        assert_eq!(stream.download(words.slice(..12)?)?, Vec::from_iter(0..12));
    }
    Ok(())
}

#[test]
fn split_all_reduces_mix_with_whole_ones() -> Test {
    let rig @ Rig { gpu, stream, .. } = &Rig::new()?;
    let kernel = teams::load(*gpu)?.split;
    let cluster = gpu.limits().has_clusters().then(|| one_cluster([3, 2], 70));
    let grids = shapes(rig).into_iter().map(|(blocks, threads)| grid(blocks, threads));
    for config in grids.chain(cluster) {
        let plan = kernel.plan(stream, config)?;
        let threads = plan.blocks() as u32 * plan.threads().count() as u32;
        for (rounds, microseconds) in [(rig.scaled(500, 4), 0), (2, 300)] {
            let mut matches = stream.zeroed(1)?;
            plan.launch(rounds, microseconds, &mut matches)?;
            assert_eq!(stream.download(&matches)?, [rounds * threads]);
        }
    }
    Ok(())
}

#[test]
fn a_block_that_has_arrived_at_a_sum_and_exited_is_no_deadlock() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let plan = teams::load(*gpu)?.arrive_early.plan(stream, grid([3, 1], 1))?;
    for microseconds in [900_000, 0] {
        let mut total = stream.zeroed(1)?;
        plan.launch(microseconds, &mut total)?;
        assert_eq!(stream.download(&total)?, [3]);
    }
    Ok(())
}

#[test]
fn a_call_between_the_halves_or_a_second_wait_is_named() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let plan = teams::load(*gpu)?.out_of_turn.plan(stream, grid([3, 1], 40))?;
    for (waits_twice, text) in [(0, "The barrier between the halves."), (1, "The second wait.")] {
        let outcome = plan.launch(waits_twice)?.wait_for(LONG);
        let site = assert_fails!(outcome, Error::OutOfTurn { site, .. } => site);
        assert_eq!(site.line(), line_of(SOURCE, text));
        stream.acknowledge()?;
    }
    Ok(())
}

#[test]
fn blocks_of_a_team_that_make_different_calls_get_no_result() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let plan = teams::load(*gpu)?.disagree.plan(stream, grid([3, 1], 40))?;
    for syncs in [0, 1] {
        assert_fails!(plan.launch(syncs)?.wait_for(LONG), Error::OutOfTurn { .. });
        stream.acknowledge()?;
    }
    Ok(())
}

#[test]
fn a_service_scans_for_each_request() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let config = staying(Resident::grid(Cooperative::blocks(3)).threads(4));
    let service = teams::load(*gpu)?.scan_on_request.plan(stream, config)?.launch()?;
    for value in 1..5 {
        assert_eq!(service.request(&value, LONG)?, value * (0..12).sum::<u32>());
    }
    Ok(())
}

#[test]
fn long_work_between_the_halves_of_a_sum_that_needs_the_fallback_is_no_deadlock() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let mut matches = stream.zeroed(1)?;
    // The odd blocks pass through the sum's own wait while the others have long been in the fallback.
    teams::load(*gpu)?.split.plan(stream, grid([12, 1], 1))?.launch(2, 900_000, &mut matches)?;
    assert_eq!(stream.download(&matches)?, [2 * 12]);
    Ok(())
}
