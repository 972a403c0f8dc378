//! Exchanges give each reader its own round's value, or an error that names the cell.

use std::thread;

use gpu_sync::error::{Deadlock, Stall};
use gpu_sync::{Blocks, Config, Cooperative, Deadline, Error, Exchange, Group, WaitKind};
use gpu_sync_sim::Profile;

use crate::rig::{LONG, Rig, SHORT, Test, assert_says, line_of};
use crate::signals::one_thread;

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments, and the shared memory for all its cells that the
    // tests give it.
    pub(crate) unsafe mod exchanges {
        fn ring_u16(cells: &Exchange<u16>, first_block: u32, callers: u32, rounds: u32, salt: u32, matches: &mut [u32]);
        fn ring_odd(cells: &Exchange<[u8; 13]>, first_block: u32, callers: u32, rounds: u32, salt: u32, matches: &mut [u32]);
        fn share_u16(cells: &Exchange<u16>, callers: u32, rounds: u32, matches: &mut [u32]);
        fn share_large(cells: &Exchange<[u64; 25]>, callers: u32, rounds: u32, matches: &mut [u32]);
        fn count_paths(cells: &Exchange<u64>, side: u32, last: &mut [u64]);
        fn publish_in(cells: &Exchange<u32>, cell: u64, from: u32, to: u32);
        fn wait_in(cells: &Exchange<u32>, cell: u64, round: u32, microseconds: u32, seen: &mut [u32]);
        fn gather_range(cells: &Exchange<u32>, first: u64, count: u32, threads: u32);
        fn guard_with_cell(cells: &Exchange<u32>, data: &mut [u32]);
        fn take_turns(turns: &LaunchSignals, first_block: u32, absent: u32, history: &mut [u32]);
        fn raise_then_wait(raised: &LaunchSignals, awaited: &LaunchSignals, count: u32);
    }
}

const SOURCE: &str = include_str!("exchanges.cu");
const THREAD: u32 = 0;
const WARP: u32 = 1;
const BLOCK: u32 = 2;
const ALL: u32 = 3;
/// `abi::kTagStep` and `abi::kTagLimit`.
const TAG_STEP: u32 = 1 << 12;
const TAG_LIMIT: u32 = 1 << 31;

fn together(blocks: u32, threads: u32) -> Config<Cooperative> {
    Cooperative::blocks(blocks).threads(threads).deadline(LONG)
}

/// Blocks and threads, with a short warp among them.
fn shapes(rig: &Rig) -> Vec<(u32, u32)> {
    rig.scaled(vec![(1, 1), (7, 33), (rig.sms(), 256), (4 * rig.sms(), 32)], vec![(1, 1), (3, 33)])
}

#[test]
fn neighbours_get_every_byte_of_every_round_by_thread_warp_or_block() -> Test {
    let rig @ Rig { gpu, stream, .. } = &Rig::new()?;
    let kernels = exchanges::load(*gpu)?;
    let rounds = rig.scaled(300, 5);
    for (blocks, threads) in shapes(rig) {
        let count = blocks * threads;
        let small = stream.exchange(count as usize)?;
        let odd = stream.exchange(count as usize)?;
        for callers in [THREAD, WARP, BLOCK] {
            let mut matches = stream.zeroed(1)?;
            let config = together(blocks, threads);
            let salt = callers;
            let plan = kernels.ring_u16.plan(stream, config)?;
            plan.launch(&small, 0, callers, rounds, salt, &mut matches)?;
            let plan = kernels.ring_odd.plan(stream, config)?;
            plan.launch(&odd, 0, callers, rounds, salt, &mut matches)?;
            assert_eq!(stream.download(&matches)?, [2 * count * rounds]);
        }
    }
    Ok(())
}

#[test]
fn every_block_gathers_small_and_large_values_into_shared_memory() -> Test {
    let rig @ Rig { gpu, stream, .. } = &Rig::new()?;
    let kernels = exchanges::load(*gpu)?;
    let rounds = rig.scaled(20, 3);
    for (blocks, threads) in shapes(rig) {
        for callers in [WARP, BLOCK, ALL] {
            let mut matches = stream.zeroed(1)?;
            let small = stream.exchange(9 * blocks as usize)?;
            let config = together(blocks, threads).shared_memory(2 * small.len());
            kernels.share_u16.plan(stream, config)?.launch(
                &small,
                callers,
                rounds,
                &mut matches,
            )?;
            assert_eq!(stream.download(&matches)?, [9 * blocks * blocks * rounds]);

            let blocks = blocks.min(rig.sms());
            let large = stream.exchange(blocks as usize)?;
            let config = together(blocks, threads).shared_memory(200 * large.len());
            stream.fill(&mut matches, 0)?;
            let plan = kernels.share_large.plan(stream, config)?;
            plan.launch(&large, callers, rounds, &mut matches)?;
            assert_eq!(stream.download(&matches)?, [blocks * blocks * rounds]);
        }
    }
    Ok(())
}

