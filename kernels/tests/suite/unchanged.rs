//! Unchanged kernels, whose spin loops get deadlines when their image is built.

use std::time::Duration;

use gpu_sync::{
    Blocks, Buffer, Cooperative, Deadline, Error, Group, Kernel, Stall, Unmet, WaitKind,
};

use crate::rig::{LONG, Rig, SHORT, Test, assert_says, line_of};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments and its cluster's shared memory.
    pub(crate) unsafe mod unchanged {
        /// # Safety
        ///
        /// There are 4 blocks of 64 threads, and both buffers have a word for each thread.
        #[foreign(variants = [
            "volatile_flag", "one_thread_polls", "one_lane_polls", "tiles_poll", "some_have_returned",
            "barriers_follow", "vote_follows", "spin_lock", "ticket_lock", "lock_through_a_call",
            "wait_in_a_function", "split_k_semaphore", "look_back", "barrier_in_ptx",
            "peers_all_reduce", "persistent_loop", "grid_sync", "atomic_wait", "semaphore",
            "block_barrier", "warp_specialised", "partial_vote", "two_conditions",
        ])]
        unsafe fn styles(words: *mut u32, out: *mut u32, has_bug: i32);
        /// # Safety
        ///
        /// There is one warp, and neither buffer is empty.
        #[foreign(waits)]
        unsafe fn await_flag(flag: Volatile<u32>, out: *mut u32);
    }

    // SAFETY: as above.
    unsafe mod unchanged_hopper {
        /// # Safety
        ///
        /// As for `unchanged::styles`.
        #[foreign(variants = ["cluster_pair", "cluster_halves", "copy_pipeline", "matrix_load_follows"])]
        unsafe fn styles(words: *mut u32, out: *mut u32, has_bug: i32);
    }

    // SAFETY: it is never launched.
    unsafe mod opted_out {
        #[foreign(name = "rotate<unsigned>", cooperative)]
        unsafe fn rotate(values: *mut u32, blocks: *mut u32, rounds: i32);
    }

    // SAFETY: it is never launched.
    unsafe mod linked {
        #[foreign(name = "rotate<unsigned>", cooperative)]
        unsafe fn rotate(values: *mut u32, blocks: *mut u32, rounds: i32);
    }
}

const SOURCE: &str = include_str!("unchanged.cu");
const THREADS: usize = 4 * 64;

fn grid() -> gpu_sync::Config<Cooperative> {
    Cooperative::blocks(4).threads(64)
}

/// Runs a kernel as it was compiled, then with its bug, and then with deadlines. Gives the stall.
macro_rules! hang_and_recover {
    ($rig:expr, $kernel:expr, $config:expr) => {{
        let stream = &$rig.stream;
        let run = |config, has_bug| -> Test<(gpu_sync::Result<()>, Vec<u32>)> {
            let mut words = stream.zeroed(THREADS)?;
            let mut out = stream.zeroed(THREADS)?;
            let plan = $kernel.plan(stream, config)?;
            // SAFETY: the grid and the buffers are as the kernels demand.
            let outcome = unsafe { plan.launch(&mut words, &mut out, has_bug) }?.wait_for(LONG);
            stream.acknowledge()?;
            Ok((outcome, stream.download(&out)?))
        };
        let (outcome, expected) = run($config.bound_waits(false), 0)?;
        outcome?;
        assert_ne!(expected[THREADS - 64], 0, "{:?}", $kernel);

        let (outcome, out) = run($config.deadline(SHORT), 1)?;
        let stall = assert_fails!(outcome, Error::Stalled(stall) => stall);
        assert_eq!(out[THREADS - 64..], [0; 64], "threads ran past the wait of {:?}", $kernel);

        let (outcome, out) = run($config, 0)?;
        outcome?;
        assert_eq!(out, expected, "{:?}", $kernel);
        stall
    }};
}

fn stall_of(rig: &Rig, name: &str) -> Test<Box<Stall>> {
    let kernels = unchanged::load(rig.gpu)?;
    let kernel = kernels.styles.get(name)?;
    Ok(hang_and_recover!(rig, kernel, grid()))
}

fn name_of<D>(kernel: &Kernel<D>) -> &str {
    kernel.foreign_name().unwrap()
}

#[test]
fn each_style_gives_the_same_bits_and_its_hang_is_named() -> Test {
    let rig = Rig::new()?;
    let kernels = unchanged::load(rig.gpu)?;
    let is_marked =
        |kernel: &&Kernel<_>| SOURCE.contains(&format!("// {} hangs.", name_of(kernel)));
    let marked = Vec::from_iter(kernels.styles.all().iter().filter(is_marked));
    assert_eq!(marked.len(), 21);
    for kernel in marked {
        let stall = hang_and_recover!(rig, kernel, grid());
        let line = line_of(SOURCE, &format!("// {} hangs.", name_of(kernel)));
        assert_eq!(stall.site().to_string(), format!("unchanged.cu:{line}"), "{stall}");
        assert!(kernel.spin_loops().sites().contains(stall.site()), "{}", kernel.spin_loops());
    }
    Ok(())
}

