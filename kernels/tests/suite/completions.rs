//! Futures and callbacks, and the poller behind them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Instant;
use std::{ptr, thread};

use gpu_sync::{Completion, Error};
use gpu_sync_sim::Profile;
use gpu_sync_sys::driver::CUstreamCaptureMode;

use crate::graphs::graphs;
use crate::raw::Raw;
use crate::rig::{
    LONG, PanicsOnDrop, Rig, SHORT, Test, assert_says, block_on, in_own_process, until,
};
use crate::signals::one_thread;

#[test]
fn any_work_can_be_awaited_on_tokio_or_on_a_minimal_executor() -> Test {
    let rig = Rig::new()?;
    let kernels = graphs::load(rig.gpu)?;
    let stream = &rig.stream;
    let flag = rig.gpu.host_word(0)?;
    let run_until = kernels.run_until.plan(stream, one_thread())?;
    let mut x = stream.zeroed::<u32>(1)?;
    let mut graph = stream.graph()?;
    graph.fill(&mut x, 2)?;
    let graph = graph.finish()?;
    let mut queue = |round| -> Test<[Completion; 5]> {
        let launch = run_until.launch(&flag, round)?;
        let copy = stream.write(&[1], &mut x)?;
        let event = stream.record_event()?;
        Ok([
            launch,
            copy,
            event.completion().clone(),
            graph.replay()?,
            stream.host_step((), LONG, drop)?,
        ])
    };

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build()?;
    let work = queue(1)?;
    runtime.block_on(async {
        assert!(tokio::time::timeout(SHORT, &work[0]).await.is_err());
        let tasks = work.map(|completion| tokio::spawn(async { completion.await }));
        tokio::time::sleep(SHORT).await;
        assert!(!tasks.iter().any(|task| task.is_finished()));
        flag.store(1, SeqCst);
        for task in tasks {
            task.await??;
        }
        Test::Ok(())
    })?;

    let futures = queue(2)?.map(IntoFuture::into_future);
    flag.store(2, SeqCst);
    Ok(futures.into_iter().rev().try_for_each(block_on)?)
}

#[test]
fn a_future_does_not_wait_for_later_work_and_gives_its_works_failure() -> Test {
    let rig = Rig::new()?;
    let kernels = graphs::load(rig.gpu)?;
    let stream = &rig.stream;
    let flag = rig.gpu.host_word(0)?;
    let run_until = kernels.run_until.plan(stream, one_thread())?;
    let poke = kernels.poke.plan(stream, one_thread())?;
    let index = stream.upload(&[1])?;
    let mut x = stream.zeroed(1)?;
    let first = run_until.launch(&flag, 1)?.into_future();
    let second = run_until.launch(&flag, 2)?;
    let failing = poke.launch(&index, &mut x)?.into_future();
    flag.store(1, SeqCst);
    block_on(first)?;
    assert!(!second.is_done()?);
    flag.store(2, SeqCst);
    assert_fails!(failing.wait(), Error::BadIndex(_));
    Ok(())
}

#[test]
fn the_driver_is_polled_seldom_however_many_futures_wait_and_never_when_idle() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let kernels = graphs::load(rig.gpu)?;
    let stream = &rig.stream;
    let simulator = rig.simulator()?;
    let flag = rig.gpu.host_word(0)?;
    let queries = || simulator.calls("cuEventQuery") + simulator.calls("cuStreamQuery");
    let work = kernels.run_until.plan(stream, one_thread())?.launch(&flag, 1)?;
    let futures: Vec<_> = (0..10_000).map(|_| (&work).into_future()).collect();
    // Other tests' work keeps the poll thread busy for a while, so try again. A slow machine only
    // makes it query less often.
    until(|| {
        let before = queries();
        let start = Instant::now();
        thread::sleep(SHORT);
        Ok(u128::from(queries() - before) <= 2 * start.elapsed().as_millis())
    })?;
    let before = queries();
    flag.store(1, SeqCst);
    futures.into_iter().try_for_each(block_on)?;
    let after = simulator.total_calls();
    assert!(queries() - before < 10_000);
    thread::sleep(SHORT);
    assert_eq!(simulator.total_calls(), after);
    Ok(())
}

