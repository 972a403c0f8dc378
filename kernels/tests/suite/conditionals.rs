//! Parts of a graph that its own kernels choose.

use gpu_sync::{Cooperative, Error, GraphBuilder, Group, Items, Result};
use gpu_sync_kernels::assorted;

use crate::graphs::graphs;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says};
use crate::signals::one_thread;

#[test]
fn a_loop_around_a_branch_counts_the_steps_of_a_collatz_sequence() -> Test {
    let rig = Rig::new()?;
    let kernels = graphs::load(rig.gpu)?;
    let stream = &rig.stream;
    let scale_add = kernels.scale_add.plan(stream, one_thread())?;
    let halve = kernels.halve.plan(stream, one_thread())?;
    let is_odd = kernels.is_odd.plan(stream, one_thread())?;
    let exceeds = kernels.exceeds.plan(stream, one_thread())?;
    let count_threads = kernels.count_threads.plan(stream, Cooperative::blocks(2).threads(1))?;
    let mut x = stream.zeroed(1)?;
    let mut steps = stream.zeroed(1)?;
    let nobody = stream.upload(&[9])?;

    let mut graph = stream.graph()?;
    let goes_on = graph.condition(false)?;
    let odd = graph.condition(false)?;
    graph.launch(exceeds.call(&x, 1, &goes_on))?;
    graph.after(&[])?.fill(&mut steps, 0)?;
    let mut bound = None;
    graph.while_loop(&goes_on, |body| -> Result<()> {
        body.launch(is_odd.call(&x, &odd))?;
        body.if_else(&odd, |branch, is_odd| {
            branch
                .launch(if is_odd { scale_add.call(3, 1, &mut x) } else { halve.call(&mut x) })
                .map(drop)
        })?;
        body.launch(count_threads.call(&nobody, &mut steps))?;
        bound = Some(body.after(&[])?.launch(exceeds.call(&x, 1, &goes_on))?);
        Ok(())
    })?;
    graph.launch(halve.call(&mut steps))?;
    let mut graph = graph.finish()?;
    for (start, expected) in [(6, 8), (1, 0), (27, 111)] {
        stream.fill(&mut x, start)?;
        graph.replay()?;
        assert_eq!([stream.download(&x)?, stream.download(&steps)?], [[1], [expected]]);
    }

    graph.update(bound.unwrap(), [exceeds.call(&x, 4, &goes_on)])?;
    assert_says(
        graph.update(bound.unwrap(), [exceeds.call(&x, 4, &odd)]),
        "cannot change a kernel's conditions",
    );
    stream.fill(&mut x, 32)?;
    graph.replay()?;
    assert_eq!(stream.download(&steps)?, [3]);
    Ok(())
}

#[test]
fn a_switch_runs_the_case_that_is_named_or_none() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let choose = graphs::load(rig.gpu)?.choose.plan(&rig.stream, one_thread())?;
    let mut choice = stream.zeroed(1)?;
    let mut x = stream.zeroed(1)?;
    let mut graph = stream.graph()?;
    let condition = graph.condition(0)?;
    let never = graph.condition(false)?;
    graph.fill(&mut x, 99)?;
    graph.launch(choose.call(&choice, &condition))?;
    graph.switch(&condition, 3, |body, case| {
        if case == 1 { Ok(()) } else { body.fill(&mut x, 10 + case).map(drop) }
    })?;
    graph.if_then(&never, |body| body.fill(&mut x, 0).map(drop))?;
    let graph = graph.finish()?;
    for (case, expected) in [(2, 12), (1, 99), (0, 10), (3, 99)] {
        stream.fill(&mut choice, case)?;
        graph.replay()?;
        assert_eq!(stream.download(&x)?, [expected]);
    }
    Ok(())
}