#[test]
fn a_report_has_the_thread_the_argument_and_the_value() -> Test {
    let rig = Rig::new()?;
    let stall = stall_of(&rig, "barrier_in_ptx")?;
    let polled = stall.polled().unwrap();
    assert_eq!((stall.kind(), stall.thread().unwrap().thread()), (WaitKind::Spin, 0));
    assert_eq!((polled.argument(), polled.value()), (Some(("words", 0)), 7));

    let message = stall_of(&rig, "peers_all_reduce")?.to_string();
    assert!(
        message.starts_with("`styles` stalled for 20 ms at the spin loop in unchanged.cu:"),
        "{message}"
    );
    assert!(message.ends_with(", thread 1): it last read 0 at byte 4 of `words`"), "{message}");

    let second = stall_of(&rig, "two_conditions")?.polled().unwrap();
    assert_eq!((second.argument(), second.value()), (Some(("words", 8)), 0));

    // Every thread is in that loop, but only one of each block polls.
    assert_eq!(stall_of(&rig, "split_k_semaphore")?.polled().unwrap().value(), 1);
    Ok(())
}

#[test]
fn a_stock_grid_barrier_says_how_many_blocks_arrived() -> Test {
    let rig = Rig::new()?;
    let kernels = unchanged::load(rig.gpu)?;
    let plan = kernels.styles.get("grid_sync")?.plan(&rig.stream, grid().deadline(SHORT))?;
    let mut words = rig.stream.zeroed(THREADS)?;
    let mut out = rig.stream.zeroed(THREADS)?;
    // Block 0 adds another number to the barrier's counter than the rest do.
    for absent in [0, 2, 0] {
        // SAFETY: the grid and the buffers are as the kernel demands.
        let outcome = unsafe { plan.launch(&mut words, &mut out, absent + 1) }?.wait();
        let stall = assert_fails!(outcome, Error::Stalled(stall) => stall);
        assert_eq!(stall.kind(), WaitKind::Barrier);
        assert!(stall.to_string().ends_with(": 3 of 4 blocks arrived"), "{stall}");
        assert_fails!(rig.stream.download(&out), Error::Stalled(_));
        rig.stream.acknowledge()?;
    }
    Ok(())
}

#[test]
fn warps_at_a_named_barrier_leave_with_the_one_that_hangs() -> Test {
    let stall = stall_of(&Rig::new()?, "warp_specialised")?;
    assert_eq!(stall.site().line(), line_of(SOURCE, "while (round == 2 && acquire"), "{stall}");
    Ok(())
}

own_process_tests!(
    fn clusters_copies_and_matrix_loads_end_safely(rig: Rig) {
        let rig = rig.with_hopper()?;
        for kernel in unchanged_hopper::load(rig.gpu)?.styles.all() {
            let stall = hang_and_recover!(rig, kernel, Blocks::new(4).threads(64));
            let marker = format!("// {} hangs.", name_of(kernel));
            assert_eq!(stall.site().line(), line_of(include_str!("unchanged_hopper.cu"), &marker));
            assert_eq!(stall.kind() == WaitKind::Mbarrier, name_of(kernel) == "copy_pipeline");
        }
    }
);

#[test]
fn a_kernel_lists_its_loops_and_says_why_they_were_left_alone() -> Test {
    let rig = Rig::new()?;
    let kernels = unchanged::load(rig.gpu)?;
    let line = line_of(SOURCE, "// partial_vote waits.");
    assert_eq!(
        kernels.styles.get("partial_vote")?.spin_loops().to_string(),
        format!(
            "spin loops at unchanged.cu:{line}, with no deadline since it takes a vote at a barrier that has a count of threads"
        )
    );
    let demanding = kernels.styles.get("partial_vote")?.plan(&rig.stream, grid().bound_waits(true));
    assert_says(demanding, "cannot have deadlines, since it takes a vote");
    assert_eq!(opted_out::load(rig.gpu)?.rotate.spin_loops().to_string(), "no spin loops");
    assert_eq!(
        linked::load(rig.gpu)?.rotate.spin_loops().to_string(),
        "spin loops with deadlines at legacy_grids.cu:12, legacy_grids.cu:14"
    );
    Ok(())
}

fn one_warp() -> gpu_sync::Config<Blocks> {
    Blocks::new(1).threads(32)
}

#[test]
fn a_spin_loop_notices_a_cancel() -> Test {
    let rig = Rig::new()?;
    let config = one_warp().deadline(Deadline::CancelOnly);
    let plan = unchanged::load(rig.gpu)?.await_flag.plan(&rig.stream, config)?;
    let flag = rig.gpu.mapped(1)?;
    let mut out = rig.stream.zeroed(1)?;
    // SAFETY: there is one warp, and neither buffer is empty.
    let work = unsafe { plan.launch(&flag, &mut out) }?;
    assert_fails!(work.wait_for(SHORT), Error::TimedOut { .. });
    work.cancel();
    assert_fails!(work.wait_for(LONG), Error::Cancelled);
    rig.stream.acknowledge()?;
    assert_eq!(rig.stream.download(&out)?, [0]);
    Ok(())
}

