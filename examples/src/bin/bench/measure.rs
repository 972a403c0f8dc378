//! Timing two ways to do one job.

use std::fmt::Debug;
use std::hint;
use std::time::{Duration, Instant};

use gpu_sync::Stream;
use gpu_sync_examples::Failure;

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

/// One side's samples, in microseconds for one operation.
#[derive(Default)]
pub(crate) struct Samples(Vec<f64>);

impl Samples {
    pub(crate) fn add(&mut self, time: Duration, operations: u32) {
        self.0.push(time.as_secs_f64() * 1e6 / f64::from(operations));
    }

    /// Adds a sample of `count` operations, on the host's clock.
    pub(crate) fn time<T>(
        &mut self,
        count: u32,
        operations: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let start = Instant::now();
        let result = operations()?;
        self.add(start.elapsed(), count);
        Ok(result)
    }

    /// Adds a sample of `count` operations, which `enqueue` puts on `stream`, on the device's
    /// clock.
    pub(crate) fn time_on_device(
        &mut self,
        count: u32,
        stream: &Stream,
        enqueue: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let start = stream.record_event()?;
        enqueue()?;
        self.add(stream.record_event()?.elapsed_since(&start)?, count);
        Ok(())
    }

    pub(crate) fn percentile(&mut self, percent: usize) -> f64 {
        self.0.sort_by(f64::total_cmp);
        self.0.get(self.0.len() * percent / 100).copied().unwrap_or(f64::NAN)
    }
}

/// Gives each side `turns` turns to add samples, after a tenth as many to warm up. They alternate
/// in going first, so that neither always finds the caches and clocks as the other left them.
pub(crate) fn compare(
    turns: usize,
    mut take_turn: impl FnMut(Side, &mut Samples) -> Result<(), Failure>,
) -> Result<Comparison, Failure> {
    let mut take_turns = |turns| {
        let mut ours = Samples::default();
        let mut stock = Samples::default();
        for index in 0..turns {
            let mut sides = [(Side::Ours, &mut ours), (Side::Stock, &mut stock)];
            sides.rotate_left(index % 2);
            sides.into_iter().try_for_each(|(side, samples)| take_turn(side, samples))?;
        }
        Ok::<_, Failure>((ours, stock))
    };
    take_turns(turns.div_ceil(10))?;
    let (mut ours, mut stock) = take_turns(turns)?;
    Ok(Comparison {
        ours: ours.percentile(50),
        ours_p99: ours.percentile(99),
        stock: stock.percentile(50),
    })
}

/// Polls without a pause, and gives up after some seconds.
pub(crate) fn spin_until(mut is_met: impl FnMut() -> Result<bool, Failure>) -> Result<(), Failure> {
    const DEADLINE: Duration = Duration::from_secs(10);
    let start = Instant::now();
    while !is_met()? {
        if start.elapsed() > DEADLINE {
            return Err(format!("nothing happened for {DEADLINE:?}").into());
        }
        hint::spin_loop();
    }
    Ok(())
}

/// Fails unless every result is `expected`, so that a wrong answer is never timed as a win.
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

/// Fails unless the results are as `expected`. If there is no expectation yet, they become it.
pub(crate) fn check_same<T: PartialEq + Debug>(
    side: Side,
    results: Vec<T>,
    expected: &mut Option<Vec<T>>,
) -> Result<(), Failure> {
    let Some(expected) = expected else {
        *expected = Some(results);
        return Ok(());
    };
    let mut pairs = results.chunks(1).zip(&*expected);
    pairs.try_for_each(|(result, expected)| check_all(side, result, expected))
}
