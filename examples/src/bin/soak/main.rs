//! Mixes every kind of work from many threads, beside one that allocates and frees as another
//! library would. In plain CUDA, that thread alone deadlocks kernels that wait for each other.

mod other_library;
mod trials;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use gpu_sync::{Error, Gpu, MemoryUse};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::assorted;

use self::trials::{STALL_DEADLINE, TRIALS, Worker};

const THREADS: u64 = 8;
/// How long after its deadline a stall may be reported.
const GRACE: Duration = Duration::from_millis(100);
/// A trial that takes this long has hung.
const HANG: Duration = Duration::from_secs(60);

/// Runs groups, jobs, services, graphs, cancels and deliberate stalls from 8 threads, and checks
/// each.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// How long to go on. Each thread makes every trial at least once
    #[arg(long, value_name = "COUNT", default_value_t = 2)]
    seconds: u32,
    /// Decides the order of the trials, and their sizes
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| soak(&Options::parse(), out))
}

#[derive(Default)]
struct Totals {
    passed: [u64; TRIALS.len()],
    /// Admission refuses work that could block the last free hardware queue.
    refused: [u64; TRIALS.len()],
    slowest_report: Duration,
}

fn soak(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    let gpu = gpu_sync_sim::open()?;
    writeln!(out, "device    {}", gpu.name())?;
    let at_start = gpu.memory_use()?;
    let is_over = Arc::new(AtomicBool::new(false));
    let workers = create_workers(gpu, options.seed)?;
    let other_library = thread::spawn({
        let is_over = Arc::clone(&is_over);
        move || other_library::allocate_and_free(gpu, &is_over)
    });
    let totals = run(workers, Instant::now() + Duration::from_secs(options.seconds.into()));
    is_over.store(true, Ordering::Relaxed);
    let Totals { passed, refused, slowest_report } = totals?;
    let frees = other_library.join().map_err(|_| "the other library's thread panicked")??;

    for (index, (name, _)) in TRIALS.iter().enumerate() {
        writeln!(out, "{name:9} {} passed, {} refused", passed[index], refused[index])?;
    }
    writeln!(out, "beside    {frees} frees by another library")?;
    writeln!(
        out,
        "stalls    the slowest was reported after {slowest_report:.1?}, with a deadline of \
         {STALL_DEADLINE:?}"
    )?;
    if slowest_report > STALL_DEADLINE + GRACE && !gpu.is_simulated() {
        return Err(format!("a stall was reported more than {GRACE:?} after its deadline").into());
    }
    await_memory(gpu, at_start)?;
    writeln!(
        out,
        "memory    {} bytes on the device and {} pinned, as at the start",
        at_start.device(),
        at_start.pinned()
    )?;
    gpu_sync_examples::disclaim_times(gpu, out)
}

/// Groups and graphs cannot be created while a kernel waits, so every worker creates its own before
/// any thread starts.
fn create_workers(gpu: Gpu, seed: u64) -> Result<Vec<Worker>, Failure> {
    let kernels = assorted::load(gpu)?;
    (0..THREADS)
        .map(|index| {
            Ok(Worker::new(gpu, &kernels, seed.wrapping_mul(THREADS).wrapping_add(index))?)
        })
        .collect()
}

fn run(workers: Vec<Worker>, end: Instant) -> Result<Totals, Failure> {
    let (outcomes, inbox) = mpsc::channel();
    for (index, mut worker) in workers.into_iter().enumerate() {
        let outcomes = outcomes.clone();
        thread::spawn(move || {
            for round in (0..).take_while(|&round| round < TRIALS.len() || Instant::now() < end) {
                let trial = if round < TRIALS.len() {
                    (index + round) % TRIALS.len()
                } else {
                    worker.pick_trial()
                };
                outcomes.send((trial, TRIALS[trial].1(&mut worker), worker.slowest_report))?;
            }
            Ok::<_, mpsc::SendError<_>>(())
        });
    }
    drop(outcomes);
    let mut totals = Totals::default();
    loop {
        let (trial, outcome, slowest_report) = match inbox.recv_timeout(HANG) {
            Ok(message) => message,
            Err(RecvTimeoutError::Disconnected) => return Ok(totals),
            Err(RecvTimeoutError::Timeout) => {
                return Err(format!("a trial has hung for {HANG:?}").into());
            }
        };
        totals.slowest_report = totals.slowest_report.max(slowest_report);
        match outcome {
            Ok(()) => totals.passed[trial] += 1,
            Err(failure) if matches!(failure.downcast_ref(), Some(Error::WouldStall { .. })) => {
                totals.refused[trial] += 1
            }
            Err(failure) => return Err(format!("{}: {failure}", TRIALS[trial].0).into()),
        }
    }
}

/// Polls, since the library's threads free the last work's memory a moment after it has ended.
fn await_memory(gpu: Gpu, at_start: MemoryUse) -> Result<(), Failure> {
    let start = Instant::now();
    loop {
        let now = gpu.reclaim().and_then(|()| gpu.memory_use());
        if now == Ok(at_start) {
            return Ok(());
        }
        if start.elapsed() > Duration::from_secs(5) {
            return Err(format!("the library holds {:?}, and began with {at_start:?}", now?).into());
        }
        thread::sleep(Duration::from_millis(1));
    }
}
