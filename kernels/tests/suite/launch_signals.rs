//! `LaunchSignals` are 0 at the start of every launch and replay, so a stale one cannot pass.

use gpu_sync::{Cooperative, Error, Group};

use crate::exchanges::exchanges;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says};
use crate::signals::one_thread;

const NO_BLOCK: u32 = u32::MAX;

/// The history after so many launches, in each of which the blocks took their turns in order.
fn history_of(launches: u32, blocks: u32) -> u32 {
    let turns = (0..launches).flat_map(|_| 1..=blocks);
    turns.fold(0u32, |history, turn| history.wrapping_mul(31).wrapping_add(turn))
}

#[test]
fn blocks_take_turns_afresh_in_each_launch_and_replay() -> Test {
    let rig @ Rig { gpu, stream, .. } = &Rig::new()?;
    let blocks = rig.scaled(2 * rig.sms(), 4);
    let config = Cooperative::blocks(blocks).threads(33).deadline(LONG);
    let plan = exchanges::load(*gpu)?.take_turns.plan(stream, config)?;
    let turns = stream.launch_signals(blocks as usize)?;
    let mut history = stream.zeroed(1)?;
    let mut builder = stream.graph()?;
    builder.launch(plan.call(&turns, 0, NO_BLOCK, &mut history))?;
    let graph = builder.finish()?;
    for _ in 0..3 {
        plan.launch(&turns, 0, NO_BLOCK, &mut history)?;
        graph.replay()?;
        graph.replay()?;
    }
    assert_eq!(stream.download(&history)?, [history_of(9, blocks)]);
    Ok(())
}

#[test]
fn members_of_a_group_take_turns_afresh_in_each_launch() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let plan = exchanges::load(*gpu)?.take_turns.plan(stream, one_thread())?;
    let group = Group::new(stream, &[&plan, &plan, &plan])?;
    let turns = stream.launch_signals(3)?;
    let mut history = stream.zeroed::<u32>(1)?;
    for _ in 0..4 {
        let shared = history.share();
        group.launch([2, 1, 0].map(|own| plan.call(&turns, own, NO_BLOCK, shared)))?;
    }
    assert_eq!(stream.download(&history)?, [history_of(4, 3)]);
    Ok(())
}

#[test]
fn no_count_survives_a_launch_that_ended_well_or_badly() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let kernel = exchanges::load(*gpu)?.take_turns;
    let config = Cooperative::blocks(2).threads(2);
    let patient = kernel.plan(stream, config.deadline(LONG))?;
    let hasty = kernel.plan(stream, config.deadline(SHORT))?;
    let turns = stream.launch_signals(2)?;
    let mut history = stream.zeroed(1)?;
    patient.launch(&turns, 0, NO_BLOCK, &mut history)?;
    patient.launch(&turns, 0, NO_BLOCK, &mut history)?;
    for _ in 0..3 {
        let outcome = hasty.launch(&turns, 0, 0, &mut history)?.wait();
        assert_says(outcome, "expected signal 0 to reach 1, but saw 0");
        stream.acknowledge()?;
    }
    let outcome = patient.launch(&turns, 3, NO_BLOCK, &mut history)?.wait();
    assert_fails!(outcome, Error::BadIndex(_));
    Ok(stream.acknowledge().map(drop)?)
}

#[test]
fn no_count_survives_a_launch_that_took_them_twice() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let plan = exchanges::load(*gpu)?.raise_then_wait.plan(stream, one_thread().deadline(SHORT))?;
    let signals = stream.launch_signals(1)?;
    plan.launch(&signals, &signals, 1)?.wait()?;
    assert_says(plan.launch(&signals, &signals, 0)?.wait(), "to reach 1, but saw 0");
    Ok(stream.acknowledge().map(drop)?)
}
