//! Channels between kernels, and to and from the host.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use gpu_sync::{
    Blocks, Buffer, Cooperative, Error, Group, HostReceiver, HostSender, Receiver, Sender, Stream,
    SyncDomain,
};

use crate::legacy::legacy;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says, check, line_of};
use crate::signals::one_thread;

type Page = [u32; 1000];
type Slab = [u64; 8192];

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    pub(crate) unsafe mod channels {
        fn send_numbers(channel: Sender<u64>, first: u32, count: u32, closes: u32, sent: &mut [u32]);
        fn log_numbers(channel: Receiver<u64>, first: u32, most: u32, closes: u32, log: &mut [u64]);
        fn trickle(out: Sender<u64>, from: Receiver<u64>, microseconds: u32);
        fn send_pages(grid: Grid, watch: Watch, channel: Sender<Page>, count: u32, spoilt: u32);
        fn forward_pages(grid: Grid, from: Receiver<Page>, into: Sender<Page>);
        fn close_and_drain(channel: Receiver<Slab>, count: u32, taken: &mut [u32]);
        fn pass_on(input: Receiver<u32>, out: Sender<u32>);
        fn check_pages(channel: Receiver<Page>, right_words: &mut [u32]);
    }

    // SAFETY: each touches only its arguments.
    unsafe mod payloads {
        fn relay_f32(from: Receiver<f32>, into: Sender<f32>);
        fn relay_f64(from: Receiver<f64>, into: Sender<f64>);
    }
}

const SOURCE: &str = include_str!("channels.cu");
const ALL: u32 = u32::MAX;

fn new_log(stream: &Stream, messages: u32) -> gpu_sync::Result<Buffer<u64>> {
    stream.zeroed(1 + 2 * messages as usize)
}

/// The receiver and the message of each entry.
fn entries(stream: &Stream, log: &Buffer<u64>) -> Test<Vec<[u64; 2]>> {
    let log = stream.download(log)?;
    Ok(log[1..].as_chunks().0[..log[0] as usize].to_vec())
}

fn send_from_threads(sender: HostSender<u64>, threads: u32, each: u32) {
    let sender = &sender;
    let send = |thread: u64| {
        (0..each.into())
            .for_each(|number: u64| sender.send(&(thread << 32 | number), LONG).unwrap())
    };
    thread::scope(|scope| {
        (0..threads.into()).for_each(|thread| drop(scope.spawn(move || send(thread))))
    });
}

