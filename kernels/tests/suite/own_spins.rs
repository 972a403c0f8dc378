//! A `GPU_SYNC_KERNEL`'s own spin loops, which get deadlines as an unchanged kernel's do, and early
//! returns from a job or a service.

use gpu_sync::{Blocks, Cooperative, Error, Footprint, Items, Resident, WaitKind};

use crate::rig::{LONG, Rig, SHORT, Test, line_of};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments, and the tests give no empty flag.
    unsafe mod own_spins {
        fn plain(out: &mut [u32], flag: &[u32], index: u32);
        fn stock_sync(absent: u32, out: &mut [u32]);
        fn between_rounds(grid: Grid, cells: &Exchange<u32>, rounds: u32, flag: &[u32], out: &mut [u32]);
        fn on_atomic(word: &HostWord<u32>, out: &mut [u32]);
        fn in_job(item: Item, flag: &[u32], out: &mut [u32]);
        fn in_service(request: Request<u32, u32>, flag: &[u32]);
        fn without_spins(grid: Grid, cells: &Exchange<u32>, out: &mut [u32]);
        /// # Safety
        ///
        /// Here and below, a block has at most 96 threads, and no fewer than are said to be present.
        unsafe fn tail_of_grid(present: u32, out: &mut [u32]);
        unsafe fn tail_of_job(item: Item, present: u32, out: &mut [u32]);
        unsafe fn tail_of_service(request: Request<u32, u32>);
        fn tail_by_halves(item: Item, out: &mut [u32]);
        fn tail_waits_as_warp(item: Item, watch: Watch);
    }
}

#[track_caller]
fn assert_stalled_at<T>(outcome: gpu_sync::Result<T>, text: &str) {
    let stall = assert_fails!(outcome, Error::Stalled(stall) => stall);
    assert_eq!(stall.site().line(), line_of(include_str!("own_spins.cu"), text), "{stall}");
}

#[test]
fn a_plain_kernel_names_the_span_that_it_polls() -> Test {
    let rig = Rig::new()?;
    let config = Blocks::new(1).threads(64).deadline(SHORT);
    let plan = own_spins::load(rig.gpu)?.plain.plan(&rig.stream, config)?;
    let mut out = rig.stream.zeroed(64)?;
    let outcome = plan.launch(&mut out, &rig.stream.zeroed(1)?, 0)?.wait();
    let polled = assert_fails!(outcome, Error::Stalled(stall) => stall.polled().unwrap());
    assert_eq!(polled.argument(), Some(("flag", 0)));
    rig.stream.acknowledge()?;
    assert!(!rig.stream.download(&out)?.contains(&2));

    plan.launch(&mut out, &rig.stream.upload(&[1])?, 0)?;
    assert_eq!(rig.stream.download(&out)?, [2; 64]);
    Ok(())
}

#[test]
fn a_thread_that_gives_up_still_completes_its_earlier_report() -> Test {
    let rig = Rig::new()?;
    let plan = own_spins::load(rig.gpu)?.plain.plan(&rig.stream, Blocks::new(1).threads(64))?;
    let outcome =
        plan.launch(&mut rig.stream.zeroed(64)?, &rig.stream.zeroed(1)?, 99)?.wait_for(LONG);
    let site = assert_fails!(outcome, Error::BadIndex(bad) => bad.site().clone());
    assert_eq!(site.file(), Some("own_spins.cu"));
    Ok(())
}

#[test]
fn the_stock_grid_barrier_has_a_deadline() -> Test {
    let rig = Rig::new()?;
    let config = Cooperative::blocks(4).threads(64).deadline(SHORT);
    let plan = own_spins::load(rig.gpu)?.stock_sync.plan(&rig.stream, config)?;
    let mut out = rig.stream.zeroed(4)?;
    let stall = assert_fails!(plan.launch(2, &mut out)?.wait(), Error::Stalled(stall) => stall);
    assert_eq!((stall.kind(), stall.attendance().unwrap().arrived()), (WaitKind::Barrier, 3));
    rig.stream.acknowledge()?;
    assert_eq!(rig.stream.download(&out)?, [0; 4]);
    Ok(())
}

#[test]
fn a_grid_and_an_exchange_are_usable_after_a_thread_gave_up() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let kernel = own_spins::load(rig.gpu)?.between_rounds;
    let plan = kernel.plan(stream, Cooperative::blocks(2).threads(32).deadline(5 * SHORT))?;
    let cells = stream.exchange(2)?;
    let mut out = stream.zeroed(2)?;
    for length in 1..3 {
        // The second launch's rounds would find the first's tags, if those had not expired.
        let outcome = plan.launch(&cells, 4100, &stream.zeroed(100)?, &mut out)?.wait_for(LONG);
        assert_fails!(outcome, Error::Stalled(_));
        stream.acknowledge()?;
        plan.launch(&cells, 8, &stream.upload(&vec![1; length])?, &mut out)?;
        assert_eq!(stream.download(&out)?, [32 * (2 * length as u32 + 1); 2]);
    }
    Ok(())
}

