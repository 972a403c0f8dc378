//! Unchanged kernels with deadlines, beside the same kernels as they were compiled.

#![allow(unsafe_code)]

use gpu_sync::Cooperative;
use gpu_sync_examples::Failure;
use gpu_sync_kernels::bench::bounded;

use crate::measure::{Comparison, Side, check_same, compare};
use crate::rig::{PLACEMENTS, Rig};
use crate::rounds::{ROUNDS, THREADS, TURNS};

pub(crate) fn measure(rig: &Rig, kernel: &str) -> Result<Comparison, Failure> {
    let kernels = bounded::load(rig.gpu)?;
    let kernel = kernels.rounds.get(kernel)?;
    let loops = kernel.spin_loops();
    if loops.sites().is_empty() || loops.why_unbounded().is_some() {
        return Err(format!("the kernel has no deadlines: {loops}").into());
    }
    // The driver keeps the counter of `grid.sync()`, so each placement has a stream of its own.
    let place = |_| {
        let stream = rig.gpu.stream()?;
        let config = Cooperative::blocks(rig.sms()).threads(THREADS);
        let ours = kernel.plan(&stream, config)?;
        let stock = kernel.plan(&stream, config.bound_waits(false))?;
        Ok((stream.zeroed(ours.blocks())?, ours, stock))
    };
    let mut placements = (0..PLACEMENTS).map(place).collect::<Result<Vec<_>, Failure>>()?;

    let mut expected = None;
    compare(TURNS, |side, samples| {
        for (results, ours, stock) in &mut placements {
            let plan = match side {
                Side::Ours => ours,
                Side::Stock => stock,
            };
            plan.stream().fill(&mut *results, 0)?;
            // SAFETY: there is a result for each block.
            let launch = || Ok(unsafe { plan.launch(ROUNDS, &mut *results) }.map(drop)?);
            samples.time_on_device(ROUNDS, plan.stream(), launch)?;
            check_same(side, plan.stream().download(&*results)?, &mut expected)?;
        }
        Ok(())
    })
}