/// Gives entries as a log has them, once the channel is closed.
fn receive_on_threads(receiver: &HostReceiver<u64>, threads: u32) -> Vec<[u64; 2]> {
    let drain = |thread| {
        let messages = std::iter::repeat_with(|| receiver.receive(LONG));
        Vec::from_iter(
            messages
                .take_while(|message| *message != Err(Error::Closed))
                .map(|message| [thread, message.unwrap()]),
        )
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..threads.into()).map(|thread| scope.spawn(move || drain(thread))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

#[track_caller]
fn assert_each_arrived_once_and_in_order(entries: &[[u64; 2]], senders: u32, each: u32) {
    let mut last = BTreeMap::new();
    for &[receiver, message] in entries {
        assert!(
            last.insert((receiver, message >> 32), message) < Some(message),
            "{message:#x} is late"
        );
    }
    let mut messages: Vec<_> = entries.iter().map(|[_, message]| *message).collect();
    messages.sort_unstable();
    let sent = (0..senders.into())
        .flat_map(|sender: u64| (0..each.into()).map(move |number: u64| sender << 32 | number));
    assert!(messages.into_iter().eq(sent));
}

#[test]
fn many_kernels_send_to_many_until_the_last_sender_is_gone() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let each = rig.scaled(100, 8);
    let streams = [(); 4].map(|()| rig.gpu.stream().unwrap());
    let config = Blocks::new(3).threads(4).deadline(LONG);
    for capacity in [1, 7, 64] {
        let (sender, receiver) = rig.stream.channel(capacity)?;
        let mut logs = [new_log(&rig.stream, 24 * each)?, new_log(&rig.stream, 24 * each)?];
        for (first, (stream, log)) in [0, 12].into_iter().zip(streams.iter().zip(&mut logs)) {
            kernels.log_numbers.plan(stream, config)?.launch(&receiver, first, ALL, 0, log)?;
        }
        for (first, stream) in [0, 12].into_iter().zip(&streams[2..]) {
            let plan = kernels.send_numbers.plan(stream, config)?;
            plan.launch(&sender.clone(), first, each, 0, &mut stream.zeroed(12)?)?;
        }
        drop(sender);
        let all = [entries(&rig.stream, &logs[0])?, entries(&rig.stream, &logs[1])?].concat();
        assert_each_arrived_once_and_in_order(&all, 24, each);
    }
    Ok(())
}

#[test]
fn any_channel_delivers_each_message_once_and_in_each_senders_order() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let streams = [rig.gpu.stream()?, rig.gpu.stream()?];
    // A side is a number of blocks and of threads. With 0 blocks, the threads are the host's.
    let side = || (0..4u32, 1..5u32);
    check(32, (side(), side(), 1..9u32, 0..12u32), |(sending, receiving, capacity, each)| {
        let config =
            |(blocks, threads): (u32, u32)| Blocks::new(blocks).threads(threads).deadline(LONG);
        let senders = sending.0.max(1) * sending.1;
        let send = |sender: Sender<u64>| {
            let plan = kernels.send_numbers.plan(&streams[0], config(sending))?;
            plan.launch(&sender, 0, each, 0, &mut streams[0].zeroed(senders as usize)?)
        };
        let mut log = new_log(&streams[1], senders * each)?;
        let mut receive = |receiver: Receiver<u64>| {
            kernels
                .log_numbers
                .plan(&streams[1], config(receiving))?
                .launch(&receiver, 0, ALL, 0, &mut log)
        };
        let mut all = match (sending.0, receiving.0) {
            (0, 0) => return Ok(false),
            (0, _) => {
                let (sender, receiver) = rig.stream.channel_from_host(capacity)?;
                receive(receiver)?;
                send_from_threads(sender, senders, each);
                Vec::new()
            }
            (_, 0) => {
                let (sender, receiver) = rig.stream.channel_to_host(capacity)?;
                send(sender)?;
                receive_on_threads(&receiver, receiving.1)
            }
            _ => {
                let (sender, receiver) = rig.stream.channel(capacity)?;
                receive(receiver).and(send(sender))?;
                Vec::new()
            }
        };
        all.extend(entries(&streams[1], &log)?);
        assert_each_arrived_once_and_in_order(&all, senders, each);
        Ok(true)
    });
    Ok(())
}

#[test]
fn whole_warps_share_a_channel_of_any_capacity() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let stream = &rig.stream;
    let (blocks, each) = rig.scaled((16, 20), (2, 3));
    let config = Blocks::new(blocks).threads(80).deadline(LONG);
    let senders = 80 * blocks;
    let send = kernels.send_numbers.plan(stream, config)?;
    let receive = kernels.log_numbers.plan(stream, config)?;
    let group = Group::new(stream, &[&send, &receive])?;
    for capacity in [5, 32, 33, 200, 5000] {
        let (sender, receiver) = stream.channel(capacity)?;
        let mut log = new_log(stream, senders * each)?;
        let mut sent = stream.zeroed(senders as usize)?;
        group.launch([
            send.call(&sender, 0, each, 0, &mut sent),
            receive.call(&receiver, 0, each, 0, &mut log),
        ])?;
        assert_each_arrived_once_and_in_order(&entries(stream, &log)?, senders, each);

        let (sender, receiver) = stream.channel_to_host(capacity)?;
        send.launch(&{ sender }, 0, each, 0, &mut sent)?;
        assert_each_arrived_once_and_in_order(&receive_on_threads(&receiver, 1), senders, each);

        let (sender, receiver) = stream.channel_from_host(capacity)?;
        let mut log = new_log(stream, senders * each)?;
        receive.launch(&receiver, 0, ALL, 0, &mut log)?;
        send_from_threads(sender, 1, senders * each);
        assert_each_arrived_once_and_in_order(&entries(stream, &log)?, 1, senders * each);
    }
    Ok(())
}

