//! Quantities as messages show them.

use std::fmt;
use std::time::Duration;

/// A size, in the largest unit that shows it exactly.
pub(crate) struct Bytes(pub(crate) u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.iter().find(|(shift, _)| self.0 != 0 && self.0.trailing_zeros() >= *shift) {
            Some((shift, unit)) => write!(f, "{} {unit}", self.0 >> shift),
            None => write!(f, "{} B", self.0),
        }
    }
}

/// A duration, to three decimals of its largest unit.
pub(crate) struct Time(pub(crate) Duration);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanoseconds = self.0.as_nanos() as f64;
        let (scale, unit) = match nanoseconds {
            1e9.. => (1e6, "s"),
            1e6.. => (1e3, "ms"),
            _ => (1.0, "µs"),
        };
        write!(f, "{} {unit}", (nanoseconds / scale).round() / 1e3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_never_rounded() {
        let shown =
            [0, 1023, 113 << 10, (113 << 10) + 1, 3 << 30].map(|bytes| Bytes(bytes).to_string());
        assert_eq!(shown, ["0 B", "1023 B", "113 KiB", "115713 B", "3 GiB"]);
    }

    #[test]
    fn times_use_their_largest_unit() {
        let shown = [0, 1_500, 20_000_000, 5_000_000_001];
        let shown = shown.map(|ns| Time(Duration::from_nanos(ns)).to_string());
        assert_eq!(shown, ["0 µs", "1.5 µs", "20 ms", "5 s"]);
    }
}