#[test]
fn cells_that_are_written_once_order_a_task_graph() -> Test {
    let rig @ Rig { gpu, stream, .. } = &Rig::new()?;
    let (side, paths) = rig.scaled((31, 118_264_581_564_861_424), (6, 252));
    let cells = stream.exchange_with_depth(side * side, 1)?;
    let kernel = exchanges::load(*gpu)?.count_paths;
    for blocks in [1, 5, rig.sms()] {
        let mut last = stream.zeroed(1)?;
        kernel.plan(stream, together(blocks, 32))?.launch(&cells, side as u32, &mut last)?;
        assert_eq!(stream.download(&last)?, [paths]);
    }
    Ok(())
}

#[test]
fn members_of_a_group_share_one_in_launches_and_in_replays() -> Test {
    let rig @ Rig { gpu, stream, .. } = &Rig::new()?;
    let kernel = exchanges::load(*gpu)?.ring_u16;
    let blocks = rig.scaled(rig.sms(), 2);
    let first = kernel.plan(stream, together(blocks, 32))?;
    let second = kernel.plan(stream, together(blocks + 1, 32))?;
    let cells = stream.exchange(32 * (2 * blocks as usize + 1))?;
    let mut matches = [stream.zeroed(1)?, stream.zeroed(1)?];
    let group = Group::new(stream, &[&first, &second])?;
    for salt in 0..3 {
        let [ours, theirs] = &mut matches;
        let calls = [
            first.call(&cells, 0, BLOCK, 2, salt, ours),
            second.call(&cells, blocks, WARP, 2, salt, theirs),
        ];
        if salt == 1 {
            let mut builder = stream.graph()?;
            builder.group(calls)?;
            builder.finish()?.replay()?;
        } else {
            group.launch(calls)?;
        }
    }
    assert_eq!(stream.download(&matches[0])?, [3 * 2 * 32 * blocks]);
    assert_eq!(stream.download(&matches[1])?, [3 * 2 * 32 * (blocks + 1)]);
    Ok(())
}

#[test]
fn parallel_nodes_and_other_streams_never_see_an_earlier_launchs_values() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let kernel = exchanges::load(*gpu)?.ring_u16;
    let other = gpu.stream()?;
    let plan = kernel.plan(stream, Blocks::new(3).threads(8))?;
    let elsewhere = kernel.plan(&other, Blocks::new(3).threads(8))?;
    let cells = [stream.exchange(24)?, stream.exchange(24)?];
    let mut matches = [stream.zeroed(1)?, stream.zeroed(1)?, other.zeroed(1)?];
    let mut builder = stream.graph()?;
    for salt in 0..4 {
        let branch = salt as usize % 2;
        builder.launch(plan.call(&cells[branch], 0, THREAD, 2, salt, &mut matches[branch]))?;
    }
    let graph = builder.finish()?;
    for salt in 4..7 {
        graph.replay()?;
        elsewhere.launch(&cells[0], 0, THREAD, 2, salt, &mut matches[2])?;
    }
    for (matches, launches) in matches.iter().zip([6, 6, 3]) {
        assert_eq!(stream.download(matches)?, [launches * 2 * 24]);
    }
    Ok(())
}

#[test]
fn launches_from_several_threads_take_turns() -> Test {
    let rig @ Rig { gpu, stream, .. } = &Rig::new()?;
    let kernel = exchanges::load(*gpu)?.ring_u16;
    let cells = stream.exchange(2)?;
    let launches = rig.scaled(1000, 150);
    let launch_all = |salt| -> Test {
        let stream = gpu.stream()?;
        let plan = kernel.plan(&stream, Blocks::new(2).threads(1).deadline(LONG))?;
        let mut matches = stream.zeroed(1)?;
        for _ in 0..launches {
            plan.launch(&cells, 0, THREAD, 1, salt, &mut matches)?;
        }
        assert_eq!(stream.download(&matches)?, [2 * launches]);
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [0, 1, 2].map(|salt| scope.spawn(move || launch_all(salt)));
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "it panicked")?)
    })
}