#[test]
fn a_few_threads_fill_and_drain_a_large_channel_lap_after_lap() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let stream = &rig.stream;
    for (capacity, threads) in [(705, 1), (1024, 2), (2403, 3)] {
        let (sender, receiver) = stream.channel(capacity)?;
        let config = Blocks::new(1).threads(threads).deadline(LONG);
        let send = kernels.send_numbers.plan(stream, config)?;
        let receive = kernels.log_numbers.plan(stream, config)?;
        for messages in [capacity * 2 / 3, capacity, 150, capacity] {
            let each = messages / threads;
            let mut log = new_log(stream, messages)?;
            send.launch(&sender, 0, each, 0, &mut stream.zeroed(threads as usize)?)?;
            receive.launch(&receiver, 0, each, 0, &mut log)?;
            assert_each_arrived_once_and_in_order(&entries(stream, &log)?, threads, each);
        }
        let one_more = kernels.log_numbers.plan(stream, one_thread().deadline(SHORT))?;
        let outcome = one_more.launch(&receiver, 0, 1, 0, &mut new_log(stream, 1)?)?.wait();
        assert_fails!(outcome, Error::Stalled(_));
        stream.acknowledge()?;
    }
    Ok(())
}

#[test]
fn warps_whose_waits_fail_take_nothing_from_those_on_another_stream() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let [stream, failing, other] = [&rig.stream, &rig.gpu.stream()?, &rig.gpu.stream()?];
    let warps = Blocks::new(2).threads(40);
    let (sender, receiver) = stream.channel(50)?;
    let mut sent = failing.zeroed(80)?;
    let mut log = new_log(other, 50 + 80 * 3)?;

    let send = kernels.send_numbers.plan(failing, warps.deadline(SHORT))?;
    assert_fails!(send.launch(&sender, 80, 1, 0, &mut sent)?.wait(), Error::Stalled(_));
    failing.acknowledge()?;
    assert_eq!(failing.download(&sent)?.iter().sum::<u32>(), 50);

    kernels
        .log_numbers
        .plan(other, warps.deadline(LONG))?
        .launch(&receiver, 0, ALL, 0, &mut log)?;
    let mut early_log = new_log(failing, 50)?;
    let receive = kernels.log_numbers.plan(failing, warps.deadline(SHORT))?;
    assert_fails!(receive.launch(&receiver, 80, ALL, 0, &mut early_log)?.wait(), Error::Stalled(_));
    failing.acknowledge()?;

    let send = kernels.send_numbers.plan(stream, warps.deadline(LONG))?;
    send.launch(&{ sender }, 0, 3, 0, &mut stream.zeroed(80)?)?;
    let all = [entries(failing, &early_log)?, entries(other, &log)?].concat();
    let (early, late): (Vec<[u64; 2]>, Vec<_>) =
        all.iter().partition(|[_, message]| message >> 32 >= 80);
    assert_eq!(BTreeSet::from_iter(early.iter().map(|[_, message]| message)).len(), 50);
    assert_eq!(early.len(), 50);
    assert_each_arrived_once_and_in_order(&late, 80, 3);
    Ok(())
}

