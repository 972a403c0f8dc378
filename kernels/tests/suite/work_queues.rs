//! A work queue hands out each item once, ends when all are done, and reports overflow.

use std::time::Duration;

use gpu_sync::{Config, Cooperative, Error, Group, WaitKind};

use crate::rig::{LONG, Rig, SHORT, Test, assert_says, line_of};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments, and every index is checked.
    unsafe mod work_queues {
        fn walk(grid: Grid, queue: &WorkQueue<[u32; 4]>, fan: u32, walks: u32, microseconds: u32, depths: &mut [u32], sums: &mut [u32]);
        fn add_up(grid: Grid, queue: &WorkQueue<u8>, count: u32, drains: u32, total: &mut [u32]);
    }
}

const SOURCE: &str = include_str!("work_queues.cu");

fn grid(blocks: u32, threads: u32) -> Config<Cooperative> {
    Cooperative::blocks(blocks).threads(threads).deadline(LONG)
}

/// Walks a tree of `nodes`, and returns each node's sum.
fn walk(
    Rig { gpu, stream, .. }: &Rig,
    config: Config<Cooperative>,
    [nodes, capacity]: [usize; 2],
    [fan, walks, microseconds]: [u32; 3],
) -> gpu_sync::Result<Vec<u32>> {
    let queue = stream.work_queue(capacity)?;
    let mut sums = stream.zeroed(nodes)?;
    let plan = work_queues::load(*gpu)?.walk.plan(stream, config)?;
    plan.launch(&queue, fan, walks, microseconds, &mut stream.zeroed(nodes)?, &mut sums)?;
    stream.download(&sums)
}

#[test]
fn each_node_of_a_tree_or_a_chain_is_handled_once_and_sees_its_parents_write() -> Test {
    let rig = &Rig::new()?;
    let shapes = rig.scaled(vec![(rig.sms(), 256), (4 * rig.sms(), 32), (7, 512)], vec![]);
    let large = rig.scaled(300_000, 150);
    for (blocks, threads) in [(1, 1), (3, 33)].into_iter().chain(shapes) {
        let large = large.min(200 * (blocks * threads) as usize);
        // A chain reuses its one slot. No more than all the leaves of a tree can be waiting.
        for (fan, nodes, capacity) in [(1, 40, 1), (2, large, large / 2 + 1), (50, large, large)] {
            let mut expected = vec![3; nodes];
            (1..nodes).for_each(|node| expected[node] = expected[(node - 1) / fan] + 3);
            let sums = walk(rig, grid(blocks, threads), [nodes, capacity], [fan as u32, 2, 0])?;
            assert!(sums == expected, "{blocks} blocks of {threads}, with a fan of {fan}");
        }
    }
    Ok(())
}

#[test]
fn it_holds_exactly_its_capacity_and_is_empty_in_each_launch_and_replay() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let plan = work_queues::load(*gpu)?.add_up.plan(stream, grid(3, 40))?;
    let queue = stream.work_queue(100)?;
    let mut total = stream.zeroed(1)?;
    let mut builder = stream.graph()?;
    builder.launch(plan.call(&queue, 100, 1, &mut total))?;
    let graph = builder.finish()?;
    for _ in 0..2 {
        let outcome = plan.launch(&queue, 101, 1, &mut total)?.wait();
        assert_fails!(outcome, Error::Overflow { kernel: "add_up", capacity: 100, .. });
        stream.acknowledge()?;
        stream.fill(&mut total, 0)?;
        graph.replay()?;
        plan.launch(&queue, 70, 0, &mut total)?;
        plan.launch(&queue, 0, 1, &mut total)?;
        plan.launch(&queue, 5, 1, &mut total)?;
        assert_eq!(stream.download(&total)?, [4950 + 10]);
    }
    Ok(())
}

#[test]
fn a_handlers_overflow_names_its_line_and_the_capacity() -> Test {
    let rig = &Rig::new()?;
    let line = line_of(SOURCE, "Push.");
    assert_says(
        walk(rig, grid(1, 33), [100, 8], [9, 1, 0]),
        &format!("full work queue in work_queues.cu:{line}. Raise its capacity from 8"),
    );
    rig.stream.acknowledge()?;
    assert_says(rig.stream.work_queue::<u8>(0), "its capacity is 0, not 1 to 1073741824");
    assert_says(rig.stream.work_queue::<u8>(usize::MAX), "not 1 to 1073741824");
    Ok(())
}

#[test]
fn the_deadline_is_for_one_item_and_not_for_all_the_work() -> Test {
    let rig = &Rig::new()?;
    let config = grid(3, 2).deadline(Duration::from_millis(400));
    assert_eq!(walk(rig, config, [30, 1], [1, 1, 20_000])?, Vec::from_iter(1..=30));

    // Long enough for the blocks to meet at the start, on a busy machine too.
    let outcome = walk(rig, grid(3, 2).deadline(5 * SHORT), [2, 1], [1, 1, 500_000]);
    let stall = assert_fails!(outcome, Error::Stalled(stall) => stall);
    assert_eq!(
        (stall.kind(), stall.site().line()),
        (WaitKind::WorkQueue, line_of(SOURCE, "Drain."))
    );
    assert!(stall.to_string().contains("no item came, and 1 were still being handled"), "{stall}");
    Ok(rig.stream.acknowledge().map(drop)?)
}

#[test]
fn two_members_of_a_group_cannot_share_one() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let plan = work_queues::load(*gpu)?.add_up.plan(stream, grid(2, 8))?;
    let group = Group::new(stream, &[&plan, &plan])?;
    let queues = [stream.work_queue(5)?, stream.work_queue(5)?];
    let mut total = stream.zeroed(1)?;
    let shared = total.share();
    let calls = |indices: [usize; 2]| indices.map(|index| plan.call(&queues[index], 5, 1, shared));
    assert_says(group.launch(calls([0, 0])), "takes the same work queue");
    assert_says(stream.graph()?.group(calls([1, 1])), "takes the same work queue");
    group.launch(calls([0, 1]))?;
    group.launch(calls([1, 0]))?;
    assert_eq!(stream.download(&total)?, [40]);
    Ok(())
}
