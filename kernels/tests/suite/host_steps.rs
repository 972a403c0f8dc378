//! Closures in stream order.

use std::sync::atomic::Ordering;
use std::sync::mpsc;

use gpu_sync::{Deadline, Error, Stream, Unmet};

use crate::graphs::graphs;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says, in_own_process};
use crate::signals::{one_thread, signals};

#[test]
fn steps_kernels_and_other_streams_take_turns_with_a_buffer() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let scale_add = graphs::load(rig.gpu)?.scale_add.plan(stream, one_thread())?;
    let mut x = rig.gpu.pinned(2)?;
    let mut term = rig.gpu.pinned(1)?;
    let rounds = rig.scaled(3000, 300);
    term.write_at(0, &[4u8])?;
    for round in 0..rounds {
        scale_add.launch(3, 1, &mut x)?;
        let on = if round % 7 == 0 { &other } else { stream };
        on.host_step((&term, &mut x), LONG, move |(term, x)| x[1] ^= round + u32::from(term[0]))?;
    }
    let expected =
        (0..rounds).fold(0u32, |x, round| x.wrapping_mul(3).wrapping_add(1) ^ (round + 4));
    assert_eq!(x.to_vec()?[1], expected);
    Ok(())
}

#[test]
fn a_slow_step_delays_only_its_own_stream_and_may_use_the_others() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let (release, released) = mpsc::channel();
    let mut x = rig.gpu.pinned(1)?;
    let theirs = other.clone();
    let slow = stream.host_step(&mut x, LONG, move |x| {
        let sent = theirs.upload(&[released.recv().unwrap()]).unwrap();
        x[0] = theirs.download(&sent).unwrap()[0];
    })?;
    (0..100).try_for_each(|_| other.host_step((), LONG, drop).map(drop))?;
    other.synchronize()?;
    assert_says(slow.wait_for(SHORT), "`Stream::host_step` was still running");
    assert_fails!(rig.gpu.reclaim(), Error::WaiterLive { waiter: "Stream::host_step", .. });
    release.send(8u32)?;
    assert_eq!(x.to_vec()?, [8]);
    Ok(())
}

#[test]
fn a_panic_fails_the_stream_and_nothing_behind_it_is_called_or_signalled() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let raise = signals::load(rig.gpu)?.raise_each.plan(&rig.stream, one_thread())?;
    let (notifier, listener) = stream.host_signals(1)?;
    let mut x = rig.gpu.pinned(1)?;
    let (calls, called) = mpsc::channel();
    stream.host_step(&mut x, LONG, |x| {
        x[0] = 1u32;
        panic!("half way")
    })?;
    raise.launch(&notifier, 0, 1)?;
    for on in [stream.clone(), rig.gpu.stream()?] {
        let calls = calls.clone();
        assert_says(
            on.host_step(&x, LONG, move |_| calls.send(()).unwrap())?.wait(),
            "a host step panicked: half way",
        );
    }
    drop(calls);
    assert_eq!((called.iter().count(), listener.load(0)?), (0, 0));

    assert!(matches!(stream.acknowledge()?, Some(Error::Panicked { .. })));
    stream.host_step(&mut x, LONG, |x| x[0] += 5)?;
    raise.launch(&notifier, 0, 1)?;
    assert_eq!((stream.download(&x)?, listener.load(0)?), (vec![5], 1));
    Ok(())
}

#[test]
fn a_deadline_or_a_cancel_releases_the_stream_while_the_closure_keeps_its_data() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    for deadline in [Deadline::After(5 * SHORT), Deadline::CancelOnly] {
        let mut x = rig.gpu.pinned(1)?;
        let (release, released) = mpsc::channel();
        let (tell, told) = mpsc::channel();
        x.write_at(0, &[1u32])?;
        let step = stream.host_step(&mut x, deadline, move |x| {
            tell.send(0).unwrap();
            x[0] += released.recv().unwrap_or(0);
            tell.send(x[0]).unwrap();
        })?;
        told.recv()?;
        match deadline {
            Deadline::CancelOnly => assert_fails!((step.cancel(), step.wait()).1, Error::Cancelled),
            _ => assert_fails!(step.wait(), Error::Expired { unmet: Unmet::HostStep { .. }, .. }),
        }
        stream.acknowledge()?;
        stream.host_step(&mut x, LONG, |x| x[0] = 50)?.wait()?;
        release.send(2)?;
        assert_eq!((told.iter().collect::<Vec<_>>(), x.to_vec()?), (vec![3], vec![50]));
    }
    Ok(())
}