#[test]
fn exactly_the_sends_that_returned_true_arrive_after_a_cancel() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let stream = &rig.stream;
    let capacity = rig.scaled(1 << 22, 1 << 16);
    for threads in [1, 40] {
        let config = Blocks::new(4).threads(threads).deadline(LONG);
        let (sender, receiver) = stream.channel_to_host(capacity)?;
        let mut sent = stream.zeroed(4 * threads as usize)?;
        let sending =
            kernels.send_numbers.plan(stream, config)?.launch(&sender, 0, ALL, 0, &mut sent)?;
        receiver.receive(LONG)?;
        sending.cancel();
        assert_eq!(stream.acknowledge()?, Some(Error::Cancelled));
        drop(sender);
        let received = 1 + receive_on_threads(&receiver, 1).len();
        assert_eq!(stream.download(&sent)?.iter().sum::<u32>() as usize, received);
    }
    Ok(())
}

#[test]
fn a_cancel_reaches_the_hosts_receiver_only_after_the_last_message() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let stream = &rig.stream;
    let send = kernels.send_numbers.plan(stream, Blocks::new(1).threads(40).deadline(LONG))?;
    // With a foreign member, only the driver knows when the group has ended.
    let foreign = legacy::load(rig.gpu)?.nothing.plan(stream, one_thread())?;
    let group = Group::new(stream, &[&send, &foreign])?;
    for is_in_group in [false, true].repeat(5) {
        let (sender, receiver) = stream.channel_to_host(4)?;
        let mut sent = stream.zeroed(40)?;
        let call = send.call(&sender, 0, ALL, 0, &mut sent);
        let sending =
            if is_in_group { group.launch([call, foreign.call()]) } else { call.launch() }?;
        receiver.receive(LONG)?;
        sending.cancel();
        let mut received = 1;
        let failure = loop {
            match receiver.receive(LONG) {
                Ok(_) => received += 1,
                Err(failure) => break failure,
            }
        };
        assert_eq!((failure, stream.acknowledge()?), (Error::Cancelled, Some(Error::Cancelled)));
        assert_eq!(stream.download(&sent)?.iter().sum::<u32>(), received);
    }
    Ok(())
}

#[test]
fn every_send_that_races_a_close_by_other_warps_arrives_or_is_refused() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let stream = &rig.stream;
    let send = kernels.send_numbers.plan(stream, Blocks::new(3).threads(40).deadline(LONG))?;
    let log = kernels.log_numbers.plan(stream, Blocks::new(1).threads(40).deadline(LONG))?;
    let group = Group::new(stream, &[&send, &log, &log])?;
    for round in 0..rig.scaled(100, 4) {
        let (sender, receiver) = stream.channel(1 + 37 * round % 300)?;
        let mut sent = stream.zeroed(120)?;
        let [mut first, mut second] = [new_log(stream, 40 * 2)?, new_log(stream, 120 * 30)?];
        group.launch([
            send.call(&sender, 0, 30, 1, &mut sent),
            log.call(&receiver, 0, 2, 1, &mut first),
            log.call(&receiver, 40, ALL, 0, &mut second),
        ])?;
        let received = entries(stream, &first)?.len() + entries(stream, &second)?.len();
        assert_eq!(received, stream.download(&sent)?.iter().sum::<u32>() as usize);
    }
    Ok(())
}

#[test]
fn queueing_for_a_busy_channel_is_no_stall() -> Test {
    let rig = Rig::new()?;
    let config = Cooperative::blocks(2).threads(16).deadline(SHORT);
    let plan = channels::load(rig.gpu)?.trickle.plan(&rig.stream, config)?;
    let (sender, receiver) = rig.stream.channel(1)?;
    Ok(plan.launch(&sender, &receiver, SHORT.as_micros() as u32 / 8)?.wait()?)
}

#[test]
fn host_threads_send_to_many_blocks() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let each = rig.scaled(1000, 20);
    let plan = channels::load(rig.gpu)?
        .log_numbers
        .plan(stream, Blocks::new(rig.sms()).threads(2).deadline(LONG))?;
    let (sender, receiver) = stream.channel_from_host(5)?;
    let mut log = new_log(stream, 3 * each)?;
    plan.launch(&receiver, 0, ALL, 0, &mut log)?;
    send_from_threads(sender, 3, each);
    assert_each_arrived_once_and_in_order(&entries(stream, &log)?, 3, each);
    Ok(())
}

