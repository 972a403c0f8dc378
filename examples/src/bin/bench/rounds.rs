//! Timing many rounds of one cooperative launch.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fmt::Debug;

use bytemuck::Pod;
use gpu_sync::{Buffer, Completion, Config, Cooperative, Stream};
use gpu_sync_examples::Failure;

use crate::measure::{Comparison, Side, check_same, compare};
use crate::rig::{PLACEMENTS, Rig};
use crate::stock::argument;

/// Enough to make the launch's own time negligible.
pub(crate) const ROUNDS: u32 = 2000;
pub(crate) const THREADS: u32 = 256;
/// The samples for each side of each placement.
pub(crate) const TURNS: usize = 4;

/// What two kernels must both make of one buffer.
pub(crate) struct Job<T> {
    pub(crate) blocks: u32,
    /// The zeroed 32-bit words that the stock kernel needs.
    pub(crate) scratch_words: usize,
    pub(crate) initial: Vec<T>,
    /// With none, every run must give what the first did.
    pub(crate) expected: Option<Vec<T>>,
}

impl<T: Pod + PartialEq + Debug> Job<T> {
    /// # Safety
    ///
    /// The kernel named `stock` takes the rounds, the buffer and the scratch memory, and stays within
    /// those.
    pub(crate) unsafe fn measure<L: Fn(&mut Buffer<T>) -> gpu_sync::Result<Completion>>(
        mut self,
        rig: &Rig,
        plan: impl Fn(&Stream, Config<Cooperative>) -> gpu_sync::Result<L>,
        stock: &CStr,
    ) -> Result<Comparison, Failure> {
        // The driver keeps the counter of `grid.sync()`, so each placement has a stream of its own.
        let place = |_| {
            let stream = rig.gpu.stream()?;
            let ours = plan(&stream, Cooperative::blocks(self.blocks).threads(THREADS))?;
            let stock = rig.stock.kernel(stock, &stream, [self.blocks, THREADS])?;
            let results = stream.upload(&self.initial)?;
            let scratch = stream.zeroed::<u32>(self.scratch_words)?;
            Ok((stream, ours, stock, results, scratch))
        };
        let mut placements = (0..PLACEMENTS).map(place).collect::<Result<Vec<_>, Failure>>()?;

        compare(TURNS, |side, samples| {
            for (stream, ours, stock, results, scratch) in &mut placements {
                stream.write(&self.initial, &mut *results)?;
                stream.fill(&mut *scratch, 0)?;
                let addresses = [results.as_raw(), scratch.as_raw()];
                let [raw_results, scratch] = addresses.each_ref().map(argument);
                samples.time_on_device(ROUNDS, stream, || match side {
                    Side::Ours => Ok(ours(results).map(drop)?),
                    // SAFETY: the caller guarantees that the kernel takes these three parameters,
                    // and the timing waits for it, so the buffers outlast it.
                    Side::Stock => unsafe {
                        stock.launch_cooperative(&mut [argument(&ROUNDS), raw_results, scratch])
                    },
                })?;
                check_same(side, stream.download(&*results)?, &mut self.expected)?;
            }
            Ok(())
        })
    }
}