/// The stall of a launch that waits for cell 0, which it does not publish.
fn stall_in(round: u32, rig: &Rig, cells: &Exchange<u32>) -> Test<Box<Stall>> {
    let config = Blocks::new(1).threads(2).deadline(SHORT);
    let plan = exchanges::load(rig.gpu)?.wait_in.plan(&rig.stream, config)?;
    let outcome = plan.launch(cells, 0, round, 0, &mut rig.stream.zeroed(1)?)?.wait();
    rig.stream.acknowledge()?;
    Ok(assert_fails!(outcome, Error::Stalled(stall) => stall))
}

#[test]
fn a_long_launch_leaves_nothing_for_the_next_even_if_it_failed() -> Test {
    let rig @ Rig { gpu, stream, .. } = &Rig::new()?;
    let publish = exchanges::load(*gpu)?.publish_in.plan(stream, one_thread())?;
    let cells = stream.exchange(1)?;
    for round in [1, 2] {
        publish.launch(&cells, 0, 1, TAG_STEP + 3)?;
        assert_eq!(stall_in(round, rig, &cells)?.deadlock(), None);
    }
    let group = Group::new(stream, &[&publish, &publish])?;
    let failed = group.launch([publish.call(&cells, 0, 1, 3), publish.call(&cells, 9, 1, 2)])?;
    assert_fails!(failed.wait(), Error::BadIndex(_));
    stream.acknowledge()?;
    assert_eq!(stall_in(1, rig, &cells)?.deadlock(), None);
    Ok(())
}

#[test]
fn tags_wrap_within_a_launch_and_old_ones_are_cleared_between_launches() -> Test {
    let rig @ Rig { gpu, stream, .. } = &Rig::new()?;
    let kernels = exchanges::load(*gpu)?;
    let publish = kernels.publish_in.plan(stream, one_thread())?;
    let cells = stream.exchange(1)?;
    publish.launch(&cells, 0, 1, 2)?;
    cells.set_tag_origin(stream, TAG_LIMIT)?;
    publish.launch(&cells, 0, 1, 1)?;
    // This launch has the first one's tags.
    assert_eq!(stall_in(1, rig, &cells)?.round(), Some(1));

    let mut matches = stream.zeroed(1)?;
    let ring = kernels.ring_u16.plan(stream, one_thread())?;
    let own = stream.exchange(1)?;
    own.set_tag_origin(stream, TAG_STEP.wrapping_neg())?;
    ring.launch(&own, 0, THREAD, TAG_STEP + 3, 1, &mut matches)?;
    assert_eq!(stream.download(&matches)?, [TAG_STEP + 3]);

    cells.set_tag_origin(stream, TAG_STEP.wrapping_neg())?;
    publish.launch(&cells, 0, 1, TAG_STEP + 3)?;
    assert_eq!(stall_in(1, rig, &cells)?.deadlock(), None);
    Ok(())
}

#[test]
fn a_stall_names_the_cell_and_the_round_and_is_found_at_once() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let plan = exchanges::load(*gpu)?.wait_in.plan(stream, Blocks::new(1).threads(40))?;
    let launched = plan.launch(&stream.exchange(8)?, 5, 3, 0, &mut stream.zeroed(1)?)?;
    let stall = assert_fails!(launched.wait_for(LONG), Error::Stalled(stall) => stall);
    assert_eq!(stall.kind(), WaitKind::Exchange);
    assert_eq!(stall.count().and_then(|count| count.cell()), Some(5));
    let line = line_of(SOURCE, "The wait.");
    assert_eq!(
        stall.to_string(),
        format!(
            "`wait_in` stalled for good at the exchange in exchanges.cu:{line}, round 3 (block 0, \
             thread 39): cell 5 was not published; all that could end the wait is waiting too"
        )
    );
    Ok(stream.acknowledge().map(drop)?)
}

