//! Barriers and all-reduces, timed over many rounds of one launch.

#![allow(unsafe_code)]

use gpu_sync::{Buffer, Cluster, Config, Cooperative, Stream};
use gpu_sync_examples::Failure;

use crate::measure::Comparison;
use crate::rig::Rig;
use crate::rounds::{Job, ROUNDS, THREADS};

/// A page of scratch memory. The stock sums accumulate in its first cells.
const SCRATCH_WORDS: usize = 1024;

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
        self.measure_as(rig, blocks, |config| config)
    }

    /// Our grid is one cluster, if the device has those. The stock grid gains nothing from that.
    pub(crate) fn measure_in_cluster(self, rig: &Rig, blocks: u32) -> Result<Comparison, Failure> {
        let has_clusters = rig.gpu.limits().has_clusters();
        self.measure_as(rig, blocks, |config| {
            if has_clusters { config.cluster(Cluster::new(blocks)) } else { config }
        })
    }

    fn measure_as(
        self,
        rig: &Rig,
        blocks: u32,
        adjust: impl Fn(Config<Cooperative>) -> Config<Cooperative>,
    ) -> Result<Comparison, Failure> {
        let threads = u64::from(blocks * THREADS);
        let rounds = u64::from(ROUNDS);
        let sum = threads * rounds * (threads + rounds - 2) / 2;
        macro_rules! against {
            ($ours:ident, $stock:expr, $expected:expr) => {{
                let plan = |stream: &Stream, config| {
                    let plan = rig.kernels.$ours.plan(stream, adjust(config))?;
                    Ok(move |results: &mut Buffer<_>| plan.launch(ROUNDS, results))
                };
                let job = Job {
                    blocks,
                    scratch_words: SCRATCH_WORDS,
                    initial: vec![Default::default(); blocks as usize],
                    expected: Some(vec![$expected; blocks as usize]),
                };
                // SAFETY: each stock kernel below has a result for each block, and a few cells.
                unsafe { job.measure(rig, plan, $stock) }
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
