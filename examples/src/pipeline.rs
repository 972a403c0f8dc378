//! A transfer stage and a compute stage, run together on two partitions or in turn on the device.

use std::time::Duration;

use gpu_sync::{Buffer, Cooperative, Gpu, Group, Pinned, Stream};
use gpu_sync_kernels::{TILE_WORDS, Tile, overlap};

use crate::Failure;

const THREADS: u32 = 1024;
const FACTOR: u32 = 0x9e37_79b1;

/// The two stages, with their input in host memory.
#[derive(Debug)]
pub struct Pipeline {
    stream: Stream,
    pull: overlap::pull,
    compute: overlap::compute,
    group: Group,
    pull_all: overlap::pull_all,
    compute_all: overlap::compute_all,
    input: Buffer<[u32; 4], Pinned>,
    copy: Buffer<[u32; 4]>,
    input_sums: Vec<u32>,
    sums: Buffer<u32>,
    sms: [Buffer<u32>; 2],
    /// The arithmetic done on each word.
    rounds: u32,
}

impl Pipeline {
    /// Gives about 20 SMs in 132 to the transfer, and makes `tiles_per_sm` tiles for each SM.
    pub fn new(gpu: Gpu, tiles_per_sm: u32) -> Result<Self, Failure> {
        let kernels = overlap::load(gpu)?;
        let stream = gpu.stream()?;
        let sms = gpu.limits().sms();
        let ([transfer], rest) = gpu.partition([(sms * 20).div_ceil(132)])?;
        let config = Cooperative::one_block_per_sm().threads(THREADS);
        let pull = kernels.pull.plan(&transfer.stream()?, config)?;
        let compute = kernels.compute.plan(&rest.stream()?, config)?;
        let everywhere = Cooperative::largest().threads(THREADS);

        let tiles = (sms * tiles_per_sm) as usize;
        let quads = TILE_WORDS / 4;
        let mut input = gpu.pinned(tiles * quads)?;
        let mut input_sums = Vec::new();
        for first in (0..tiles).map(|tile| tile * quads) {
            let quad = |at: usize| [0, 1, 2, 3].map(|i| (at as u32).wrapping_pow(2).rotate_left(i));
            let tile: Vec<_> = (first..first + quads).map(quad).collect();
            input_sums.push(tile.as_flattened().iter().copied().fold(0, u32::wrapping_add));
            input.write_at(first, &tile)?;
        }
        Ok(Self {
            group: Group::new(&stream, &[&pull, &compute])?,
            pull_all: kernels.pull_all.plan(&stream, everywhere)?,
            compute_all: kernels.compute_all.plan(&stream, everywhere)?,
            copy: stream.zeroed(input.len())?,
            sums: stream.zeroed(tiles)?,
            sms: [stream.zeroed(pull.blocks())?, stream.zeroed(compute.blocks())?],
            rounds: if gpu.is_simulated() { 2 } else { 1000 },
            stream,
            pull,
            compute,
            input,
            input_sums,
        })
    }

    /// Sets the rounds so that the stages take about as long as each other. On the whole device,
    /// computing is then faster than the transfer by some factor. In its partition it is slower by
    /// the same factor.
    ///
    /// The bus may be shared with other devices, so that takes the median of several runs.
    pub fn balance(&mut self) -> Result<(), Failure> {
        const RUNS: usize = 5;
        let runs = (0..RUNS).map(|_| self.run_in_turn()).collect::<Result<Vec<_>, _>>()?;
        let mut ratios: Vec<_> =
            runs.iter().map(|[transfer, compute]| transfer.div_duration_f64(*compute)).collect();
        ratios.sort_by(f64::total_cmp);
        let share = self.compute.blocks() as f64 / f64::from(self.stream.sms());
        self.rounds = (f64::from(self.rounds) * ratios[RUNS / 2] * share.sqrt()).ceil() as u32;
        Ok(())
    }

    /// Runs each stage on the whole device, checks the result, and gives each one's time.
    pub fn run_in_turn(&mut self) -> Result<[Duration; 2], Failure> {
        let start = self.stream.fill(&mut self.sums, 0).and_then(|_| self.stream.record_event())?;
        self.pull_all.launch(&self.input, &mut self.copy)?;
        let middle = self.stream.record_event()?;
        self.compute_all.launch(&self.copy, FACTOR, self.rounds, &mut self.sums)?;
        let times =
            [middle.elapsed_since(&start)?, self.stream.record_event()?.elapsed_since(&middle)?];
        self.check().map(|()| times)
    }

    /// Runs the stages together, checks the result, and gives their time.
    pub fn run_together(&mut self) -> Result<Duration, Failure> {
        let (sender, receiver) = self.stream.channel::<Tile>(4 * self.stream.sms())?;
        let [pull_sms, compute_sms] = &mut self.sms;
        let start = self.stream.fill(&mut self.sums, 0).and_then(|_| self.stream.record_event())?;
        self.group.launch([
            self.pull.call(&self.input, &sender, pull_sms),
            self.compute.call(&receiver, FACTOR, self.rounds, &mut self.sums, compute_sms),
        ])?;
        let time = self.stream.record_event()?.elapsed_since(&start)?;
        self.check().map(|()| time)
    }

    /// The SM of each block of each stage, when they last ran together.
    pub fn sms(&self) -> Result<[Vec<u32>; 2], Failure> {
        Ok([self.stream.download(&self.sms[0])?, self.stream.download(&self.sms[1])?])
    }

    /// The input's size in bytes.
    pub fn bytes(&self) -> usize {
        self.input.len() * size_of::<[u32; 4]>()
    }

    /// Each round is `x * FACTOR + 1`, so all of them fold into one multiplication and one
    /// addition.
    fn check(&self) -> Result<(), Failure> {
        let factor = FACTOR.wrapping_pow(self.rounds);
        let addend =
            (0..self.rounds).fold(0, |sum: u32, _| sum.wrapping_mul(FACTOR).wrapping_add(1));
        let expected = |sum: &u32| {
            sum.wrapping_mul(factor).wrapping_add(addend.wrapping_mul(TILE_WORDS as u32))
        };
        let sums = self.stream.download(&self.sums)?;
        match self
            .input_sums
            .iter()
            .map(expected)
            .zip(sums)
            .position(|(expected, sum)| expected != sum)
        {
            Some(tile) => Err(format!("tile {tile} has the wrong sum").into()),
            None => Ok(()),
        }
    }
}
