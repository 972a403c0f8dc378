//! The record of a device's driver calls, and the failures that a test has planned for them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use gpu_sync_sys::driver::CUresult;

use crate::base::DriverResult;

/// Which call is to fail.
#[derive(Debug)]
pub(crate) enum FailureTrigger {
    /// The one that brings the total to this.
    AnyCall(u64),
    /// The first of this name once there have been so many.
    Function(String, u64),
}

#[derive(Debug, Default)]
pub(crate) struct CallLog {
    pub(crate) calls: BTreeMap<&'static str, u64>,
    pub(crate) injected_failures: Vec<(FailureTrigger, CUresult)>,
    pub(crate) stalled_calls: Vec<&'static str>,
    pub(crate) diagnostics: Vec<String>,
}

impl CallLog {
    /// Counts a call, which brings all to `total`, and fails it if that was planned.
    pub(crate) fn record(&mut self, function: &'static str, total: u64) -> DriverResult {
        let count = self.calls.entry(function).or_default();
        *count += 1;
        let due = self.injected_failures.iter().position(|(trigger, _)| match trigger {
            FailureTrigger::AnyCall(number) => *number == total,
            FailureTrigger::Function(name, number) => name == function && number <= count,
        });
        due.map_or(Ok(()), |index| Err(self.injected_failures.remove(index).1))
    }

    /// Says what an error code alone cannot.
    pub(crate) fn diagnose(&mut self, message: String) {
        // Not `eprintln!`: the test harness would credit the worker's output to whichever test
        // started that thread, and hide it if that test passed.
        let _ = writeln!(io::stderr(), "gpu-sync-sim: {message}");
        self.diagnostics.push(message);
    }
}
