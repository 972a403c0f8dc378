//! Barriers and all-reduces, timed over many rounds of one launch.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fmt::Debug;

use bytemuck::Pod;
use gpu_sync::{Buffer, Completion, Config, Cooperative, Stream};
use gpu_sync_examples::Failure;

use crate::measure::{Comparison, Side, check_all, compare};
use crate::rig::{PLACEMENTS, Rig};
use crate::stock::argument;

/// Enough to make the launch's own time negligible.
const ROUNDS: u32 = 2000;
const THREADS: u32 = 256;
/// The samples for each side of each placement.
const TURNS: usize = 4;
/// A page of scratch memory. The stock sums accumulate in its first cells.
const CELLS: usize = 512;

/// What every block of a grid does in each round.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Collective {
    Barrier,
    SumF64,
    RelaxedSumF64,
    RelaxedSumU32,
}

impl Collective {
    /// The most blocks that our kernel can have.
    pub(crate) fn capacity(self, Rig { kernels, stream, .. }: &Rig) -> Result<u32, Failure> {
        let config = Cooperative::largest().threads(THREADS);
        Ok(match self {
            Self::Barrier => kernels.barriers.plan(stream, config)?.capacity(),
            Self::SumF64 => kernels.sums_f64.plan(stream, config)?.capacity(),
            Self::RelaxedSumF64 => kernels.relaxed_sums_f64.plan(stream, config)?.capacity(),
            Self::RelaxedSumU32 => kernels.relaxed_sums_u32.plan(stream, config)?.capacity(),
        })
    }

    pub(crate) fn measure(self, rig: &Rig, blocks: u32) -> Result<Comparison, Failure> {
        let threads = u64::from(blocks * THREADS);
        let rounds = u64::from(ROUNDS);
        let sum = threads * rounds * (threads + rounds - 2) / 2;
        macro_rules! against {
            ($ours:ident, $stock:expr, $expected:expr) => {{
                let plan = |stream: &Stream, config| {
                    let plan = rig.kernels.$ours.plan(stream, config)?;
                    Ok(move |results: &mut Buffer<_>| plan.launch(ROUNDS, results))
                };
                // SAFETY: each stock kernel below takes the rounds, its results and its cells.
                unsafe { rounds_of(rig, blocks, plan, $stock, $expected) }
            }};
        }
        match self {
            Self::Barrier => against!(barriers, c"barriers", ROUNDS),
            Self::SumF64 => against!(sums_f64, c"sums_f64", sum as f64),
            Self::RelaxedSumF64 => against!(relaxed_sums_f64, c"sums_f64", sum as f64),
            Self::RelaxedSumU32 => against!(relaxed_sums_u32, c"sums_u32", sum as u32),
        }
    }
}

/// Compares two kernels whose result for each block must be `expected`.
///
/// # Safety
///
/// The kernel named `stock` takes the rounds, a pointer to a `T` for each block, and one to cells.
unsafe fn rounds_of<
    T: Pod + PartialEq + Debug,
    L: Fn(&mut Buffer<T>) -> gpu_sync::Result<Completion>,
>(
    rig: &Rig,
    blocks: u32,
    plan: impl Fn(&Stream, Config<Cooperative>) -> gpu_sync::Result<L>,
    stock: &CStr,
    expected: T,
) -> Result<Comparison, Failure> {
    // The driver keeps the counter of `grid.sync()`, so each placement has a stream of its own.
    let place = |_| {
        let stream = rig.gpu.stream()?;
        let ours = plan(&stream, Cooperative::blocks(blocks).threads(THREADS))?;
        let stock = rig.stock.kernel(stock, &stream, [blocks, THREADS])?;
        let buffers = [stream.zeroed::<T>(blocks as usize)?, stream.zeroed(CELLS)?];
        Ok((stream, ours, stock, buffers))
    };
    let mut placements = (0..PLACEMENTS).map(place).collect::<Result<Vec<_>, Failure>>()?;

    compare(TURNS, |side, samples| {
        for (stream, ours, stock, [results, cells]) in &mut placements {
            stream.fill(&mut *results, T::zeroed())?;
            stream.fill(&mut *cells, T::zeroed())?;
            let addresses = [results.as_raw(), cells.as_raw()];
            let [raw_results, cells] = addresses.each_ref().map(argument);
            samples.time_on_device(ROUNDS, stream, || match side {
                Side::Ours => Ok(ours(results).map(drop)?),
                // SAFETY: the caller guarantees that the kernel takes these three parameters, and
                // the timing waits for it, so the buffers outlast it.
                Side::Stock => unsafe {
                    stock.launch_cooperative(&mut [argument(&ROUNDS), raw_results, cells])
                },
            })?;
            check_all(side, &stream.download(&*results)?, &expected)?;
        }
        Ok(())
    })
}