#[test]
fn a_plan_that_opts_out_says_why_its_hang_has_no_line() -> Test {
    let rig = Rig::new()?;
    let config = one_warp().deadline(SHORT).bound_waits(false);
    let plan = unchanged::load(rig.gpu)?.await_flag.plan(&rig.stream, config)?;
    let flag = rig.gpu.mapped(1)?;
    let mut out = rig.stream.zeroed(1)?;
    // SAFETY: there is one warp, and neither buffer is empty.
    let work = unsafe { plan.launch(&flag, &mut out) }?;
    let outcome = work.wait();
    flag.store(0, 1)?;
    assert_fails!(outcome.clone(), Error::Expired { unmet: Unmet::End { .. }, .. });
    assert_says(outcome, "It cannot say where it waits, since its plan has `bound_waits(false)`");
    crate::rig::until(|| Ok(work.is_done()?))?;
    assert_eq!(rig.stream.download(&out)?, [1]);
    Ok(())
}

#[test]
fn planning_says_when_deadlines_lower_occupancy() -> Test {
    let rig = Rig::new()?;
    let kernel = unchanged::load(rig.gpu)?.await_flag;
    let sharing = |bytes: usize| one_warp().shared_memory(bytes);
    let most = rig.gpu.limits().shared_memory_per_block();
    let full = kernel.plan(&rig.stream, sharing(most))?;
    assert_eq!(full.why_unbounded(), Some("its launch fits the device only without deadlines"));
    assert_eq!(kernel.plan(&rig.stream, sharing(0))?.why_unbounded(), None);
    let demanding = kernel.plan(&rig.stream, sharing(most).bound_waits(true));
    assert_says(demanding, "it fits only with `bound_waits(false)`");

    let per_sm = |bytes| {
        Test::Ok(kernel.plan(&rig.stream, sharing(bytes).bound_waits(false))?.blocks_per_sm())
    };
    let most_for_two =
        (0..most / 2 + 1024).step_by(128).rev().find(|&bytes| per_sm(bytes).unwrap() == 2).unwrap();
    let plan = kernel.plan(&rig.stream, sharing(most_for_two))?;
    assert_eq!((plan.blocks_per_sm(), plan.blocks_per_sm_without_deadlines()), (1, Some(2)));
    assert_eq!(
        kernel.plan(&rig.stream, sharing(most / 2 + 8192))?.blocks_per_sm_without_deadlines(),
        None
    );
    Ok(())
}

#[test]
fn only_the_replay_that_hangs_fails_and_its_failure_spreads() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let kernels = unchanged::load(rig.gpu)?;
    let plan = kernels
        .styles
        .get("ticket_lock")?
        .plan(stream, grid().deadline(Duration::from_millis(300)))?;
    let mut words: Buffer<u32> = stream.zeroed(THREADS)?;
    let mut out = stream.zeroed(THREADS)?;
    let mut graph = stream.graph()?;
    // SAFETY: the grid and the buffers are as the kernel demands.
    graph.launch(unsafe { plan.call(&mut words, &mut out, 0) })?;
    let graph = graph.finish()?;

    let healthy = [graph.replay()?, graph.replay()?];
    stream.fill(words.slice_mut(..1)?, 1000)?; // Tickets that will never be served.
    let hung = graph.replay()?;
    assert_fails!(rig.gpu.stream()?.download(&out), Error::Stalled(_));
    assert_eq!(
        assert_fails!(hung.wait(), Error::Stalled(stall) => stall.polled().unwrap().value()),
        16
    );
    healthy.iter().try_for_each(|replay| replay.wait())?;
    Ok(())
}

#[test]
fn a_member_of_a_group_reports_its_own_line() -> Test {
    let rig = Rig::new()?;
    let plan =
        unchanged::load(rig.gpu)?.await_flag.plan(&rig.stream, one_warp().deadline(SHORT))?;
    let group = Group::new(&rig.stream, &[&plan, &plan])?;
    let flags = [rig.gpu.mapped(1)?, rig.gpu.mapped(1)?];
    flags[0].store(0, 1)?;
    let [mut first, mut second] = [rig.stream.zeroed(1)?, rig.stream.zeroed(1)?];
    // SAFETY: each has one warp, and no buffer is empty.
    let calls = unsafe { [plan.call(&flags[0], &mut first), plan.call(&flags[1], &mut second)] };
    let stall = assert_fails!(group.launch(calls)?.wait(), Error::Stalled(stall) => stall);
    assert_eq!(stall.site().line(), line_of(SOURCE, "// await_flag hangs."));
    rig.stream.acknowledge()?;
    assert_eq!(rig.stream.download(&second)?, [0]);
    Ok(())
}
