//! Moving data between the blocks of a grid, round after round.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem;

use gpu_sync::{Buffer, Cooperative, Stream};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::bench::exchanges;
use gpu_sync_kernels::{STRIP_ROWS, STRIP_WIDTH, heat};

use crate::measure::{Comparison, Side, check_same, compare};
use crate::rig::{PLACEMENTS, Rig};
use crate::rounds::{Job, ROUNDS, THREADS};
use crate::stock::argument;

/// `kMaxGatherBlocks`, `kGatheredWords` and `kRecurrentWidth` in `exchange_jobs.cuh`.
const MAX_BLOCKS: u32 = 192;
const GATHERED_WORDS: usize = 12;
const WIDTH: usize = 1024;

fn random_floats(count: usize, scale: f32) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(|_| (2.0 * random.f32() - 1.0) * scale).collect()
}

pub(crate) fn halo_against_a_barrier(rig: &Rig) -> Result<Comparison, Failure> {
    halo(rig, c"spread_by_barrier")
}

pub(crate) fn halo_against_flags(rig: &Rig) -> Result<Comparison, Failure> {
    halo(rig, c"spread_by_flags")
}

fn halo(rig: &Rig, stock: &CStr) -> Result<Comparison, Failure> {
    let blocks = rig.sms();
    let row = (blocks * STRIP_WIDTH) as usize;
    let kernel = heat::load(rig.gpu)?.spread;
    let plan = |stream: &Stream, config| {
        let plan = kernel.plan(stream, config)?;
        let edges = stream.exchange(2 * row)?;
        Ok(move |plate: &mut Buffer<f32>| plan.launch(&edges, ROUNDS, plate))
    };
    let initial = random_floats(row * STRIP_ROWS as usize, 100.0);
    // SAFETY: both stock kernels have a strip for each block. Their scratch memory holds two sets of
    // two rows for each, and a flag.
    unsafe {
        Job { blocks, scratch_words: 5 * row, initial, expected: None }.measure(rig, plan, stock)
    }
}

/// A job that gives each thread a checksum.
fn checksums(rig: &Rig) -> Job<u32> {
    let blocks = rig.sms().min(MAX_BLOCKS);
    let scratch_words = 2 * MAX_BLOCKS as usize * GATHERED_WORDS;
    Job { blocks, scratch_words, initial: vec![0; (blocks * THREADS) as usize], expected: None }
}

pub(crate) fn all_gather(rig: &Rig) -> Result<Comparison, Failure> {
    let job = checksums(rig);
    let cells = job.blocks as usize * GATHERED_WORDS / 3;
    let kernel = exchanges::load(rig.gpu)?.all_gather;
    let plan = |stream: &Stream, config| {
        let plan = kernel.plan(stream, config)?;
        let cells = stream.exchange(cells)?;
        // SAFETY: there are four cells for each of at most 192 blocks.
        Ok(move |results: &mut Buffer<u32>| unsafe { plan.launch(&cells, ROUNDS, results) })
    };
    // SAFETY: it has a result for each thread, and two sets of each block's words.
    unsafe { job.measure(rig, plan, c"all_gather") }
}

pub(crate) fn scan(rig: &Rig) -> Result<Comparison, Failure> {
    let kernel = exchanges::load(rig.gpu)?.scans;
    let plan = |stream: &Stream, config| {
        let plan = kernel.plan(stream, config)?;
        Ok(move |results: &mut Buffer<u32>| plan.launch(ROUNDS, results))
    };
    // SAFETY: it has a result for each thread, and two sets of 256 words.
    unsafe { checksums(rig).measure(rig, plan, c"scans") }
}

pub(crate) fn recurrent(Rig { gpu, stream, stock, .. }: &Rig) -> Result<Comparison, Failure> {
    // A warp computes one row.
    const BLOCKS: u32 = WIDTH as u32 * 32 / THREADS;
    let matrix = stream.upload(&random_floats(WIDTH * WIDTH, 0.08))?;
    let mut state = stream.zeroed::<f32>(WIDTH)?;
    let other = stream.zeroed::<f32>(WIDTH)?;
    let config = Cooperative::blocks(BLOCKS).threads(THREADS);
    let ours = exchanges::load(*gpu)?.recurrent.plan(stream, config)?;
    let placements =
        (0..PLACEMENTS).map(|_| stream.exchange(WIDTH)).collect::<Result<Vec<_>, _>>()?;

    let kernel = stock.kernel(c"recurrent_step", stream, [BLOCKS, THREADS])?;
    stream.synchronize()?;
    let [mut from, mut to] = [state.as_raw(), other.as_raw()];
    // The number of steps is even, so the last writes `state`.
    let graph = stock.capture(stream, || {
        for _ in 0..ROUNDS {
            let addresses = [matrix.as_raw(), from, to];
            // SAFETY: these are the kernel's arguments, and a capture runs nothing.
            unsafe { kernel.launch_dependent(&mut addresses.each_ref().map(argument)) }?;
            mem::swap(&mut from, &mut to);
        }
        Ok(())
    })?;

    let mut expected = None;
    compare(2, |side, samples| {
        for cells in &placements {
            stream.fill(&mut state, 0.5)?;
            // SAFETY: the shapes are those that both kernels need, and the timing waits for them, so
            // the buffers outlast them.
            samples.time_on_device(ROUNDS, stream, || unsafe {
                match side {
                    Side::Ours => Ok(ours.launch(cells, &matrix, ROUNDS, &mut state).map(drop)?),
                    Side::Stock => graph.launch(),
                }
            })?;
            check_same(side, stream.download(&state)?, &mut expected)?;
        }
        Ok(())
    })
}