/// Holds up to so many streams, each with a kernel behind its wait, until another stream has run
/// kernels of its own.
fn hold_and_release(rig: &Rig, streams: usize, by_steps: bool) -> Test {
    let kernels = graphs::load(rig.gpu)?;
    let free = &rig.stream;
    let (notifier, listener) = free.host_signals(1)?;
    let mut buffers = (0..streams).map(|_| free.upload(&[8])).collect::<Result<Vec<_>, _>>()?;
    free.synchronize()?;
    let hold = |stream: &Stream| {
        let listener = listener.clone();
        match by_steps {
            true => stream.host_step((), LONG, move |()| listener.wait(0, 1, LONG).unwrap()),
            false => stream.after_signal(&listener, 0, 1, LONG),
        }
    };
    for buffer in &mut buffers {
        let stream = rig.gpu.stream()?;
        hold(&stream)?;
        kernels.halve.plan(&stream, one_thread())?.launch(buffer)?;
    }
    let halve = kernels.halve.plan(free, one_thread())?;
    let mut own = free.upload(&[64])?;
    (0..3).try_for_each(|_| halve.launch(&mut own).map(drop))?;
    free.notify(&notifier, 0, 1)?;
    assert_eq!(free.download(&own)?, [8]);
    for buffer in &buffers {
        assert_eq!(free.download(buffer)?, [4]);
    }
    Ok(())
}

#[test]
fn held_streams_leave_a_hardware_queue_to_the_one_that_releases_them() -> Test {
    let rig = Rig::new()?;
    for by_steps in [true, false] {
        hold_and_release(&rig, 1, by_steps).and(hold_and_release(&rig, 20, by_steps))?;
    }
    Ok(())
}

#[test]
fn steps_work_when_launches_block() -> Test {
    in_own_process(
        "host_steps::steps_work_when_launches_block",
        &[("CUDA_LAUNCH_BLOCKING", "1")],
        || {
            let rig = Rig::new()?;
            let halve = graphs::load(rig.gpu)?.halve.plan(&rig.stream, one_thread())?;
            let mut x = rig.gpu.pinned(1)?;
            let mut graph = rig.stream.graph()?;
            graph.host_step(&mut x, LONG, |x| x[0] += 1)?;
            let graph = graph.finish()?;
            rig.stream.host_step(&mut x, LONG, |x| x[0] = 8)?;
            halve.launch(&mut x)?;
            graph.replay()?;
            assert_eq!(x.to_vec()?, [5]);
            Ok(())
        },
    )
}

#[test]
fn another_stream_follows_the_work_ahead_of_a_step_without_following_the_step() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let (release, released) = mpsc::channel();
    let kernels = graphs::load(rig.gpu)?;
    let flag = rig.gpu.host_word(0)?;
    let run_until = kernels.run_until.plan(stream, one_thread())?;
    let write = kernels.scale_add.plan(stream, one_thread())?;
    let read = kernels.add_into.plan(&other, one_thread())?;
    let mut x = stream.zeroed(1)?;
    let mut seen = other.zeroed(1)?;

    run_until.launch(&flag, 1)?;
    write.launch(0, 7, &mut x)?;
    let step = stream.host_step((), LONG, move |()| released.recv().unwrap())?;
    let follower = read.launch(&x, &mut seen)?;
    assert_fails!(follower.wait_for(SHORT), Error::TimedOut { .. });
    flag.store(1, Ordering::Release);
    follower.wait_for(LONG)?;
    assert!(!step.is_done()?);
    release.send(())?;
    step.wait()?;
    assert_eq!(other.download(&seen)?, [7]);
    Ok(())
}
