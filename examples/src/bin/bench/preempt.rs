//! A job of 500 µs items, with a yield point every 10 µs. Each block fills an SM, as a tile of a
//! large matrix product does, and so does the urgent kernel's.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use gpu_sync::{Blocks, Buffer, Deadline, Footprint, Items, Priority};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::bench::{Workload, speed};

use crate::measure::{Comparison, Samples, Side, check_all, compare, spin_until};
use crate::rig::Rig;
use crate::stock::{StockKernel, argument};

const THREADS: u32 = 1024;
const ITEM: Duration = Duration::from_micros(500);
const STEPS: u32 = 50;

/// Enough shared memory that only one block fits on an SM.
fn shared_memory(rig: &Rig) -> usize {
    rig.gpu.limits().shared_memory_per_sm() * 3 / 5
}

/// The same items as a job and as a plain grid.
struct Work<'a> {
    rig: &'a Rig,
    job: speed::run_workload,
    grid: StockKernel,
    workload: Workload,
    sums: Buffer<u32>,
}

impl<'a> Work<'a> {
    /// Enough items to fill the device `waves` times, the last time by half.
    fn new(rig @ Rig { stream, kernels, stock, .. }: &'a Rig, waves: u32) -> Result<Self, Failure> {
        let items = waves * rig.sms() - rig.sms() / 2;
        let shared = shared_memory(rig);
        let config = Items::new(items.into()).threads(THREADS).shared_memory(shared);
        let mut work = Self {
            rig,
            job: kernels.run_workload.plan(stream, config)?,
            grid: stock
                .kernel(c"run_workload", stream, [items, THREADS])?
                .with_shared_memory(shared)?,
            workload: Workload { steps: STEPS, length: 256, factor: 0x9e37_79b1 },
            sums: stream.zeroed(items as usize)?,
        };
        let mut wave = Samples::default();
        (0..9).try_for_each(|_| wave.time_on_device(waves, stream, || work.launch_grid()))?;
        let stretch = ITEM.as_secs_f64() * 1e6 / wave.percentile(50);
        work.workload.length = (f64::from(work.workload.length / 16) * stretch).round() as u32 * 16;
        Ok(work)
    }

    fn launch_grid(&self) -> Result<(), Failure> {
        // SAFETY: there is a sum for each block, and they are freed in stream order.
        unsafe { self.grid.launch(&mut [argument(&self.workload), argument(&self.sums.as_raw())]) }
    }

    /// Clears the sums, and afterwards checks that every item was done once.
    fn checked(
        &mut self,
        side: Side,
        run: impl FnOnce(&mut Self) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.rig.stream.fill(&mut self.sums, 0)?.wait()?;
        run(self)?;
        // The steps repeat `x * factor + 1`, so they fold into one multiplication and one addition.
        let Workload { steps, length, factor } = self.workload;
        let addend =
            (0..steps * length).fold(0, |sum: u32, _| sum.wrapping_mul(factor).wrapping_add(1));
        let ranks = factor.wrapping_pow(steps * length).wrapping_mul(2 * THREADS * (THREADS + 2));
        let expected = ranks.wrapping_add(addend.wrapping_mul(4 * THREADS));
        check_all(side, &self.rig.stream.download(&self.sums)?, &expected)
    }
}

/// The whole job, undisturbed, from its launch until the host knows that it has ended.
pub(crate) fn overhead(rig: &Rig) -> Result<Comparison, Failure> {
    let mut work = Work::new(rig, 100)?;
    compare(10, |side, samples| {
        work.checked(side, |work| {
            samples.time(1, || match side {
                Side::Ours => {
                    let job = work.job.launch(work.workload, &mut work.sums)?;
                    spin_until(|| Ok(job.is_done()?))?;
                    Ok(job.wait()?)
                }
                Side::Stock => work.launch_grid().and_then(|()| rig.stock.synchronize(&rig.stream)),
            })
        })
    })
}

/// From a random moment until the host sees that an urgent kernel, of one such block, has started.
pub(crate) fn latency(rig @ Rig { gpu, kernels, stock, .. }: &Rig) -> Result<Comparison, Failure> {
    let mut work = Work::new(rig, 6)?;
    let urgent = gpu.stream_with_priority(Priority::HIGHEST)?;
    let config = Blocks::new(1).threads(THREADS).shared_memory(shared_memory(rig));
    let mark_start = kernels.mark_start.plan(&urgent, config)?;
    let started = gpu.device_word(0)?;
    let raw_mark_start = stock
        .kernel(c"mark_start", &urgent, [1, THREADS])?
        .with_shared_memory(shared_memory(rig))?;
    let [raw_started] = stock.host_words()?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut sequence = 0;
    let mut wait_at_random = || {
        let until = Instant::now() + ITEM.mul_f64(1.0 + 3.0 * random.f64());
        spin_until(|| Ok(Instant::now() >= until)).map(|()| until)
    };

    compare(300, |side, samples| {
        sequence += 1;
        work.checked(side, |work| match side {
            Side::Ours => {
                let job = work.job.launch(work.workload, &mut work.sums)?;
                let start = wait_at_random()?;
                job.interrupt(Footprint::Blocks(work.job.capacity() - 1), || {
                    let launched = mark_start.launch(&started, sequence)?;
                    started.wait_until(|now| now == sequence, Deadline::default())?;
                    samples.add(start.elapsed(), 1);
                    Ok(launched)
                })?;
                Ok(job.wait()?)
            }
            Side::Stock => {
                let start = work.launch_grid().and_then(|()| wait_at_random())?;
                // SAFETY: the kernel takes a pointer to a word, which is never freed, and a value.
                unsafe {
                    raw_mark_start.launch(&mut [argument(&raw_started), argument(&sequence)])
                }?;
                spin_until(|| Ok(raw_started.load(Ordering::Relaxed) == sequence))?;
                samples.add(start.elapsed(), 1);
                stock.synchronize(&urgent)
            }
        })
    })
}
