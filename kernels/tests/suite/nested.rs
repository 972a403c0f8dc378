//! Kernels that launch kernels. A process that has loaded one can make no partitions, so on a GPU
//! each test has its own.

use gpu_sync::{Error, Group};
use gpu_sync_sim::Profile;

use crate::rig::{LONG, Rig, SHORT, Test, assert_says, line_of};
use crate::signals::one_thread;

gpu_sync::kernels! {
    // SAFETY: each, and each that it launches, touches only its arguments.
    unsafe mod nested {
        fn hand_down_line(launcher: Launcher, line: [u32; 32], words: &mut [u32]);
        fn spawn(launcher: Launcher, children: u32, continuations: u32, ran: &mut [u32]);
        fn descend(launcher: Launcher, depth: u32, trail: &mut [u32]);
        fn go_on_for_ever(launcher: Launcher);
        fn fan_out(launcher: Launcher, width: u32, threads: u32, stamps: &mut [u32], tallies: &mut [u32]);
    }
}

/// Replays a parent, a grid of `width` × 10 blocks and a continuation that checks each block's
/// work.
fn fan_out(rig: &Rig, width: u32, threads: u32, replays: u32) -> Test {
    let plan = nested::load(rig.gpu)?.fan_out.plan(&rig.stream, one_thread())?;
    let mut stamps = rig.stream.zeroed(10 * width as usize)?;
    let mut tallies = rig.stream.zeroed(2)?;
    let mut graph = rig.stream.graph()?;
    graph.launch(plan.call(width, threads, &mut stamps, &mut tallies))?;
    let graph = graph.finish()?;
    let mut memory = Vec::new();
    for tenth in 1..=10 {
        (0..replays / 10).try_for_each(|_| graph.replay().map(drop))?;
        assert_eq!(rig.stream.download(&tallies)?, [replays / 10 * tenth, 0]);
        memory.push((rig.gpu.memory_use()?, resident_pages()?));
    }
    let (pools, pages) = memory[1];
    let (pools_after, pages_after) = memory[9];
    assert!(pools_after == pools && pages_after < pages + 256, "{memory:?}");
    Ok(())
}

fn resident_pages() -> Test<u64> {
    Ok(std::fs::read_to_string("/proc/self/statm")?.split(' ').nth(1).ok_or("no field")?.parse()?)
}

