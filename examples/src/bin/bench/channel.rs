//! Streams of messages, against rings that have no deadlines, closing or recovery.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering;

use gpu_sync::{Blocks, Deadline, Group};
use gpu_sync_examples::Failure;

use crate::measure::{Comparison, Side, check_all, compare, spin_until};
use crate::rig::Rig;
use crate::stock::argument;

const CAPACITY: u32 = 4096;

/// Blocks of that many threads on half of the SMs send 16-byte messages, and as many receive.
pub(crate) fn between_kernels(rig: &Rig, threads: u32) -> Result<Comparison, Failure> {
    const COUNT: u32 = 400;
    let Rig { stream, kernels, stock, .. } = rig;
    let blocks = rig.sms() / 2;
    let config = Blocks::new(blocks).threads(threads);
    let send = kernels.send_quads.plan(stream, config)?;
    let receive = kernels.receive_quads.plan(stream, config)?;
    let group = Group::new(stream, &[&send, &receive])?;
    let (sender, receiver) = stream.channel(CAPACITY)?;

    let bare = stock.kernel(c"pass_quads", stream, [2 * blocks, threads])?;
    let mut ring = stream.zeroed::<u32>(1024 + CAPACITY as usize)?;
    let slots = stream.zeroed::<[u32; 4]>(CAPACITY as usize)?;
    let mut sum = stream.zeroed::<u32>(1)?;
    compare(20, |side, samples| {
        stream.fill(&mut ring, 0)?;
        stream.fill(&mut sum, 0)?;
        let addresses = [ring.as_raw(), slots.as_raw(), sum.as_raw()];
        let [raw_ring, raw_slots, raw_sum] = addresses.each_ref().map(argument);
        samples.time_on_device(blocks * threads * COUNT, stream, || match side {
            Side::Ours => {
                let calls = [send.call(&sender, COUNT), receive.call(&receiver, COUNT, &mut sum)];
                Ok(group.launch(calls).map(drop)?)
            }
            // SAFETY: these are the kernel's arguments, and the timing waits for it.
            Side::Stock => unsafe {
                let [capacity, count] = [&CAPACITY, &COUNT].map(argument);
                bare.launch_cooperative(&mut [raw_ring, raw_slots, capacity, count, raw_sum])
            },
        })?;
        check_all(side, &stream.download(&sum)?, &(2 * COUNT * (COUNT - 1) * blocks * threads))
    })
}

/// The host sends 8-byte messages to one warp, with a call for each.
pub(crate) fn from_host(Rig { stream, kernels, stock, .. }: &Rig) -> Result<Comparison, Failure> {
    const COUNT: u32 = 200_000;
    let receive = kernels.receive_words.plan(stream, Blocks::new(1).threads(32))?;
    let bare = stock.kernel(c"receive_from_host", stream, [1, 32])?;
    let slots = stock.host_words::<{ 2 * CAPACITY as usize }>()?;
    let cursors @ [head, .., tail] = stock.host_words::<33>()?;
    let mut sum = stream.zeroed::<u64>(1)?;
    compare(10, |side, samples| {
        stream.fill(&mut sum, 0)?;
        let (sender, receiver) = stream.channel_from_host(CAPACITY)?;
        cursors.iter().for_each(|cursor| cursor.store(0, Ordering::Relaxed));
        stream.synchronize()?;
        samples.time(COUNT, || match side {
            Side::Ours => {
                let work = receive.launch(&receiver, &mut sum)?;
                (0..COUNT.into()).try_for_each(|word| sender.send(&word, Deadline::default()))?;
                drop(sender);
                Ok(work.wait()?)
            }
            Side::Stock => {
                let pointers = [slots.as_ptr(), cursors.as_ptr()];
                let [raw_slots, raw_cursors] = pointers.each_ref().map(argument);
                let [capacity, count] = [&CAPACITY, &COUNT].map(argument);
                let raw_sum = sum.as_raw();
                // SAFETY: these are the kernel's arguments, and the stream is synchronised below.
                unsafe {
                    bare.launch(&mut [raw_slots, capacity, raw_cursors, count, argument(&raw_sum)])
                }?;
                let mut received = 0;
                for word in 0..COUNT {
                    if word - received == CAPACITY {
                        spin_until(|| Ok(tail.load(Ordering::Acquire) != received))?;
                        received = tail.load(Ordering::Acquire);
                    }
                    slots[2 * (word % CAPACITY) as usize].store(word, Ordering::Relaxed);
                    head.store(word + 1, Ordering::Release);
                }
                stock.synchronize(stream)
            }
        })?;
        check_all(side, &stream.download(&sum)?, &(0..COUNT.into()).sum())
    })
}
