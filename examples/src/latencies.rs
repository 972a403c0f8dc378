//! Repeated timings of one operation, and their percentiles.

use std::fmt;
use std::time::Duration;

/// Timings, from shortest to longest.
#[derive(Clone, Debug)]
pub struct Latencies(Vec<Duration>);

impl Latencies {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// A quantile in microseconds: 500 `thousandths` give the median. NaN if there are no timings.
    pub fn microseconds_at(&self, thousandths: usize) -> f64 {
        self.0
            .get(self.0.len() * thousandths / 1000)
            .map_or(f64::NAN, |time| time.as_secs_f64() * 1e6)
    }
}

impl FromIterator<Duration> for Latencies {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let mut times: Vec<_> = times.into_iter().collect();
        times.sort_unstable();
        Self(times)
    }
}

impl fmt::Display for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, p90, p99] =
            [500, 900, 990].map(|thousandths| self.microseconds_at(thousandths));
        write!(f, "{median:.1} µs (median), {p90:.1} (90%), {p99:.1} (99%)")
    }
}