own_process_tests!(
    fn continuations_follow_all_descendants_in_a_launch_and_in_a_replay(rig: Rig) {
        let stream = &rig.stream;
        let plan = nested::load(rig.gpu)?.descend.plan(&rig.stream, one_thread())?;
        let expected: Vec<_> = [62].into_iter().chain((0..=30).rev()).chain(0..=30).collect();
        let mut trail = rig.gpu.pinned(63)?;
        let mut graph = stream.graph()?;
        plan.launch(30, &mut trail)?;
        assert_eq!(trail.to_vec()?, expected);

        graph.fill(&mut trail, 0)?;
        let node = graph.launch(plan.call(1, &mut trail))?;
        let mut graph = graph.finish()?;
        graph.update(node, [plan.call(30, &mut trail)])?;
        // The node has memory of its own, which it must not have let go.
        stream.synchronize()?;
        rig.gpu.reclaim()?;
        let reused = stream.upload(&[9u32])?;
        for _ in 0..5 {
            graph.replay()?;
            assert_eq!(trail.to_vec()?, expected);
        }
        assert_eq!(stream.download(&reused)?, [9]);
    }

    fn five_thousand_launches_all_run_or_are_counted(rig: Rig) {
        let stream = &rig.stream;
        let spawn = nested::load(rig.gpu)?.spawn;
        let undeclared = spawn.plan(stream, one_thread())?;
        let mut ran = stream.zeroed(1)?;
        let mut graph = stream.graph()?;
        graph.launch(undeclared.call(0, 5000, &mut ran))?;
        let graph = graph.finish()?;
        for round in 1..=2 {
            let work =
                if round == 1 { undeclared.launch(0, 5000, &mut ran)? } else { graph.replay()? };
            let line = assert_fails!(work.wait(), Error::LaunchLost { lost: 2952, code: 69, site, .. } => site.line());
            assert_eq!(line, line_of(include_str!("nested.cu"), "one too many"));
            assert_says(work.wait(), "`spawn` lost 2952 of its device-side launches");
            stream.acknowledge()?;
            assert_eq!(stream.download(&ran)?, [2048 * round]);
        }

        // The limit is the sum of what the live plans declare.
        let halves =
            [(); 2].map(|()| spawn.plan(stream, one_thread().pending_launches(2500)).unwrap());
        stream.fill(&mut ran, 0)?;
        halves[0].launch(0, 5000, &mut ran)?;
        halves[1].launch(5000, 0, &mut ran)?;
        graph.replay()?;
        assert_eq!(stream.download(&ran)?, [15_000]);
        assert_says(spawn.plan(stream, one_thread().pending_launches(u32::MAX)), "allows 524288");
    }

    fn a_childs_bad_shape_or_index_and_a_cancel_reach_the_host(rig: Rig) {
        let stream = &rig.stream;
        let kernels = nested::load(rig.gpu)?;
        let plan = kernels.fan_out.plan(stream, one_thread())?;
        let mut stamps = stream.zeroed(19)?;
        let mut tallies = stream.zeroed(2)?;
        for (width, threads, cause) in [
            (1, 2000, "is empty or too large"),
            (0, 1, "lost 2 of"),
            (2, 1, "`fan_out` used index 19"),
        ] {
            assert_says(plan.launch(width, threads, &mut stamps, &mut tallies)?.wait(), cause);
            stream.acknowledge()?;
        }
        let endless = kernels.go_on_for_ever.plan(stream, one_thread())?.launch()?;
        assert_fails!(endless.wait_for(SHORT), Error::TimedOut { .. });
        endless.cancel();
        assert_fails!(endless.wait_for(LONG), Error::Cancelled);
    }

    fn a_parent_is_refused_in_a_body_or_a_group_and_a_limit_beside_a_waiter(rig: Rig) {
        let stream = &rig.stream;
        let spawn = nested::load(rig.gpu)?.spawn;
        let plan = spawn.plan(stream, one_thread())?;
        let mut ran = stream.zeroed(1)?;
        let mut graph = stream.graph()?;
        assert_fails!(Group::new(stream, &[&plan]), Error::InvalidPlan { kernel: "spawn", .. });
        let condition = graph.condition(true)?;
        let in_body =
            graph.if_then(&condition, |body| body.launch(plan.call(1, 1, &mut ran)).map(drop));
        assert_says(in_body, "a kernel that launches kernels cannot be in a conditional's body");

        let other = rig.gpu.stream()?;
        let (notifier, listener) = stream.host_signals(1)?;
        other.after_signal(&listener, 0, 1, LONG)?;
        assert_says(
            spawn.plan(stream, one_thread().pending_launches(3000)),
            "setting a limit is refused",
        );
        spawn.plan(stream, one_thread().pending_launches(2000))?.launch(3, 1, &mut ran)?;
        stream.notify(&notifier, 0, 1)?;
        other.synchronize()?;
    }

    fn partitions_and_parents_refuse_each_other_in_either_order(rig: Rig) {
        let partitions = rig.gpu.partition([4])?;
        assert_says(nested::load(rig.gpu), "would make the device's partitions share SMs");
        drop(partitions);
        drop(rig.gpu.partition([4])?);
        drop(nested::load(rig.gpu)?);
        rig.gpu.reclaim()?;
        assert_says(
            rig.gpu.partition([4]),
            "the image `nested` has a kernel that launches kernels",
        );
    }

    fn every_continuation_sees_all_its_children(rig: Rig) {
        fan_out(&rig, rig.scaled(60_000, 3), rig.scaled(64, 2), rig.scaled(1000, 300))?;
    }

    #[ignore = "needs a GPU, and takes a minute"]
    fn a_hundred_thousand_replays_take_no_more_memory(rig: Rig) {
        fan_out(&rig, 60_000, 64, 100_000)?;
    }
);

#[test]
fn a_parent_that_is_not_declared_still_rules_out_partitions() -> Test {
    gpu_sync::kernels! {
        // SAFETY: the module declares no kernel, so none can be launched.
        unsafe mod nested {}
    }
    let rig = Rig::simulated(Profile::hopper())?;
    let partitions = rig.gpu.partition([4])?;
    assert_says(nested::load(rig.gpu), "partitions share SMs");
    drop(partitions);
    assert_says(rig.gpu.partition([4]), "the image `nested`");
    Ok(())
}

#[test]
fn a_limit_that_the_driver_does_not_raise_is_refused() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let spawn = nested::load(rig.gpu)?.spawn;
    let plan = || spawn.plan(&rig.stream, one_thread().pending_launches(5000));
    // Code 0 is success: the call does nothing, and does not say so.
    rig.simulator()?.fail_call("cuCtxSetLimit", 0, 0)?;
    assert_says(plan(), "allows 2048");
    plan()?;
    Ok(())
}

own_process_tests!(
    fn a_child_takes_an_over_aligned_value(rig: Rig) {
        let plan = nested::load(rig.gpu)?.hand_down_line.plan(&rig.stream, one_thread())?;
        let line = std::array::from_fn(|index| index as u32 + 1);
        let mut words = rig.stream.zeroed(64)?;
        plan.launch(line, &mut words)?;
        assert_eq!(rig.stream.download(&words)?, [line; 2].concat());
    }
);
