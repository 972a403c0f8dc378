//! A failure spreads to all the work that depends on it, and to no other.

use std::thread;

use gpu_sync::{Deadline, Error};

use crate::rig::{Rig, SHORT, Test};
use crate::stalls::{HostWaiter, THREADS};

#[test]
fn all_that_follows_a_stall_fails_until_it_is_acknowledged() -> Test {
    let rig = Rig::new()?;
    let mut stalling = HostWaiter::new(&rig.stream, SHORT)?;
    let mut healthy = HostWaiter::new(&rig.stream, SHORT)?;
    healthy.open()?;
    let before = healthy.launch()?;
    drop(stalling.launch()?);
    let after = [healthy.launch()?, healthy.launch()?, rig.stream.fill(&mut healthy.output, 9)?];

    let stall = rig.stream.download(&stalling.output).unwrap_err();
    assert!(matches!(stall, Error::Stalled(_)), "{stall}");
    assert_eq!(rig.stream.download(&healthy.output), Err(stall.clone()));
    assert_eq!(healthy.launch()?.wait(), Err(stall.clone()));
    assert_eq!(rig.stream.synchronize(), Err(stall.clone()));

    assert_eq!(rig.stream.acknowledge()?, Some(stall.clone()));
    assert_eq!(rig.stream.acknowledge()?, None);
    stalling.open()?;
    stalling.launch()?;
    assert_eq!(rig.stream.download(&stalling.output)?, [2; THREADS]);
    // Results do not change afterwards.
    assert_eq!(before.wait(), Ok(()));
    after.iter().for_each(|work| assert_eq!(work.wait(), Err(stall.clone())));
    Ok(())
}

#[test]
fn a_failure_reaches_the_streams_that_use_its_output_and_no_other() -> Test {
    let rig = Rig::new()?;
    let [second, third, follower, unrelated] = [(); 4].map(|()| rig.gpu.stream().unwrap());
    let mut stalling = HostWaiter::new(&rig.stream, SHORT)?;
    let mut copy = second.zeroed(THREADS)?;
    let own = unrelated.upload(&[5])?;
    let stalled = stalling.launch()?;
    second.copy(&stalling.output, &mut copy)?;
    follower.after(&stalled)?;

    assert_fails!(third.download(&copy), Error::Stalled(_));
    assert_fails!(follower.synchronize(), Error::Stalled(_));
    assert_eq!(unrelated.download(&own)?, [5]);
    for stream in [&rig.stream, &second, &third, &follower] {
        assert!(matches!(stream.acknowledge()?, Some(Error::Stalled(_))));
    }
    assert_eq!(third.download(&copy)?, [1; THREADS]);
    Ok(())
}

#[test]
fn output_that_failed_long_ago_still_fails_on_another_stream() -> Test {
    let rig = Rig::new()?;
    let other = rig.gpu.stream()?;
    let failing = rig.gpu.stream()?;
    let mut stalling = HostWaiter::new(&failing, SHORT)?;
    let mut pinned = rig.gpu.pinned(THREADS)?;
    stalling.launch()?;
    assert_fails!(failing.copy(&stalling.output, &mut pinned)?.wait(), Error::Stalled(_));
    let output = stalling.output;
    drop(failing);

    assert_fails!(pinned.to_vec(), Error::Stalled(_));
    assert_fails!(other.download(&output), Error::Stalled(_));
    // Nobody can acknowledge the stream that was dropped, and nobody need.
    other.acknowledge()?;
    assert_eq!(other.download(&output)?, [1; THREADS]);
    Ok(())
}

#[test]
fn following_failed_work_fails_even_after_it_was_acknowledged() -> Test {
    let rig = Rig::new()?;
    let other = rig.gpu.stream()?;
    let mut stalling = HostWaiter::new(&rig.stream, SHORT)?;
    let stalled = stalling.launch()?;
    rig.stream.acknowledge()?;
    assert_eq!(other.download(&stalling.output)?, [1; THREADS]);
    for stream in [&other, &rig.stream] {
        stream.after(&stalled)?;
        assert_fails!(stream.synchronize(), Error::Stalled(_));
    }
    Ok(())
}

#[test]
fn acknowledging_leaves_the_stream_open_to_other_threads() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let mut first = HostWaiter::new(stream, Deadline::default())?;
    let mut second = HostWaiter::new(stream, Deadline::default())?;
    first.launch()?;
    thread::scope(|scope| {
        let acknowledging = scope.spawn(|| stream.acknowledge());
        thread::sleep(SHORT);
        let held = second.launch()?;
        first.open()?;
        thread::sleep(SHORT);
        stream.fill(&mut first.output, 0)?;
        second.open()?;
        assert_eq!(acknowledging.join().unwrap()?, None);
        Ok(held.wait()?)
    })
}

#[test]
fn reading_a_buffer_in_failed_work_does_not_spoil_it() -> Test {
    let rig = Rig::new()?;
    let other = rig.gpu.stream()?;
    let mut stalling = HostWaiter::new(&rig.stream, SHORT)?;
    let mut input = other.upload(&[3; THREADS])?;
    stalling.launch()?;
    rig.stream.copy(&input, &mut stalling.output)?;
    other.fill(input.slice_mut(1..)?, 4)?;
    assert_eq!(other.download(input.slice(..2)?)?, [3, 4]);
    assert_fails!(rig.stream.synchronize(), Error::Stalled(_));
    Ok(())
}