#[test]
fn many_blocks_send_to_host_threads() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let each = rig.scaled(100, 5);
    let plan = channels::load(rig.gpu)?
        .send_numbers
        .plan(stream, Blocks::new(10).threads(3).deadline(LONG))?;
    let (sender, receiver) = stream.channel_to_host(4)?;
    plan.launch(&{ sender }, 0, each, 0, &mut stream.zeroed(30)?)?;
    assert_each_arrived_once_and_in_order(&receive_on_threads(&receiver, 2), 30, each);
    Ok(())
}

#[test]
fn blocks_fill_and_read_large_messages_in_place() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let stream = &rig.stream;
    let pages = rig.scaled(5000, 40);
    let send = kernels.send_pages.plan(stream, Cooperative::blocks(3).threads(100))?;
    let forward = kernels.forward_pages.plan(stream, Cooperative::blocks(2).threads([8, 8]))?;
    let check = kernels.check_pages.plan(stream, Blocks::new(3).threads(33))?;
    let group = Group::new(stream, &[&send, &forward, &check])?;
    for capacity in [1, 6] {
        let (first, from) = stream.channel(capacity)?;
        let (into, last) = stream.channel(capacity)?;
        let mut right_words = stream.zeroed(pages as usize)?;
        group.launch([
            send.call(&first, pages, ALL),
            forward.call(&from, &into),
            check.call(&last, &mut right_words),
        ])?;
        assert_eq!(stream.download(&right_words)?, vec![1000; pages as usize]);
    }
    Ok(())
}

#[test]
fn a_half_written_message_is_never_delivered_and_the_failure_is() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let stream = &rig.stream;
    let send = kernels.send_pages.plan(stream, Cooperative::blocks(1).threads(64))?;
    let (sender, receiver) = stream.channel_to_host(4)?;
    send.launch(&{ sender }, 3, 1)?;
    assert_eq!(receiver.receive(LONG)?, std::array::from_fn(|i| i as u32));
    assert_fails!(receiver.receive(LONG), Error::Stalled(_));
    stream.acknowledge()?;

    let (sender, receiver) = stream.channel(8)?;
    let mut right_words = stream.zeroed(3)?;
    send.launch(&sender, 3, 1)?;
    stream.acknowledge()?;
    send.launch(&sender, 3, ALL)?;
    kernels
        .check_pages
        .plan(stream, Blocks::new(2).threads(32))?
        .launch(&receiver, &mut right_words)?;
    assert_eq!(stream.download(&right_words)?, [2000, 1000, 1000]);
    Ok(())
}

#[test]
fn a_failure_on_any_of_many_sending_streams_reaches_the_receiver() -> Test {
    let rig = Rig::new()?;
    let send = channels::load(rig.gpu)?.send_numbers;
    for failing in 0..4 {
        let (sender, receiver) = rig.stream.channel_to_host(1)?;
        for index in 0..4 {
            let stream = rig.gpu.stream()?;
            let mut sent = stream.zeroed(usize::from(index != failing))?;
            let result = send
                .plan(&stream, one_thread())?
                .launch(&sender, 0, 0, (index == failing).into(), &mut sent)?
                .wait();
            assert_eq!(result.is_err(), index == failing);
        }
        drop(sender);
        assert_fails!(receiver.receive(LONG), Error::BadIndex(_));
    }
    Ok(())
}