#[test]
fn a_callback_may_block_panic_or_use_the_gpu_while_other_streams_go_on() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let lock = Arc::new(Mutex::new(Vec::new()));
    let guard = lock.lock().unwrap();
    let queue = |number: u32| {
        let lock = Arc::clone(&lock);
        let own = stream.clone();
        stream.upload(&[number]).and_then(|x| {
            stream.completion().then(move |outcome| {
                outcome.and_then(|()| own.download(&x)).map(|x| lock.lock().unwrap().extend(x))
            })
        })
    };
    let blocked = (0..50).map(queue).collect::<Result<Vec<_>, _>>()?;
    let panicking = other.completion().then(|_| panic!("{} went wrong", "it"))?;
    assert_says(panicking.wait(), "a callback panicked: it went wrong");
    assert_eq!(block_on(other.completion().then(|outcome| outcome.map(|()| 7))?)?, Ok(7));
    stream.synchronize()?;
    drop(guard);
    blocked.into_iter().try_for_each(|callback| callback.wait()?)?;
    assert!(lock.lock().unwrap().iter().copied().eq(0..50));
    Ok(())
}

#[test]
fn after_a_trap_each_future_and_callback_resolves_once_and_no_closure_is_left() -> Test {
    const NAME: &str =
        "completions::after_a_trap_each_future_and_callback_resolves_once_and_no_closure_is_left";
    in_own_process(NAME, &[], || {
        let rig = Rig::new()?;
        let kernels = graphs::load(rig.gpu)?;
        let flag = rig.gpu.host_word(0)?;
        let token = Arc::new(());
        let streams = [rig.stream.clone(), rig.gpu.stream()?];
        let (sender, outcomes) = mpsc::channel();
        let mut graph = streams[1].graph()?;
        let kept = Arc::clone(&token);
        graph.host_step((), LONG, move |()| unreachable!("{kept:?}"))?;
        let graph = graph.finish()?;
        for (stream, count) in streams.iter().zip(1..) {
            kernels.run_until.plan(stream, one_thread())?.launch(&flag, count)?;
        }
        kernels.trap.plan(&streams[0], one_thread())?.launch()?;
        let mut futures = vec![graph.replay()?.into_future()];
        drop(graph);
        for stream in streams.iter().cycle().take(20) {
            let sender = sender.clone();
            let kept = Arc::clone(&token);
            let step = stream.host_step((), LONG, move |()| unreachable!("{kept:?}"))?;
            step.then(move |outcome| sender.send(outcome))?;
            futures.push(step.into_future());
        }
        drop(sender);
        flag.store(1, SeqCst);

        let outcomes: Vec<_> = outcomes.iter().chain(futures.into_iter().map(block_on)).collect();
        assert!(
            outcomes.len() == 41
                && outcomes.iter().all(|outcome| matches!(outcome, Err(Error::ContextLost(_))))
        );
        until(|| Ok(Arc::strong_count(&token) == 1))
    })
}

#[test]
fn another_librarys_global_capture_survives_our_polling_and_our_drops() -> Test {
    let rig = Rig::new()?;
    let kernels = graphs::load(rig.gpu)?;
    let stream = &rig.stream;
    let flag = rig.gpu.host_word(0)?;
    let raw = Raw::enter(rig.gpu)?;
    let lent = rig.gpu.stream()?;
    let target = stream.zeroed::<u32>(1)?;
    let future = kernels.run_until.plan(stream, one_thread())?.launch(&flag, 1)?.into_future();
    let mut graph = ptr::null_mut();
    // SAFETY: the stream and the memory outlast the graph, which never runs.
    unsafe {
        call!(
            raw,
            cuStreamBeginCapture(lent.as_raw(), CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)
        );
        call!(raw, cuMemsetD32Async(target.as_raw(), 1, 1, lent.as_raw()));
    }
    let use_the_library = || -> Test {
        let other = rig.gpu.stream()?;
        for words in [1 << 10, 1 << 20] {
            let device = other.upload(&vec![5u32; words])?;
            let mut pinned = rig.gpu.pinned(words)?;
            other.copy(&device, &mut pinned)?;
            block_on(
                other.host_step(&pinned, LONG, |words| assert_eq!(words[0], 5))?.into_future(),
            )?;
        }
        Ok(other.synchronize()?)
    };
    // The capturing thread may use it too.
    let used =
        thread::scope(|scope| scope.spawn(use_the_library).join().unwrap()).and(use_the_library());
    flag.store(1, SeqCst);
    let awaited = block_on(future);
    // SAFETY: the stream is being captured, and the result is writable.
    unsafe {
        call!(raw, cuStreamEndCapture(lent.as_raw(), &mut graph));
        call!(raw, cuGraphDestroy(graph));
    }
    used.and(Ok(awaited?))
}

#[test]
fn a_panic_whose_payload_panics_again_is_an_error_too() -> Test {
    let rig = Rig::new()?;
    let exploded = rig.stream.completion().then(|_| std::panic::panic_any(PanicsOnDrop))?;
    assert_fails!(exploded.wait(), Error::Panicked { .. });
    assert_eq!(rig.stream.completion().then(|outcome| outcome)?.wait(), Ok(Ok(())));
    Ok(())
}
