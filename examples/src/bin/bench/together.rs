//! Kernels that run at the same time, and communicate.

#![allow(unsafe_code)]

use gpu_sync::{Blocks, Buffer, Cooperative, Group};
use gpu_sync_examples::Failure;
use gpu_sync_examples::pipeline::Pipeline;

use crate::measure::{Comparison, Side, check_all, compare};
use crate::rig::{PLACEMENTS, Rig};
use crate::stock::argument;

/// A round trip between two kernels.
pub(crate) fn signal(Rig { gpu, stream, kernels, stock }: &Rig) -> Result<Comparison, Failure> {
    const ROUNDS: u32 = 10_000;
    const LEADS: [u32; 2] = [0, 1];
    const PAGE: usize = 1024;
    let streams = [&gpu.stream()?, stream];
    let plan = |side: usize| kernels.ping_pong.plan(streams[side], Blocks::new(1).threads(1));
    let raw = |side: usize| stock.kernel(c"ping_pong", streams[side], [1, 1]);
    let ours = [plan(0)?, plan(1)?];
    let raw = [raw(0)?, raw(1)?];
    let mut completed = [streams[0].zeroed(1)?, streams[1].zeroed(1)?];
    let place = |_| {
        let words = [stream.zeroed::<u32>(PAGE)?, stream.zeroed(PAGE)?];
        Ok(([stream.signals(1)?, stream.signals(1)?], words))
    };
    let mut placements = (0..PLACEMENTS).map(place).collect::<Result<Vec<_>, Failure>>()?;

    compare(3, |side, samples| {
        for (signals, words) in &mut placements {
            for index in 0..2 {
                stream.reset(&signals[index].0)?;
                stream.fill(&mut words[index], 0)?;
                stream.fill(&mut completed[index], 0)?.wait()?;
            }
            let mut launch = |own: usize| match side {
                Side::Ours => {
                    let incoming = &signals[own].1;
                    let outgoing = &signals[1 - own].0;
                    Ok(ours[own]
                        .launch(incoming, outgoing, LEADS[own], ROUNDS, &mut completed[own])
                        .map(drop)?)
                }
                Side::Stock => {
                    let addresses =
                        [&words[own], &words[1 - own], &completed[own]].map(Buffer::as_raw);
                    let [incoming, outgoing, completed] = addresses.each_ref().map(argument);
                    let lead = argument(&LEADS[own]);
                    let rounds = argument(&ROUNDS);
                    // SAFETY: those are the kernel's arguments, and the downloads below wait for
                    // it.
                    unsafe { raw[own].launch(&mut [incoming, outgoing, lead, rounds, completed]) }
                }
            };
            launch(0)?;
            samples.time_on_device(ROUNDS, stream, || launch(1))?;
            for (stream, completed) in streams.iter().zip(&completed) {
                check_all(side, &stream.download(completed)?, &ROUNDS)?;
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