#[test]
fn a_receiver_may_follow_on_its_stream_a_sender_whose_messages_fit() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let stream = &rig.stream;
    let (sender, receiver) = stream.channel(4)?;
    let (open, flag) = stream.host_signals(1)?;
    let mut log = new_log(stream, 4)?;
    stream.after_signal(&flag, 0, 1, LONG)?;
    kernels.send_numbers.plan(stream, one_thread())?.launch(
        &sender,
        0,
        4,
        1,
        &mut stream.zeroed(1)?,
    )?;
    kernels.log_numbers.plan(stream, one_thread())?.launch(&receiver, 0, ALL, 0, &mut log)?;
    open.notify(0, 1)?;
    assert_each_arrived_once_and_in_order(&entries(stream, &log)?, 1, 4);
    Ok(())
}

#[test]
fn a_full_or_empty_channel_is_reported_with_its_counts_and_then_works_on() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let stream = &rig.stream;
    let send = kernels.send_numbers.plan(stream, one_thread().deadline(SHORT))?;
    let log = kernels.log_numbers.plan(stream, one_thread().deadline(SHORT))?;
    let (sender, receiver) = stream.channel(3)?;
    let mut sent = stream.zeroed(1)?;
    let mut logged = new_log(stream, 6)?;
    let at = |wait, comment| {
        format!("at the {wait} in channels.cu:{} (block 0, thread 0)", line_of(SOURCE, comment))
    };
    for (first, full, empty) in
        [(0, "1 received, but saw 0", "4, but saw 3"), (1, "4 received, but saw 3", "7, but saw 6")]
    {
        let message =
            format!("{}: the channel was full: expected {full}", at("send", "thread_send"));
        assert_says(send.launch(&sender, first, 9, 0, &mut sent)?.wait(), &message);
        stream.acknowledge()?;
        assert_eq!(stream.download(&sent)?, [3]);
        let message = format!(
            "{}: the channel was empty: expected message {empty}",
            at("receive", "thread_receive")
        );
        assert_says(log.launch(&receiver, 0, ALL, 0, &mut logged)?.wait(), &message);
        stream.acknowledge()?;
    }
    assert_each_arrived_once_and_in_order(&entries(stream, &logged)?, 2, 3);
    Ok(())
}

#[test]
fn senders_find_the_channel_closed_when_its_receivers_close_it_or_are_gone() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let send = kernels.send_numbers.plan(stream, one_thread())?;
    let log = kernels.log_numbers.plan(&other, one_thread())?;
    let mut sent = stream.zeroed(1)?;
    for closes in [0, 1] {
        let (sender, receiver) = stream.channel(2)?;
        send.launch(&sender, 0, ALL, 0, &mut sent)?;
        log.launch(&receiver, 0, 5, closes, &mut new_log(&other, 5)?)?;
        let _kept = (closes == 1).then_some(receiver);
        assert!((5..=7).contains(&stream.download(&sent)?[0]));

        let (sender, receiver) = stream.channel_from_host(2)?;
        log.launch(&receiver, 0, 5, closes, &mut new_log(&other, 5)?)?;
        let _kept = (closes == 1).then_some(receiver);
        let refused = (0..)
            .map(|number| (number, sender.send(&number, LONG)))
            .find(|(_, sent)| sent.is_err());
        assert!(matches!(refused, Some((5..=7, Err(Error::Closed)))), "{refused:?}");
    }
    send.launch(&stream.channel_to_host(2)?.0.clone(), 0, ALL, 0, &mut sent)?;
    assert!(stream.download(&sent)?[0] <= 2);
    Ok(())
}

#[test]
fn the_hosts_endpoints_have_deadlines() -> Test {
    let Rig { stream, .. } = &Rig::new()?;
    let (sender, _receiver) = stream.channel_from_host(1)?;
    sender.send(&1u8, Duration::ZERO)?;
    assert_says(sender.send(&2, SHORT), "the channel was full");
    let (_sender, receiver) = stream.channel_to_host::<u8>(1)?;
    assert_says(
        receiver.receive(Duration::ZERO),
        "the channel was empty: expected message 1, but saw 0 sent",
    );
    Ok(())
}

