//! The host's cost of queueing kernels and graphs.

#![allow(unsafe_code)]

use gpu_sync::{Blocks, Buffer, Stream};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::bench::{speed, stock};

use crate::measure::{Comparison, Samples, Side, check_all, compare};
use crate::rig::Rig;
use crate::stock::{StockKernel, argument};

/// Enough to include the event that the library records every so many launches, and too few to fill
/// the driver's queue.
pub(crate) const LAUNCHES: u32 = 512;
pub(crate) const THREADS: u32 = 32;
pub(crate) const A: [f32; THREADS as usize] = [1.0; THREADS as usize];
pub(crate) const B: [f32; THREADS as usize] = [2.0; THREADS as usize];
const TURNS: usize = 200;

/// A kernel that adds two buffers to a third.
pub(crate) struct Accumulator {
    plan: speed::accumulate,
    a: Buffer<f32>,
    b: Buffer<f32>,
    sum: Buffer<f32>,
    /// Some libraries track buffers only once a second stream exists.
    _other_stream: Stream,
}

impl Accumulator {
    pub(crate) fn new(Rig { gpu, stream, kernels, .. }: &Rig) -> Result<Self, Failure> {
        let other = gpu.stream()?;
        let a = other.upload(&A)?;
        let b = other.upload(&B)?;
        other.synchronize()?;
        let plan = kernels.accumulate.plan(stream, Blocks::new(1).threads(THREADS))?;
        Ok(Self { plan, a, b, sum: stream.zeroed(A.len())?, _other_stream: other })
    }

    /// Adds a sample of `count` launches.
    pub(crate) fn sample(&mut self, count: u32, samples: &mut Samples) -> Result<(), Failure> {
        self.checked(Side::Ours, count, |Self { plan, a, b, sum, .. }| {
            samples.time(count, || {
                Ok((0..count).try_for_each(|_| plan.launch(&*a, &*b, &mut *sum).map(drop))?)
            })
        })
    }

    /// Clears the sum, and afterwards checks that the kernel has run `launches` times.
    fn checked(
        &mut self,
        side: Side,
        launches: u32,
        enqueue: impl FnOnce(&mut Self) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.plan.stream().fill(&mut self.sum, 0.0)?.wait()?;
        enqueue(self)?;
        check_sums(side, launches, &self.plan.stream().download(&self.sum)?)
    }

    /// # Safety
    ///
    /// `raw` is the stock `accumulate`, and ends before this is dropped.
    unsafe fn launch_raw(&self, raw: &StockKernel, count: u32) -> Result<(), Failure> {
        let addresses = [&self.a, &self.b, &self.sum].map(Buffer::as_raw);
        let [a, b, sum] = addresses.each_ref().map(argument);
        // SAFETY: these are `accumulate`'s arguments, and each buffer has `THREADS` floats. The
        // caller keeps the buffers alive until the kernels end.
        (0..count).try_for_each(|_| unsafe { raw.launch(&mut [a, b, sum, argument(&THREADS)]) })
    }
}

pub(crate) fn check_sums(side: Side, launches: u32, sums: &[f32]) -> Result<(), Failure> {
    check_all(side, sums, &((A[0] + B[0]) * launches as f32))
}

/// Compares our launch with whatever `take_turn` samples.
pub(crate) fn compare_with(
    rig: &Rig,
    mut take_turn: impl FnMut(&mut Accumulator, &mut Samples) -> Result<(), Failure>,
) -> Result<Comparison, Failure> {
    let mut ours = Accumulator::new(rig)?;
    compare(TURNS, |side, samples| match side {
        Side::Ours => ours.sample(LAUNCHES, samples),
        Side::Stock => take_turn(&mut ours, samples),
    })
}

pub(crate) fn kernel(rig: &Rig) -> Result<Comparison, Failure> {
    let raw = rig.stock.kernel(c"accumulate", &rig.stream, [1, THREADS])?;
    compare_with(rig, |buffers, samples| {
        let launch = |buffers: &mut Accumulator| {
            // SAFETY: `raw` is the stock `accumulate`, and `checked` waits for it.
            samples.time(LAUNCHES, || unsafe { buffers.launch_raw(&raw, LAUNCHES) })
        };
        buffers.checked(Side::Stock, LAUNCHES, launch)
    })
}

pub(crate) fn forty_bound_buffers(
    Rig { gpu, stream, stock, .. }: &Rig,
) -> Result<Comparison, Failure> {
    let terms = (0..40).map(|_| stream.upload(&A)).collect::<Result<Vec<_>, _>>()?;
    let plan = stock::load(*gpu)?.accumulate_forty.plan(stream, Blocks::new(1).threads(THREADS))?;
    let ours = plan.bind(std::array::from_fn(|i| (&terms[i]).into()))?;
    let raw = stock.kernel(c"accumulate_forty", stream, [1, THREADS])?;
    let mut sum = stream.zeroed::<f32>(A.len())?;
    let addresses = (std::array::from_fn::<_, 40, _>(|i| terms[i].as_raw()), sum.as_raw());

    compare(TURNS, |side, samples| {
        stream.fill(&mut sum, 0.0)?.wait()?;
        // SAFETY: each buffer has `THREADS` floats, and the download below waits for the kernels.
        let launch = |_| unsafe {
            match side {
                Side::Ours => Ok(ours.launch(&mut sum).map(drop)?),
                Side::Stock => raw.launch(&mut [argument(&addresses.0), argument(&addresses.1)]),
            }
        };
        samples.time(LAUNCHES, || (0..LAUNCHES).try_for_each(launch))?;
        check_all(side, &stream.download(&sum)?, &(40.0 * A[0] * LAUNCHES as f32))
    })
}

pub(crate) fn graph(rig: &Rig) -> Result<Comparison, Failure> {
    const NODES: u32 = 3;
    const REPLAYS: u32 = 128;
    let mut buffers = Accumulator::new(rig)?;
    let mut ours = rig.stream.graph()?;
    for _ in 0..NODES {
        ours.launch(buffers.plan.call(&buffers.a, &buffers.b, &mut buffers.sum))?;
    }
    let ours = ours.finish()?;
    let kernel = rig.stock.kernel(c"accumulate", &rig.stream, [1, THREADS])?;
    // SAFETY: `kernel` is the stock `accumulate`, and a capture runs nothing.
    let raw = rig.stock.capture(&rig.stream, || unsafe { buffers.launch_raw(&kernel, NODES) })?;

    compare(2 * TURNS, |side, samples| {
        let replay = |_| match side {
            Side::Ours => Ok(ours.replay().map(drop)?),
            // SAFETY: `checked` waits for the replays, so the buffers outlast them.
            Side::Stock => unsafe { raw.launch() },
        };
        buffers.checked(side, NODES * REPLAYS, |_| {
            samples.time(REPLAYS, || (0..REPLAYS).try_for_each(replay))
        })
    })
}
