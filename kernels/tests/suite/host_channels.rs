//! The host's side of a channel, without waiting, in batches and from async code.

use std::pin::pin;
use std::task::{Context, Waker};
use std::thread;

use gpu_sync::{Error, Side};

use crate::channels::channels;
use crate::rig::{LONG, Rig, SHORT, Test, block_on, until};
use crate::signals::one_thread;

type Endpoints = (gpu_sync::HostSender<u32>, gpu_sync::HostReceiver<u32>);

/// A way through a kernel and back, with a channel of `capacity` on each side.
fn loop_back(Rig { gpu, stream, .. }: &Rig, capacity: u32) -> Test<Endpoints> {
    let (sender, from) = stream.channel_from_host(capacity)?;
    let (onward, receiver) = stream.channel_to_host(capacity)?;
    channels::load(*gpu)?.pass_on.plan(stream, one_thread())?.launch(&from, &onward)?;
    Ok((sender, receiver))
}

#[test]
fn batches_of_any_size_arrive_whole_and_in_order() -> Test {
    let rig = &Rig::new()?;
    let values = Vec::from_iter(0..rig.scaled(5000, 200));
    for (capacity, batch) in [(1, 3), (7, 5), (7, 100)] {
        let (sender, receiver) = loop_back(rig, capacity)?;
        assert_eq!(sender.send_many(&[], LONG)?, 0);
        assert_eq!(receiver.receive_many(&mut [], LONG)?, 0);
        let mut rest = &values[..];
        let mut received = Vec::new();
        let end = thread::scope(|scope| {
            scope.spawn(move || {
                while !rest.is_empty() {
                    rest = &rest[sender.send_many(&rest[..batch.min(rest.len())], LONG).unwrap()..];
                }
            });
            let mut messages = vec![0; batch];
            loop {
                match receiver.receive_many(&mut messages, LONG) {
                    Ok(count) => received.extend(&messages[..count]),
                    Err(end) => return end,
                }
            }
        });
        assert_eq!((end, &received), (Error::Closed, &values));
    }
    Ok(())
}

#[test]
fn trying_tells_full_and_empty_from_closed() -> Test {
    let rig = &Rig::new()?;
    let (sender, receiver) = loop_back(rig, 2)?;
    assert_eq!(receiver.try_receive()?, None);
    // Two fill each channel, and the kernel holds one.
    (0..5).try_for_each(|value| until(|| Ok(sender.try_send(&value)?)))?;
    assert!(!sender.try_send(&5)?);
    drop(sender);
    for value in 0..5 {
        until(|| Ok(receiver.try_receive()?.inspect(|got| assert_eq!(*got, value)).is_some()))?;
    }
    until(|| Ok(receiver.try_receive() == Err(Error::Closed)))?;

    let (sender, receiver) = rig.stream.channel_from_host(1)?;
    drop(receiver);
    assert_eq!(sender.try_send(&0), Err(Error::Closed));
    Ok(())
}

#[test]
fn futures_pass_messages_and_expire_at_their_callers_line() -> Test {
    let rig = &Rig::new()?;
    let (sender, receiver) = loop_back(rig, 1)?;
    let (outcome, line) = (block_on(receiver.receive_async(SHORT)), line!());
    let site = assert_fails!(outcome, Error::Expired { side: Side::Host, site, .. } => site);
    assert_eq!(site.line(), line);

    let sends = Vec::from_iter((0..20).map(|value| sender.send_async(&value, LONG)));
    drop(sender);
    let sending = thread::spawn(|| sends.into_iter().try_for_each(block_on));
    for value in 0..20 {
        assert_eq!(block_on(receiver.receive_async(LONG))?, value);
    }
    assert_eq!(block_on(receiver.receive_async(LONG)), Err(Error::Closed));
    Ok(sending.join().map_err(|_| "the sender panicked")??)
}

#[test]
fn a_future_that_is_dropped_once_it_could_go_on_has_neither_taken_nor_sent() -> Test {
    let rig = &Rig::new()?;
    let (sender, receiver) = loop_back(rig, 1)?;
    let mut context = Context::from_waker(Waker::noop());
    {
        let mut receiving = pin!(receiver.receive_async(LONG));
        assert!(receiving.as_mut().poll(&mut context).is_pending());
        (0..3).try_for_each(|value| sender.send(&value, LONG))?;
        let mut sending = pin!(sender.send_async(&99, LONG));
        assert!(sending.as_mut().poll(&mut context).is_pending());
        thread::sleep(SHORT);
        assert_eq!(receiver.receive(LONG)?, 0);
        thread::sleep(SHORT);
    }
    drop(sender);
    assert_eq!([(); 3].map(|()| receiver.receive(LONG)), [Ok(1), Ok(2), Err(Error::Closed)]);
    Ok(())
}