#[test]
fn a_loop_ends_at_a_stall_a_bad_index_a_cancel_or_failed_input() -> Test {
    let rig = Rig::new()?;
    let kernels = graphs::load(rig.gpu)?;
    let stream = &rig.stream;
    let exceeds = kernels.exceeds.plan(stream, one_thread())?;
    let poke = kernels.poke.plan(stream, one_thread())?;
    let stall = kernels.stall_before_setting.plan(stream, one_thread().deadline(SHORT))?;
    let mut one = stream.upload(&[1])?;
    let other = rig.gpu.stream()?;
    let job = assorted::load(rig.gpu)?.add_in_steps.plan(stream, Items::new(1).threads(1))?;
    let failed_input = (3..9).map(|mistake| (mistake, "used index 9"));
    for (mistake, cause) in [(0, "stalled for 20 ms"), (1, "used index 1"), (2, "was cancelled")]
        .into_iter()
        .chain(failed_input)
    {
        let mut graph = stream.graph()?;
        let mut words = rig.gpu.stream()?.zeroed(1)?;
        let goes_on = graph.condition(true)?;
        graph.while_loop(&goes_on, |body| {
            // Always of one size: in a loop's body, memcheck goes by the size that an address had.
            let mut target = stream.zeroed(2)?;
            body.launch(poke.call(&one, target.slice_mut(..if mistake == 1 { 1 } else { 2 })?))?;
            body.launch(if mistake == 0 {
                stall.call(&goes_on)
            } else {
                exceeds.call(&one, 0, &goes_on)
            })
            .map(drop)
        })?;
        let graph = graph.finish()?;
        if mistake >= 3 {
            kernels.poke.plan(&other, one_thread())?.launch(&other.upload(&[9])?, &mut one)?;
        }
        let replay = graph.replay()?;
        if mistake == 2 {
            assert_says(replay.wait_for(SHORT), "was still running");
            replay.cancel();
        }
        let later = rig.gpu.stream()?;
        let outcome = match mistake {
            4 => stream.download(&one).map(drop),
            5 => stream.acknowledge()?.map_or(Ok(()), Err),
            6 => {
                // Work that does not tell the host of its end comes first.
                let unwatched = rig.gpu.stream()?.fill(&mut words, 0)?;
                later.after(&unwatched).and(later.after(&replay)).and_then(|()| later.synchronize())
            }
            7 => job.launch(1, &mut words)?.wait(),
            8 => std::iter::repeat_with(|| replay.is_done())
                .find(|is_done| *is_done != Ok(false))
                .unwrap()
                .map(drop),
            _ => replay.wait_for(LONG),
        };
        assert_says(outcome, cause);
        stream.acknowledge()?;
        other.acknowledge()?;
    }
    Ok(())
}

#[test]
fn a_conditional_that_cannot_work_is_refused_while_building() -> Test {
    let rig = Rig::new()?;
    let kernels = graphs::load(rig.gpu)?;
    let stream = &rig.stream;
    let is_odd = kernels.is_odd.plan(stream, one_thread())?;
    let mut x = stream.zeroed(1)?;
    let mut graph = stream.graph()?;
    let mut other = stream.graph()?;
    let condition = graph.condition(true)?;
    let foreign = other.condition(true)?;
    let number = other.condition(0)?;
    let nothing = |_: &mut GraphBuilder| Ok::<_, Error>(());

    assert_says(
        is_odd.launch(&x, &condition),
        "it takes a `Condition`, so it can run only in a graph",
    );
    let stall = kernels.stall_before_setting.plan(stream, one_thread())?;
    assert_says(Group::new(stream, &[&stall]), "only in a graph");
    assert_says(graph.launch(is_odd.call(&x, &foreign)), "another graph's condition");
    assert_says(
        graph.if_then(&foreign, nothing),
        "another graph's, or steers a conditional already",
    );
    assert_says(other.switch(&number, 0, |_, _| Ok(())), "a switch has 0 cases");
    assert_says(other.finish(), "one of its conditions steers no");

    let halve = kernels.halve.plan(&rig.gpu.partition([4])?.0[0].stream()?, one_thread())?;
    graph.if_then(&condition, |body| {
        assert_says(
            body.host_step((), LONG, |()| {}),
            "a host step cannot be in a conditional's body",
        );
        assert_says(
            body.launch(halve.call(&mut x)),
            "a conditional's body cannot run in a partition",
        );
        nothing(body)
    })?;
    assert_says(graph.if_then(&condition, nothing), "steers a conditional already");
    let endless = graph.condition(true)?;
    assert_says(
        graph.while_loop(&endless, nothing),
        "no kernel in a loop's body takes its condition",
    );
    assert_says(graph.finish(), "an earlier call on its builder failed");
    Ok(())
}

#[test]
fn a_kernel_in_a_partition_cannot_set_a_condition() -> Test {
    let rig = Rig::new()?;
    let partition = rig.gpu.partition([2])?.1;
    let is_odd = graphs::load(rig.gpu)?.is_odd.plan(&partition.stream()?, one_thread())?;
    let mut graph = rig.stream.graph()?;
    let condition = graph.condition(true)?;
    assert_says(
        graph.launch(is_odd.call(&rig.stream.zeroed(1)?, &condition)),
        "cannot be set from a partition",
    );
    Ok(())
}

#[test]
fn nodes_that_share_a_condition_are_ordered_and_members_of_a_group_are_refused() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let kernels = graphs::load(rig.gpu)?;
    let is_odd = kernels.is_odd.plan(stream, one_thread())?;
    let member = kernels.stall_before_setting.plan(stream, one_thread())?;
    let mut ran = stream.zeroed::<u32>(1)?;
    let mut graph = stream.graph()?;
    let condition = graph.condition(false)?;

    let refused = graph.group([member.call(&condition), member.call(&condition)]);
    assert_says(refused, "could set their condition at the same time");
    graph.launch(is_odd.call(&stream.upload(&[2])?, &condition))?;
    graph.after(&[])?.launch(is_odd.call(&stream.upload(&[3])?, &condition))?;
    graph.if_then(&condition, |body| body.fill(&mut ran, 1).map(drop))?;
    let graph = graph.finish()?;
    assert!(graph.to_dot().contains("n0 -> n1"), "{}", graph.to_dot());
    graph.replay()?;
    assert_eq!(stream.download(&ran)?, [1]);
    Ok(())
}
