//! A square of tasks, each of which needs the results of the tasks above it and to its left.

#![allow(unsafe_code)]

use gpu_sync::{Buffer, Cooperative};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::bench::exchanges;

use crate::measure::{Comparison, Side, check_all, compare};
use crate::rig::Rig;
use crate::rounds::THREADS;
use crate::stock::{StockGraph, argument};

/// `kWavefrontSide` in `exchange_jobs.cuh`.
const SIDE: u32 = 100;
const LEVELS: u32 = 2 * SIDE - 1;
const WORDS: usize = (SIDE * SIDE * THREADS) as usize;

/// The coordinates of the tasks that can run once the levels before have.
fn tasks_in(level: u32) -> impl Iterator<Item = [u32; 2]> {
    (level.saturating_sub(SIDE - 1)..=level.min(SIDE - 1)).map(move |y| [y, level - y])
}

pub(crate) fn against_a_node_for_each_task(rig: &Rig) -> Result<Comparison, Failure> {
    let words = rig.stream.zeroed(WORDS)?;
    let address = words.as_raw();
    let kernel = rig.stock.kernel(c"wavefront_task", &rig.stream, [1, THREADS])?;
    let graph = rig.stock.build(&rig.stream, |builder| {
        let mut nodes = vec![None; (SIDE * SIDE) as usize];
        for [y, x] in (0..LEVELS).flat_map(tasks_in) {
            let task = (y * SIDE + x) as usize;
            let inputs = [(x > 0).then(|| task - 1), task.checked_sub(SIDE as usize)];
            let after = Vec::from_iter(inputs.into_iter().filter_map(|input| nodes[input?]));
            let arguments = &mut [argument(&address), argument(&y), argument(&x)];
            // SAFETY: these are the kernel's arguments.
            nodes[task] = Some(unsafe { builder.add(&kernel, arguments, &after) }?);
        }
        Ok(())
    })?;
    against(rig, &graph, words)
}

pub(crate) fn against_a_launch_for_each_level(rig: &Rig) -> Result<Comparison, Failure> {
    let words = rig.stream.zeroed(WORDS)?;
    let address = words.as_raw();
    let kernel_for = |level| {
        let shape = [tasks_in(level).count() as u32, THREADS];
        rig.stock.kernel(c"wavefront_level", &rig.stream, shape)
    };
    let kernels = (0..LEVELS).map(kernel_for).collect::<Result<Vec<_>, _>>()?;
    rig.stream.synchronize()?;
    let graph = rig.stock.capture(&rig.stream, || {
        (0..LEVELS).zip(&kernels).try_for_each(|(level, kernel)| {
            // SAFETY: these are the kernel's arguments, and a capture runs nothing.
            unsafe { kernel.launch_dependent(&mut [argument(&address), argument(&level)]) }
        })
    })?;
    against(rig, &graph, words)
}

/// `graph` computes in `words`. Each side is timed from its launch until the host knows its end.
fn against(rig: &Rig, graph: &StockGraph, mut words: Buffer<u32>) -> Result<Comparison, Failure> {
    let Rig { gpu, stream, stock, .. } = rig;
    let order = (0..LEVELS).flat_map(tasks_in).map(|[y, x]| y * SIDE + x);
    let order = stream.upload(&Vec::from_iter(order))?;
    let cells = stream.exchange_with_depth(WORDS, 1)?;
    let config = Cooperative::blocks(rig.sms()).threads(THREADS);
    let ours = exchanges::load(*gpu)?.wavefront.plan(stream, config)?;
    let last = WORDS - THREADS as usize..;

    compare(40, |side, samples| {
        stream.fill(words.slice_mut(last.clone())?, 0)?.wait()?;
        samples.time(1, || match side {
            Side::Ours => {
                Ok(ours.launch(&cells, &order, words.slice_mut(last.clone())?)?.wait()?)
            }
            // SAFETY: the stream is synchronised at once, so `words` outlasts the graph's kernels.
            Side::Stock => unsafe { graph.launch() }.and_then(|()| stock.synchronize(stream)),
        })?;
        check_all(side, &stream.download(words.slice(last.clone())?)?, &LEVELS)
    })
}
