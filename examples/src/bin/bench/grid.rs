//! Barriers and all-reduces, timed over many rounds of one launch.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fmt::Debug;

use gpu_sync::{Buffer, Completion, Cooperative, Pod};
use gpu_sync_examples::Failure;

use crate::Bench;
use crate::measure::{Comparison, Side, check_all, compare, on_device};
use crate::stock::argument;

/// Enough to make the launch's own time negligible.
const ROUNDS: u32 = 2000;
const THREADS: u32 = 256;

pub(crate) fn barrier(bench: &Bench) -> Result<Comparison, Failure> {
    let blocks = bench.gpu.limits().sms();
    let config = Cooperative::blocks(blocks).threads(THREADS);
    let ours = bench.kernels.barriers.plan(&bench.stream, config)?;
    // SAFETY: that kernel takes the rounds, and a `u32` for each block.
    unsafe { rounds(bench, blocks, c"barriers", ROUNDS, |passed| ours.launch(ROUNDS, passed)) }
}

pub(crate) fn relaxed_sum_f64(bench: &Bench) -> Result<Comparison, Failure> {
    let blocks = bench.gpu.limits().sms();
    let config = Cooperative::blocks(blocks).threads(THREADS);
    let ours = bench.kernels.relaxed_sums_f64.plan(&bench.stream, config)?;
    let total = sum_of_ranks_and_rounds(blocks) as f64;
    // SAFETY: that kernel takes the rounds, and an `f64` for each block.
    unsafe { rounds(bench, blocks, c"sums_f64", total, |totals| ours.launch(ROUNDS, totals)) }
}

fn sum_of_ranks_and_rounds(blocks: u32) -> u64 {
    let (threads, rounds) = (u64::from(blocks * THREADS), u64::from(ROUNDS));
    threads * rounds * (threads + rounds - 2) / 2
}

/// Compares two kernels that leave `expected` for each block.
///
/// # Safety
///
/// The kernel named `stock` takes the rounds, and a pointer to a `T` for each block.
unsafe fn rounds<T: Pod + PartialEq + Debug>(
    bench: &Bench,
    blocks: u32,
    stock: &CStr,
    expected: T,
    ours: impl Fn(&mut Buffer<T>) -> gpu_sync::Result<Completion>,
) -> Result<Comparison, Failure> {
    let stream = &bench.stream;
    let stock = bench.stock.kernel(stock, stream, [blocks, THREADS])?;
    let mut results = stream.zeroed(blocks as usize)?;
    let address = results.as_raw();
    compare(ROUNDS, |side| {
        stream.fill(&mut results, T::zeroed())?;
        let time = on_device(stream, || match side {
            Side::Ours => Ok(ours(&mut results).map(drop)?),
            // SAFETY: the caller vouches for the parameters, and the timing waits for the kernel.
            Side::Stock => unsafe {
                stock.launch_cooperative(&mut [argument(&ROUNDS), argument(&address)])
            },
        })?;
        check_all(side, &stream.download(&results)?, &expected)?;
        Ok(time)
    })
}