macro_rules! assert_bits_survive {
    ($rig:expr, $kernel:expr, $float:ident) => {{
        let stream = &$rig.stream;
        let other = $rig.gpu.stream()?;
        let (sender, from) = stream.channel_from_host(8)?;
        let (into, middle) = stream.channel(1)?;
        let (onward, receiver) = stream.channel_to_host(8)?;
        $kernel.plan(&other, one_thread())?.launch(&from, &into)?;
        $kernel.plan(stream, one_thread())?.launch(&middle, &onward)?;
        let signalling = $float::INFINITY.to_bits() + 1;
        let special =
            [-0.0, $float::NAN, $float::INFINITY, $float::NEG_INFINITY].map($float::to_bits);
        for bits in [0, 1, !0, signalling].into_iter().chain(special) {
            sender.send(&$float::from_bits(bits), LONG)?;
            assert_eq!(receiver.receive(LONG)?.to_bits(), bits);
        }
        drop(sender);
        assert_fails!(receiver.receive(LONG), Error::Closed);
        stream.synchronize().and(other.synchronize())?;
    }};
}

#[test]
fn any_bits_are_a_message_even_under_fast_math() -> Test {
    let rig = Rig::new()?;
    let kernels = payloads::load(rig.gpu)?;
    assert_bits_survive!(rig, kernels.relay_f32, f32);
    assert_bits_survive!(rig, kernels.relay_f64, f64);
    Ok(())
}

#[test]
fn a_channel_that_cannot_work_is_refused() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    assert_says(stream.channel::<u8>(0), "the channel is not valid: its capacity is 0");
    assert_says(stream.channel::<u8>(u32::MAX), "its capacity of 4294967295 is over 1073741824");
    assert_fails!(stream.channel::<Page>(1 << 30), Error::OutOfMemory { .. });
    let remote = one_thread().sync_domain(SyncDomain::Remote);
    let send = channels::load(rig.gpu)?.send_numbers.plan(stream, remote)?;
    let mut sent = stream.zeroed(1)?;
    assert_says(send.launch(&stream.channel(1)?.0, 0, 1, 0, &mut sent), "across sync domains");
    let (sender, receiver) = stream.channel_to_host(1)?;
    send.launch(&sender, 2, 1, 1, &mut sent)?;
    assert_eq!([receiver.receive(LONG), receiver.receive(LONG)], [Ok(2 << 32), Err(Error::Closed)]);
    Ok(())
}

#[test]
fn a_send_that_races_a_kernels_close_arrives_or_is_refused() -> Test {
    let rig = Rig::new()?;
    let plan = channels::load(rig.gpu)?.close_and_drain.plan(&rig.stream, one_thread())?;
    let slab = Box::new([1; 8192]);
    let mut taken = rig.stream.zeroed(1)?;
    for round in 0..rig.scaled(300, 100) {
        let (sender, receiver) = rig.stream.channel_from_host::<Slab>(64)?;
        plan.launch(&receiver, 100, &mut taken)?;
        let mut sent = 0;
        let refusal = loop {
            match sender.send(&slab, LONG) {
                Ok(()) => sent += 1,
                Err(error) => break error,
            }
        };
        assert_eq!(
            (refusal, rig.stream.download(&taken)?[0]),
            (Error::Closed, sent),
            "round {round}"
        );
    }
    Ok(())
}

#[test]
fn a_full_channel_gives_its_capacity_and_the_remedy() -> Test {
    let rig = Rig::new()?;
    let remedy = "Run a receiver beside the sender, or raise the capacity from 3";
    let send =
        channels::load(rig.gpu)?.send_numbers.plan(&rig.stream, one_thread().deadline(SHORT))?;
    let (sender, _receiver) = rig.stream.channel(3)?;
    assert_says(send.launch(&sender, 0, 4, 0, &mut rig.stream.zeroed(1)?)?.wait(), remedy);
    let (sender, _receiver) = rig.stream.channel_from_host(3)?;
    assert_says((0..4).try_for_each(|message| sender.send(&message, SHORT)), remedy);
    Ok(())
}