#[test]
fn a_writer_may_lead_by_less_than_the_depth_and_is_reported_beyond_that() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let kernels = exchanges::load(*gpu)?;
    let publish = kernels.publish_in.plan(stream, one_thread())?;
    let wait = kernels.wait_in.plan(stream, one_thread().deadline(Deadline::CancelOnly))?;
    let group = Group::new(stream, &[&publish, &wait])?;
    let mut seen = stream.zeroed(1)?;
    for depth in [1, 2, 8] {
        let cells = stream.exchange_with_depth(4, depth)?;
        let late = 20_000;
        let calls =
            [publish.call(&cells, 3, 2, 2 + depth), wait.call(&cells, 3, 2, late, &mut seen)];
        group.launch(calls)?.wait_for(LONG)?;
        assert_eq!(stream.download(&seen)?, [2]);

        // Round 2 is left out, so that the reader cannot be in time for it.
        let calls = [publish.call(&cells, 3, 3, 3 + depth), wait.call(&cells, 3, 2, 0, &mut seen)];
        let outcome = group.launch(calls)?.wait_for(LONG);
        assert_says(outcome.clone(), &format!("cell 3 already held round {}", 2 + depth));
        let stall = assert_fails!(outcome, Error::Stalled(stall) => stall);
        assert_eq!((stall.round(), stall.deadlock()), (Some(2), Some(Deadlock::Overwritten)));
        stream.acknowledge()?;
    }
    Ok(())
}

#[test]
fn a_cancel_ends_a_wait_that_has_no_deadline() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let config = Blocks::new(2).threads(40).deadline(Deadline::CancelOnly);
    let plan = exchanges::load(*gpu)?.wait_in.plan(stream, config)?;
    let launched = plan.launch(&stream.exchange(1)?, 0, 1, 0, &mut stream.zeroed(1)?)?;
    assert_fails!(launched.wait_for(SHORT), Error::TimedOut { .. });
    launched.cancel();
    assert_fails!(launched.wait_for(LONG), Error::Cancelled);
    Ok(stream.acknowledge().map(drop)?)
}

#[test]
fn a_bad_index_or_a_missing_thread_is_named() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let kernels = exchanges::load(*gpu)?;
    let config = Blocks::new(1).threads(64);
    let publish = kernels.publish_in.plan(stream, config)?;
    let wait = kernels.wait_in.plan(stream, config)?;
    let gather = kernels.gather_range.plan(stream, config)?;
    let cells = stream.exchange(4)?;
    let mut seen = stream.zeroed(1)?;
    let line = line_of(SOURCE, "The publication.");
    let check = |launched: gpu_sync::Completion, text: &str| {
        assert_says(launched.wait_for(LONG), text);
        stream.acknowledge()
    };
    let message = format!("used cell 4 of an exchange of 4 in exchanges.cu:{line}");
    check(publish.launch(&cells, 4, 1, 2)?, &message)?;
    check(publish.launch(&stream.exchange(0)?, 1 << 40, 1, 2)?, "of an exchange of 0")?;
    check(wait.launch(&cells, u64::MAX, 1, 0, &mut seen)?, "cell 18446744073709551615 of")?;
    check(gather.launch(&cells, 2, 3, 64)?, "used cell 4 of an exchange of 4")?;
    check(gather.launch(&cells, u64::MAX, 2, 64)?, "cell 18446744073709551615 of")?;
    check(gather.launch(&cells, 0, 4, 32)?, "with 32 of a block's 64 threads")?;
    Ok(gather.launch(&cells, 4, 0, 64)?.wait()?)
}

#[test]
fn an_impossible_size_or_depth_is_refused() -> Test {
    let Rig { stream, .. } = &Rig::new()?;
    for depth in [0, 3, 2048] {
        assert_says(stream.exchange_with_depth::<u8>(1, depth), "not a power of two up to 1024");
    }
    assert_says(stream.exchange::<u8>(usize::MAX), "that type and depth allow 1073741823");
    assert_says(stream.exchange::<[u32; 6]>(1 << 31), "allow 536870911");
    assert_fails!(stream.launch_signals(usize::MAX), Error::OutOfMemory { .. });
    Ok(())
}

#[test]
fn the_simulator_names_a_kernel_that_takes_a_cell_for_a_fence() -> Test {
    let Rig { gpu, stream, .. } = &Rig::simulated(Profile::hopper())?;
    let plan = exchanges::load(*gpu)?.guard_with_cell.plan(stream, together(2, 1))?;
    let outcome = plan.launch(&stream.exchange(1)?, &mut stream.zeroed(2)?)?.wait();
    let line = line_of(SOURCE, "data[1] = data[0]");
    assert_says(outcome, &format!("exchanges.cu:{line}"));
    Ok(())
}
