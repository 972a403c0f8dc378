//! A graph of kernels that each start while the one before is finishing.

#![allow(unsafe_code)]

use std::mem;

use gpu_sync::Blocks;
use gpu_sync_examples::Failure;

use crate::measure::{Comparison, Side, check_all, compare};
use crate::rig::Rig;
use crate::stock::argument;

/// It is even, so that a replay ends in the vector that it began with.
const LAYERS: u32 = 16;
/// `kLayerWidth` and `kLayerThreads` in `layer.cuh`.
const WIDTH: usize = 2048;
const THREADS: u32 = 256;
/// A warp computes one row.
const BLOCKS: u32 = WIDTH as u32 * 32 / THREADS;
const REPLAYS: u32 = 32;
const TURNS: usize = 100;

pub(crate) fn graph(Rig { stream, kernels, stock, .. }: &Rig) -> Result<Comparison, Failure> {
    // Each layer takes the mean of its input, and adds 1.
    let matrix = vec![1.0 / WIDTH as f32; WIDTH * WIDTH];
    let matrices = (0..LAYERS).map(|_| stream.upload(&matrix)).collect::<Result<Vec<_>, _>>()?;
    let mut x = stream.zeroed::<f32>(WIDTH)?;
    let mut y = stream.zeroed::<f32>(WIDTH)?;

    let plan = kernels.layer.plan(stream, Blocks::new(BLOCKS).threads(THREADS))?;
    let mut ours = stream.graph()?;
    for matrix in &matrices {
        // SAFETY: the buffers are whole and of those lengths, and there is a warp for each row.
        ours.launch(unsafe { plan.call(matrix, &x, &mut y) })?;
        mem::swap(&mut x, &mut y);
    }
    let ours = ours.finish()?;

    let kernel = stock.kernel(c"layer", stream, [BLOCKS, THREADS])?;
    stream.synchronize()?;
    let raw = stock.capture(stream, || {
        for matrix in &matrices {
            let addresses = [matrix.as_raw(), x.as_raw(), y.as_raw()];
            let arguments = &mut addresses.each_ref().map(argument);
            // SAFETY: these are the stock `layer`'s arguments, and a capture runs nothing.
            unsafe { kernel.launch_dependent(arguments) }?;
            mem::swap(&mut x, &mut y);
        }
        Ok(())
    })?;

    compare(TURNS, |side, samples| {
        stream.fill(&mut x, 0.0)?;
        let replay = |_| match side {
            Side::Ours => Ok(ours.replay().map(drop)?),
            // SAFETY: the download below waits for the replays, so the buffers outlast them.
            Side::Stock => unsafe { raw.launch() },
        };
        samples.time_on_device(REPLAYS, stream, || (0..REPLAYS).try_for_each(replay))?;
        check_all(side, &stream.download(&x)?, &((LAYERS * REPLAYS) as f32))
    })
}
