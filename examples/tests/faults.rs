//! Fails each driver call in turn under each example, in the simulator.

#![allow(dead_code, reason = "each example has a `main`")]

#[path = "../src/bin/bfs.rs"]
mod bfs;
#[path = "../src/bin/callbacks.rs"]
mod callbacks;
#[path = "../src/bin/nested.rs"]
mod nested;
#[path = "../src/bin/overlap.rs"]
mod overlap;
#[path = "../src/bin/preempt.rs"]
mod preempt;
#[path = "../src/bin/serve.rs"]
mod serve;
#[path = "../src/bin/signal.rs"]
mod signal;
#[path = "../src/bin/solve.rs"]
mod solve;
#[path = "../src/bin/stall.rs"]
mod stall;

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{iter, thread};

use clap::Parser;
use gpu_sync::Error;
use gpu_sync_examples::{Failure, solver};
use gpu_sync_sim::{LiveObjects, Profile, Simulator};

const OUT_OF_MEMORY: u32 = 2;
const ILLEGAL_ADDRESS: u32 = 700;
const UNKNOWN: u32 = 999;

/// Waits poll, and streams are made by the hundred. So at most this many calls of one function
/// are failed, evenly spaced.
const MOST_OF_ONE_FUNCTION: u64 = 48;
const ALLOCATORS: [&str; 2] = ["cuMemAllocFromPoolAsync", "cuMemHostAlloc"];

type Flow<'a> = &'a dyn Fn(&mut dyn Write) -> Result<(), Failure>;

/// Runs `flow` on a new device, with the failures that `plan` sets up.
fn run(flow: Flow<'_>, plan: impl FnOnce(&Simulator)) -> (Simulator, Result<(), Failure>) {
    let simulator = Simulator::new(Profile::hopper().gpcs([6]));
    plan(&simulator);
    let outcome = simulator.stand_in(|| flow(&mut io::sink()));
    simulator.call_off_failures();
    (simulator, outcome)
}

fn library_error(failure: &Failure) -> Option<&Error> {
    match failure.downcast_ref() {
        Some(solver::Error::Device(error)) => Some(error),
        _ => failure.downcast_ref().or_else(|| failure.source()?.downcast_ref()),
    }
}

/// What is left, less the device's own pool and stream, the reserve of streams, and what cannot
/// safely be freed once `failed` has.
fn leaked(simulator: Simulator, failed: &str) -> LiveObjects {
    let mut live = simulator.live_objects();
    live.streams = live.streams.saturating_sub(177);
    live.pools -= 1;
    match failed {
        // The driver may have freed the graph.
        "cuStreamEndCapture" => live.graphs = live.graphs.saturating_sub(1),
        "cuStreamDestroy" => live.streams = live.streams.saturating_sub(1),
        // A copy into one staging block may still be under way.
        "cuStreamSynchronize" if live.pinned_allocations == 1 => {
            live.pinned_allocations = 0;
            live.pinned_bytes = 0;
        }
        _ => {}
    }
    live
}

fn assert_all_comes_back(simulator: Simulator, failed: &str, case: &str) {
    let gpu = simulator.gpu().unwrap();
    let start = Instant::now();
    loop {
        let reclaimed = gpu.reclaim();
        let live = leaked(simulator, failed);
        if reclaimed.is_ok() && live == LiveObjects::default() {
            return;
        }
        assert!(start.elapsed() < Duration::from_secs(20), "{case}: {reclaimed:?}, {live:?}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Fails call `n` of `function`. The example may succeed all the same, but if it fails, its error
/// must name that failure. Nothing may leak.
fn assert_survives(flow: Flow<'_>, function: &str, n: u64, code: u32, times: usize) {
    let case = format!("call {n} of {function} failed with {code}");
    let plan = |simulator: &Simulator| {
        iter::repeat_n(n, times).for_each(|n| simulator.fail_call(function, n, code).unwrap())
    };
    let (simulator, outcome) = run(flow, plan);
    if let Err(failure) = outcome {
        let is_named = match library_error(&failure) {
            Some(Error::OutOfMemory { .. }) => code == OUT_OF_MEMORY,
            Some(error) => error.to_string().contains(function),
            None => false,
        };
        assert!(is_named, "{case}: {failure:?}");
    }
    if code != ILLEGAL_ADDRESS {
        assert_all_comes_back(simulator, function, &case);
    }
}

fn sweep(flow: Flow<'_>) {
    let (whole, outcome) = run(flow, |_| {});
    outcome.unwrap();
    let calls = Vec::from_iter(
        whole.called_functions().into_iter().map(|function| (function, whole.calls(function))),
    );
    assert_all_comes_back(whole, "", "with no failure");
    for (function, count) in calls {
        for n in (0..count).step_by(count.div_ceil(MOST_OF_ONE_FUNCTION) as usize) {
            assert_survives(flow, function, n, UNKNOWN, 1);
            if ALLOCATORS.contains(&function) {
                assert_survives(flow, function, n, OUT_OF_MEMORY, 1);
                assert_survives(flow, function, n, OUT_OF_MEMORY, 100);
            }
        }
        assert_survives(flow, function, count / 2, ILLEGAL_ADDRESS, 1);
    }
}

macro_rules! sweeps {
    ($($name:ident: $($argument:literal)*;)*) => {$(
        #[test]
        fn $name() {
            sweep(&|out| $name::$name(&$name::Options::parse_from(["", $($argument),*]), out));
        }
    )*};
}

sweeps! {
    bfs: "--vertices" "2";
    nested: "--keys" "300" "--replays" "1";
    overlap: "--tiles-per-sm" "1";
    preempt: "--tiles" "1" "--iterations" "20";
    serve: "--queries" "1";
    signal: "2";
    solve: "--side" "2";
    stall: "--milliseconds" "5";
}

#[test]
fn callbacks() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let options = || callbacks::Options::parse_from(["", "--steps", "2", "--milliseconds", "0"]);
    sweep(&|out| runtime.block_on(callbacks::callbacks(options(), out)));
}
