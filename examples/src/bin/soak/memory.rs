//! Checks that memory stays flat during the run, and is all given back after it.

use std::io::Write;
use std::time::{Duration, Instant};
use std::{fs, thread};

use gpu_sync::{Gpu, MemoryUse};
use gpu_sync_examples::Failure;

use crate::other_library;

/// The run is divided into this many equal periods. The first sets the baseline.
pub(crate) const PERIODS: usize = 3;

struct Gauge {
    name: &'static str,
    unit: &'static str,
    /// How far a later peak may exceed the first period's, since pools grow in steps.
    allowance: u64,
    read: fn(MemoryUse) -> Option<u64>,
}

const GAUGES: [Gauge; 4] = [
    Gauge {
        name: "pool",
        unit: "KiB on the device",
        allowance: 64 << 10,
        read: |pools| Some(pools.device() >> 10),
    },
    Gauge {
        name: "pinned",
        unit: "KiB",
        allowance: 8 << 10,
        read: |pools| Some(pools.pinned() >> 10),
    },
    Gauge { name: "resident", unit: "KiB", allowance: 64 << 10, read: |_| resident_kib() },
    Gauge {
        name: "owners",
        unit: "unreleased",
        allowance: 1024,
        read: |_| Some(other_library::unreleased_owners()),
    },
];

/// The highest reading of each gauge in each period.
#[derive(Default)]
pub(crate) struct Peaks([[Option<u64>; PERIODS]; GAUGES.len()]);

impl Peaks {
    pub(crate) fn sample(&mut self, gpu: Gpu, period: usize) -> Result<(), Failure> {
        let pools = gpu.memory_use()?;
        for (gauge, peaks) in GAUGES.iter().zip(&mut self.0) {
            peaks[period] = peaks[period].max((gauge.read)(pools));
        }
        Ok(())
    }

    pub(crate) fn print(&self, out: &mut dyn Write) -> Result<(), Failure> {
        for (Gauge { name, unit, .. }, peaks) in GAUGES.iter().zip(&self.0) {
            let peaks = peaks.map(|peak| peak.map_or("unknown".into(), |peak| peak.to_string()));
            writeln!(out, "{name:9} at most {} {unit}, by third of the run", peaks.join(", "))?;
        }
        Ok(())
    }

    pub(crate) fn check_flat(&self) -> Result<(), Failure> {
        for (Gauge { name, unit, allowance, .. }, peaks) in GAUGES.iter().zip(&self.0) {
            if let (Some(first), Some(&highest)) = (peaks[0], peaks.iter().flatten().max())
                && highest > first + allowance
            {
                return Err(format!("{name} grew from {first} to {highest} {unit}").into());
            }
        }
        Ok(())
    }
}

/// The process's resident set size. Only Linux gives it this way.
fn resident_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse().ok()
}

/// Polls, since the library's threads free the last work's memory a moment after it has ended.
pub(crate) fn await_release(gpu: Gpu, at_start: MemoryUse) -> Result<(), Failure> {
    let start = Instant::now();
    loop {
        let now = gpu.reclaim().and_then(|()| gpu.memory_use());
        let owners = other_library::unreleased_owners();
        if now == Ok(at_start) && owners == 0 {
            return Ok(());
        }
        if start.elapsed() > Duration::from_secs(5) {
            let held = format!("{:?} and {owners} owners", now?);
            return Err(format!("the library holds {held}, and began with {at_start:?}").into());
        }
        thread::sleep(Duration::from_millis(1));
    }
}
