//! Timing two ways to do one job.

use std::fmt::Debug;
use std::time::Duration;

use gpu_sync::Stream;
use gpu_sync_examples::Failure;

const WARM_UP_SAMPLES: usize = 20;
const SAMPLES: usize = 600;

/// Microseconds for one operation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Comparison {
    pub(crate) ours: f64,
    pub(crate) ours_p99: f64,
    pub(crate) stock: f64,
}

impl Comparison {
    pub(crate) fn ratio(self) -> f64 {
        self.stock / self.ours
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Ours,
    Stock,
}

/// Takes samples of the two sides in turn, each of `operations` operations. They alternate in going
/// first, so that neither always finds the caches and clocks as the other left them.
pub(crate) fn compare(
    operations: u32,
    mut sample: impl FnMut(Side) -> Result<Duration, Failure>,
) -> Result<Comparison, Failure> {
    let (mut ours, mut stock) = (Vec::new(), Vec::new());
    for index in 0..WARM_UP_SAMPLES + SAMPLES {
        let mut turns = [(Side::Ours, &mut ours), (Side::Stock, &mut stock)];
        turns.rotate_left(index % 2);
        for (side, times) in turns {
            times.push(sample(side)?.as_secs_f64() * 1e6 / f64::from(operations));
        }
    }
    let [ours, stock] = [ours, stock].map(|mut times| {
        times.drain(..WARM_UP_SAMPLES);
        times.sort_by(f64::total_cmp);
        times
    });
    Ok(Comparison {
        ours: ours[SAMPLES / 2],
        ours_p99: ours[SAMPLES * 99 / 100],
        stock: stock[SAMPLES / 2],
    })
}

/// The device's time for what `enqueue` puts on `stream`.
pub(crate) fn on_device(
    stream: &Stream,
    enqueue: impl FnOnce() -> Result<(), Failure>,
) -> Result<Duration, Failure> {
    let start = stream.record()?;
    enqueue()?;
    Ok(stream.record()?.elapsed_since(&start)?)
}

/// A fast wrong answer counts for nothing.
pub(crate) fn check_all<T: PartialEq + Debug>(
    side: Side,
    results: &[T],
    expected: &T,
) -> Result<(), Failure> {
    match results.iter().find(|&result| result != expected) {
        Some(wrong) => Err(format!("{side:?} gave {wrong:?}, not {expected:?}").into()),
        None => Ok(()),
    }
}