#[test]
fn a_loop_on_one_of_the_librarys_atomics_is_the_users() -> Test {
    let rig = Rig::new()?;
    let config = Blocks::new(1).threads(1).deadline(SHORT);
    let plan = own_spins::load(rig.gpu)?.on_atomic.plan(&rig.stream, config)?;
    let outcome = plan.launch(&rig.gpu.host_word(0)?, &mut rig.stream.zeroed(1)?)?.wait_for(LONG);
    assert_stalled_at(outcome, "The loop on an atomic");
    Ok(())
}

#[test]
fn a_job_fails_at_the_item_that_spins() -> Test {
    let rig = Rig::new()?;
    let plan = own_spins::load(rig.gpu)?
        .in_job
        .plan(&rig.stream, Items::new(8).threads(64).deadline(SHORT))?;
    let mut out = rig.stream.zeroed(8)?;
    assert_stalled_at(plan.launch(&rig.stream.zeroed(1)?, &mut out)?.wait(), "item.index().x == 3");
    rig.stream.acknowledge()?;
    assert_eq!(rig.stream.download(&out)?[3], 0);

    plan.launch(&rig.stream.upload(&[1])?, &mut out)?.wait()?;
    assert_eq!(rig.stream.download(&out)?, [1; 8]);
    Ok(())
}

#[test]
fn a_service_fails_the_request_that_spins() -> Test {
    let rig = Rig::new()?;
    let config = Resident::grid(Cooperative::blocks(2)).threads(64).deadline(SHORT);
    let plan = own_spins::load(rig.gpu)?.in_service.plan(&rig.stream, config)?;
    let service = plan.launch(&rig.stream.zeroed(1)?)?;
    assert_eq!(service.request(&4, LONG)?, 5);
    assert_stalled_at(service.request(&0, LONG), "request.message() == 0");
    drop(service.quiesce(LONG)?);
    Ok(())
}

#[test]
fn the_librarys_own_loops_are_not_listed() -> Test {
    let rig = Rig::new()?;
    let kernels = own_spins::load(rig.gpu)?;
    assert_eq!(kernels.without_spins.spin_loops().to_string(), "no spin loops");
    assert_eq!(kernels.between_rounds.spin_loops().sites().len(), 1);
    assert_eq!(kernels.in_job.spin_loops().sites().len(), 1);
    Ok(())
}

// A failure here kills the context, or hangs.
own_process_tests!(
    fn threads_return_early_from_a_job_or_a_service_as_from_a_plain_grid(rig: Rig) {
        let stream = &rig.stream;
        let kernels = own_spins::load(rig.gpu)?;
        for threads in [96, 80] {
            let grid = kernels.tail_of_grid.plan(stream, Blocks::new(3).threads(threads))?;
            let items = Items::new(3).threads(threads).footprint(Footprint::Blocks(1));
            let job = kernels.tail_of_job.plan(stream, items)?;
            let service =
                kernels.tail_of_service.plan(stream, Resident::one_block().threads(threads))?;
            for present in [threads, 64, 50, 20, 1] {
                let expected = 1001 * present + 99 + present / 2;
                let [mut of_grid, mut of_job] = [stream.zeroed(3)?, stream.zeroed(3)?];
                // SAFETY: there are at most 96 threads, and at least `present`.
                let answers = unsafe {
                    grid.launch(present, &mut of_grid)?;
                    job.launch(present, &mut of_job)?.wait()?;
                    let service = service.launch()?;
                    [service.request(&present, LONG)?, service.request(&present, LONG)?]
                };
                assert_eq!(stream.download(&of_grid)?, [expected; 3]);
                assert_eq!(
                    (stream.download(&of_job)?, answers),
                    (vec![expected; 3], [expected; 2])
                );
            }
        }
    }

    fn lanes_in_an_operation_of_their_own_have_not_arrived_at_their_warps(rig: Rig) {
        let plan = own_spins::load(rig.gpu)?
            .tail_by_halves
            .plan(&rig.stream, Items::new(64).threads(32))?;
        let mut out = rig.stream.zeroed(64)?;
        plan.launch(&mut out)?.wait()?;
        assert_eq!(rig.stream.download(&out)?, [0xffff; 64]);
    }

    fn a_warps_wait_reports_the_lanes_that_have_returned_from_a_job(rig: Rig) {
        let plan = own_spins::load(rig.gpu)?
            .tail_waits_as_warp
            .plan(&rig.stream, Items::new(2).threads(32))?;
        let line = assert_fails!(plan.launch()?.wait(), Error::PartialBlock { site, present: 20, .. } => site.line());
        assert_eq!(line, line_of(include_str!("own_spins.cu"), "The warp's wait"));
    }
);
