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
use crate::rig::{Bomb, LONG, Rig, SHORT, Test, assert_says, block_on, in_own_process, until};
use crate::signals::one_thread;

#[test]
fn any_work_can_be_awaited_on_tokio_or_on_the_least_executor() -> Test {
    let rig = Rig::new()?;
    let (kernels, stream, gate) = (graphs::load(rig.gpu)?, &rig.stream, rig.gpu.host_word(0)?);
    let (linger, mut x) = (kernels.linger.plan(stream, one_thread())?, stream.zeroed::<u32>(1)?);
    let mut graph = stream.graph()?;
    graph.fill(&mut x, 2)?;
    let graph = graph.finish()?;
    let mut queue = |round| -> Test<[Completion; 5]> {
        let (launch, copy, event) =
            (linger.launch(&gate, round)?, stream.write(&[1], &mut x)?, stream.record_event()?);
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
        let tasks = work.map(|it| tokio::spawn(async { it.await }));
        tokio::time::sleep(SHORT).await;
        assert!(!tasks.iter().any(|task| task.is_finished()));
        gate.store(1, SeqCst);
        for task in tasks {
            task.await??;
        }
        Test::Ok(())
    })?;

    let futures = queue(2)?.map(IntoFuture::into_future);
    gate.store(2, SeqCst);
    Ok(futures.into_iter().rev().try_for_each(block_on)?)
}

#[test]
fn a_future_does_not_wait_for_later_work_and_gives_its_works_failure() -> Test {
    let rig = Rig::new()?;
    let (kernels, stream, gate) = (graphs::load(rig.gpu)?, &rig.stream, rig.gpu.host_word(0)?);
    let (linger, poke) =
        (kernels.linger.plan(stream, one_thread())?, kernels.poke.plan(stream, one_thread())?);
    let (index, mut x) = (stream.upload(&[1])?, stream.zeroed(1)?);
    let first = linger.launch(&gate, 1)?.into_future();
    let second = linger.launch(&gate, 2)?;
    let failing = poke.launch(&index, &mut x)?.into_future();
    gate.store(1, SeqCst);
    block_on(first)?;
    assert!(!second.is_done()?);
    gate.store(2, SeqCst);
    assert_fails!(failing.wait(), Error::BadIndex(_));
    Ok(())
}

#[test]
fn the_poller_asks_seldom_however_many_futures_wait_and_never_when_idle() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let (kernels, stream, simulator) = (graphs::load(rig.gpu)?, &rig.stream, rig.simulator()?);
    let (gate, queries) = (rig.gpu.host_word(0)?, || {
        simulator.calls("cuEventQuery") + simulator.calls("cuStreamQuery")
    });
    let work = kernels.linger.plan(stream, one_thread())?.launch(&gate, 1)?;
    let futures: Vec<_> = (0..10_000).map(|_| (&work).into_future()).collect();
    // Other tests' work keeps the poller awake for a while, and a slow machine only makes it ask
    // less.
    until(|| {
        let (before, start) = (queries(), Instant::now());
        thread::sleep(SHORT);
        Ok(u128::from(queries() - before) <= 2 * start.elapsed().as_millis())
    })?;
    let before = queries();
    gate.store(1, SeqCst);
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
    let (stream, other, lock) = (&rig.stream, rig.gpu.stream()?, Arc::new(Mutex::new(Vec::new())));
    let guard = lock.lock().unwrap();
    let queue = |number: u32| {
        let (lock, own) = (Arc::clone(&lock), stream.clone());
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
        let (kernels, gate, witness) =
            (graphs::load(rig.gpu)?, rig.gpu.host_word(0)?, Arc::new(()));
        let (streams, (sender, outcomes)) =
            ([rig.stream.clone(), rig.gpu.stream()?], mpsc::channel());
        let (mut graph, kept) = (streams[1].graph()?, Arc::clone(&witness));
        graph.host_step((), LONG, move |()| unreachable!("{kept:?}"))?;
        let graph = graph.finish()?;
        for (stream, count) in streams.iter().zip(1..) {
            kernels.linger.plan(stream, one_thread())?.launch(&gate, count)?;
        }
        kernels.trap.plan(&streams[0], one_thread())?.launch()?;
        let mut futures = vec![graph.replay()?.into_future()];
        drop(graph);
        for stream in streams.iter().cycle().take(20) {
            let (sender, kept) = (sender.clone(), Arc::clone(&witness));
            let step = stream.host_step((), LONG, move |()| unreachable!("{kept:?}"))?;
            step.then(move |outcome| sender.send(outcome))?;
            futures.push(step.into_future());
        }
        drop(sender);
        gate.store(1, SeqCst);

        let outcomes: Vec<_> = outcomes.iter().chain(futures.into_iter().map(block_on)).collect();
        assert!(
            outcomes.len() == 41
                && outcomes.iter().all(|it| matches!(it, Err(Error::ContextLost(_))))
        );
        until(|| Ok(Arc::strong_count(&witness) == 1))
    })
}

#[test]
fn another_librarys_global_capture_survives_our_poller_and_our_drops() -> Test {
    let rig = Rig::new()?;
    let (kernels, stream, gate) = (graphs::load(rig.gpu)?, &rig.stream, rig.gpu.host_word(0)?);
    let (raw, lent, target) = (Raw::enter(rig.gpu)?, rig.gpu.stream()?, stream.zeroed::<u32>(1)?);
    let future = kernels.linger.plan(stream, one_thread())?.launch(&gate, 1)?.into_future();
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
            let (device, mut pinned) = (other.upload(&vec![5u32; words])?, rig.gpu.pinned(words)?);
            other.copy(&device, &mut pinned)?;
            block_on(other.host_step(&pinned, LONG, |it| assert_eq!(it[0], 5))?.into_future())?;
        }
        Ok(other.synchronize()?)
    };
    // The capturing thread may use it too.
    let used =
        thread::scope(|scope| scope.spawn(use_the_library).join().unwrap()).and(use_the_library());
    gate.store(1, SeqCst);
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
    let exploded = rig.stream.completion().then(|_| std::panic::panic_any(Bomb))?;
    assert_fails!(exploded.wait(), Error::Panicked { .. });
    assert_eq!(rig.stream.completion().then(|outcome| outcome)?.wait(), Ok(Ok(())));
    Ok(())
}
