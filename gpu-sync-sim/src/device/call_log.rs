//! The log of a device's driver calls, and the failures that a test has injected into them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use gpu_sync_sys::driver::CUresult;

use crate::base::DriverResult;

/// Selects the call that is to fail.
#[derive(Debug)]
pub(crate) enum FailureTrigger {
    /// The call with this number, counting all functions from 1.
    AnyCall(u64),
    /// The first call of this function whose own count reaches the number.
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
    /// Counts a call of `function`, which is the device's `total`th call. Returns the failure that
    /// was injected for it, if any.
    pub(crate) fn record(&mut self, function: &'static str, total: u64) -> DriverResult {
        let count = self.calls.entry(function).or_default();
        *count += 1;
        let due = self.injected_failures.iter().position(|(trigger, _)| match trigger {
            FailureTrigger::AnyCall(number) => *number == total,
            FailureTrigger::Function(name, number) => name == function && number <= count,
        });
        due.map_or(Ok(()), |index| Err(self.injected_failures.remove(index).1))
    }

    /// Prints and stores an explanation, for errors whose code alone says too little.
    pub(crate) fn diagnose(&mut self, message: String) {
        // Not `eprintln!`: the test harness would credit the worker's output to whichever test
        // started that thread, and hide it if that test passed.
        let _ = writeln!(io::stderr(), "gpu-sync-sim: {message}");
        self.diagnostics.push(message);
    }
}
