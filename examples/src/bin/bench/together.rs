//! Kernels that run at the same time, and communicate.

#![allow(unsafe_code)]

use gpu_sync::{Blocks, Buffer, Cooperative, Group, Stream};
use gpu_sync_examples::Failure;
use gpu_sync_examples::pipeline::Pipeline;
use gpu_sync_kernels::bench::exchanges;

use crate::measure::{Comparison, Samples, Side, check_all, compare};
use crate::rig::{PLACEMENTS, Rig};
use crate::stock::argument;

const ROUND_TRIPS: u32 = 10_000;
const LEADS: [u32; 2] = [0, 1];

/// A signal's round trip between two kernels.
pub(crate) fn signal(rig @ Rig { gpu, stream, kernels, .. }: &Rig) -> Result<Comparison, Failure> {
    let streams = [&gpu.stream()?, stream];
    let plan = |side: usize| kernels.ping_pong.plan(streams[side], Blocks::new(1).threads(1));
    let plans = [plan(0)?, plan(1)?];
    let place = |_| Ok([stream.signals(1)?, stream.signals(1)?]);
    let placements = (0..PLACEMENTS).map(place).collect::<Result<Vec<_>, Failure>>()?;
    round_trips(rig, streams, |placement, completed, samples| {
        let signals = &placements[placement];
        for (notifier, _) in signals {
            stream.reset(notifier)?.wait()?;
        }
        let mut launch = |own: usize| {
            let incoming = &signals[own].1;
            let outgoing = &signals[1 - own].0;
            plans[own].launch(incoming, outgoing, LEADS[own], ROUND_TRIPS, &mut completed[own])?;
            Ok(())
        };
        launch(0)?;
        samples.time_on_device(ROUND_TRIPS, stream, || launch(1))
    })
}

/// A value's round trip between two kernels.
pub(crate) fn message(rig @ Rig { gpu, stream, .. }: &Rig) -> Result<Comparison, Failure> {
    let plan = exchanges::load(*gpu)?.send_and_reply.plan(stream, Blocks::new(1).threads(1))?;
    let group = Group::new(stream, &[&plan, &plan])?;
    let placements = (0..PLACEMENTS).map(|_| stream.exchange(64)).collect::<Result<Vec<_>, _>>()?;
    round_trips(rig, [&gpu.stream()?, stream], |placement, [first, second], samples| {
        let cells = &placements[placement];
        let calls =
            [plan.call(cells, 0, ROUND_TRIPS, first), plan.call(cells, 1, ROUND_TRIPS, second)];
        samples.time_on_device(ROUND_TRIPS, stream, || Ok(group.launch(calls).map(drop)?))
    })
}

/// Compares `time_ours` with bare flags, in kernels on those streams. It is given the number of a
/// placement, and a word for each kernel's count of round trips.
fn round_trips(
    Rig { stream, stock, .. }: &Rig,
    streams: [&Stream; 2],
    time_ours: impl Fn(usize, &mut [Buffer<u32>; 2], &mut Samples) -> Result<(), Failure>,
) -> Result<Comparison, Failure> {
    const PAGE: usize = 1024;
    let raw = |side: usize| stock.kernel(c"ping_pong", streams[side], [1, 1]);
    let raw = [raw(0)?, raw(1)?];
    let mut completed = [streams[0].zeroed(1)?, streams[1].zeroed(1)?];
    let place = |_| Ok([stream.zeroed::<u32>(PAGE)?, stream.zeroed(PAGE)?]);
    let mut placements = (0..PLACEMENTS).map(place).collect::<Result<Vec<_>, Failure>>()?;

    compare(3, |side, samples| {
        for (placement, words) in placements.iter_mut().enumerate() {
            for index in 0..2 {
                stream.fill(&mut words[index], 0)?;
                stream.fill(&mut completed[index], 0)?.wait()?;
            }
            if side == Side::Ours {
                time_ours(placement, &mut completed, samples)?;
            } else {
                let launch = |own: usize| {
                    let addresses =
                        [&words[own], &words[1 - own], &completed[own]].map(Buffer::as_raw);
                    let [incoming, outgoing, completed] = addresses.each_ref().map(argument);
                    let lead = argument(&LEADS[own]);
                    let rounds = argument(&ROUND_TRIPS);
                    // SAFETY: those are the kernel's arguments, and the downloads below wait for it.
                    unsafe { raw[own].launch(&mut [incoming, outgoing, lead, rounds, completed]) }
                };
                launch(0)?;
                samples.time_on_device(ROUND_TRIPS, stream, || launch(1))?;
            }
            for (stream, completed) in streams.iter().zip(&completed) {
                check_all(side, &stream.download(completed)?, &ROUND_TRIPS)?;
            }
        }
        Ok(())
    })
}

/// Two grids that share one barrier, from their launch until the host knows that both have ended.
pub(crate) fn group(
    rig @ Rig { gpu, stream, kernels, stock }: &Rig,
) -> Result<Comparison, Failure> {
    const THREADS: u32 = 256;
    let small = (rig.sms() * 20).div_ceil(132);
    let blocks = [rig.sms() - small, small];
    let streams = [stream, &gpu.stream()?];
    let plan =
        |i: usize| kernels.sync_group.plan(stream, Cooperative::blocks(blocks[i]).threads(THREADS));
    let raw = |i: usize| stock.kernel(c"sync_group", streams[i], [blocks[i], THREADS]);
    let plans = [plan(0)?, plan(1)?];
    let raw = [raw(0)?, raw(1)?];
    let ours = Group::new(stream, &[&plans[0], &plans[1]])?;
    let mut passed = [stream.zeroed(blocks[0] as usize)?, stream.zeroed(blocks[1] as usize)?];
    let arrivals = stream.zeroed::<u32>(1)?;
    let mut round = 0u32;
    let mut target = 0u32;
    stream.synchronize()?;

    compare(100, |side, samples| {
        for _ in 0..50 {
            round += 1;
            samples.time(1, || {
                if side == Side::Ours {
                    let [large, small] = &mut passed;
                    return Ok(ours
                        .launch([plans[0].call(round, large), plans[1].call(round, small)])?
                        .wait()?);
                }
                target += rig.sms();
                for (kernel, passed) in raw.iter().zip(&passed) {
                    let addresses = [arrivals.as_raw(), passed.as_raw()];
                    let [arrivals, passed] = addresses.each_ref().map(argument);
                    // SAFETY: those are the kernel's arguments, and its stream is synchronised
                    // below.
                    unsafe {
                        kernel.launch(&mut [arrivals, argument(&target), argument(&round), passed])
                    }?;
                }
                streams.iter().try_for_each(|stream| stock.synchronize(stream))
            })?;
        }
        passed.iter().try_for_each(|passed| check_all(side, &stream.download(passed)?, &round))
    })
}

pub(crate) fn overlap(rig: &Rig) -> Result<Comparison, Failure> {
    const TILES_PER_SM: u32 = 56;
    let mut pipeline = Pipeline::new(rig.gpu, TILES_PER_SM)?;
    // The first setting is made from far away, and so is rough.
    (0..2).try_for_each(|_| pipeline.balance())?;
    compare(30, |side, samples| {
        let time = match side {
            Side::Ours => pipeline.run_together()?,
            Side::Stock => pipeline.run_in_turn()?.iter().sum(),
        };
        samples.add(time, 1);
        Ok(())
    })
}
