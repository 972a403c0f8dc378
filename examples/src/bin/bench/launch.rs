//! The host's cost of queueing a kernel.

#![allow(unsafe_code)]

use std::time::Instant;

use gpu_sync::Blocks;
use gpu_sync_examples::Failure;

use crate::Bench;
use crate::measure::{Comparison, Side, check_all, compare};
use crate::stock::argument;

/// Enough to take in the library's periodic marker, and too few to fill the driver's queue.
const LAUNCHES: u32 = 512;
const THREADS: u32 = 32;

pub(crate) fn enqueue(
    Bench { gpu, stream, kernels, stock }: &Bench,
) -> Result<Comparison, Failure> {
    // Some libraries track buffers only once a second stream exists.
    let other_stream = gpu.stream()?;
    let a = other_stream.upload(&[1.0f32; THREADS as usize])?;
    let b = other_stream.upload(&[2.0f32; THREADS as usize])?;
    let mut sum = stream.zeroed::<f32>(THREADS as usize)?;
    other_stream.synchronize()?;
    let ours = kernels.accumulate.plan(stream, Blocks::new(1).threads(THREADS))?;
    let raw = stock.kernel(c"accumulate", stream, [1, THREADS])?;
    let addresses = [a.as_raw(), b.as_raw(), sum.as_raw()];

    compare(LAUNCHES, |side| {
        stream.fill(&mut sum, 0.0)?.wait()?;
        let start = Instant::now();
        for _ in 0..LAUNCHES {
            if side == Side::Ours {
                ours.launch(&a, &b, &mut sum)?;
            } else {
                let [a, b, sum] = addresses.each_ref().map(argument);
                // SAFETY: each buffer has `THREADS` floats, and the download below waits for this.
                unsafe { raw.launch(&mut [a, b, sum, argument(&THREADS)]) }?;
            }
        }
        let time = start.elapsed();
        check_all(side, &stream.download(&sum)?, &(3.0 * LAUNCHES as f32))?;
        Ok(time)
    })
}
