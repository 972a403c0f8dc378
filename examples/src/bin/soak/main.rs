//! Mixes every kind of work and set-up call from many threads. None may be refused, and memory must
//! stay flat.
//!
//! Beside them, a thread allocates and frees as another library would. In plain CUDA, that alone
//! deadlocks kernels that wait for each other. With `--busy`, the thread keeps a waiter live at all
//! times instead, as a server does.

mod memory;
mod other_library;
mod traffic;
mod trials;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use gpu_sync::{Error, Gpu};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::assorted;

use self::memory::{PERIODS, Peaks};
use self::trials::{STALL_DEADLINE, TRIALS, Worker};

const THREADS: u64 = 8;
/// How long after its deadline a stall may be reported.
const GRACE: Duration = Duration::from_millis(100);
/// If no trial ends for this long, they have hung. It is longer than the default deadline, whose
/// error says more.
const HANG: Duration = Duration::from_secs(90);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

/// Runs groups, jobs, services, graphs, cancels, deliberate stalls and set-up calls from 8 threads,
/// and checks each.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// How long to go on. Each thread makes every trial at least once
    #[arg(long, value_name = "COUNT", default_value_t = 2)]
    seconds: u32,
    /// Decides the order of the trials, and their sizes
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Keep a waiter live at all times, as a busy server does
    #[arg(long)]
    busy: bool,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| soak(&Options::parse(), out))
}

#[derive(Default)]
struct Totals {
    trials: [Tally; TRIALS.len()],
    first_refusal: Option<Failure>,
    slowest_report: Duration,
    peaks: Peaks,
}

#[derive(Default)]
struct Tally {
    passed: u64,
    refused: u64,
    slowest: Duration,
}

/// What a worker reports of one trial.
struct Outcome {
    trial: usize,
    result: Result<(), Failure>,
    time: Duration,
    slowest_report: Duration,
}

fn soak(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    let gpu = gpu_sync_sim::open()?;
    writeln!(out, "device    {}", gpu.name())?;
    let at_start = gpu.memory_use()?;
    let is_over = Arc::new(AtomicBool::new(false));
    let workers = create_workers(gpu, options.seed)?;
    let (run_beside, counted): (fn(_, &_) -> _, _) = match options.busy {
        true => (traffic::overlap_waiters, "overlapping waiters"),
        false => (other_library::allocate_and_free, "frees by another library"),
    };
    let beside = thread::spawn({
        let is_over = Arc::clone(&is_over);
        move || run_beside(gpu, &is_over)
    });
    let totals = run(gpu, workers, Duration::from_secs(options.seconds.into()));
    is_over.store(true, Ordering::Relaxed);
    let Totals { trials, first_refusal, slowest_report, peaks } = totals?;

    for (trial, Tally { passed, refused, slowest }) in TRIALS.iter().zip(trials) {
        let name = trial.name;
        writeln!(out, "{name:9} {passed} passed, {refused} refused, the slowest in {slowest:.1?}")?;
    }
    writeln!(
        out,
        "stalls    the slowest was reported after {slowest_report:.1?}, with a deadline of \
         {STALL_DEADLINE:?}"
    )?;
    peaks.print(out)?;
    let count = beside.join().map_err(|_| "the thread beside the trials panicked")??;
    writeln!(out, "beside    {count} {counted}")?;

    first_refusal.map_or(Ok(()), Err)?;
    if slowest_report > STALL_DEADLINE + GRACE && !gpu.is_simulated() {
        return Err(format!("a stall was reported more than {GRACE:?} after its deadline").into());
    }
    peaks.check_flat()?;
    memory::await_release(gpu, at_start)?;
    writeln!(
        out,
        "memory    {} bytes on the device and {} pinned, as at the start",
        at_start.device(),
        at_start.pinned()
    )?;
    gpu_sync_examples::disclaim_times(gpu, out)
}

fn create_workers(gpu: Gpu, seed: u64) -> Result<Vec<Worker>, Failure> {
    let kernels = assorted::load(gpu)?;
    (0..THREADS)
        .map(|index| {
            Ok(Worker::new(gpu, &kernels, seed.wrapping_mul(THREADS).wrapping_add(index))?)
        })
        .collect()
}

fn run(gpu: Gpu, workers: Vec<Worker>, length: Duration) -> Result<Totals, Failure> {
    let start = Instant::now();
    let period = move || {
        let elapsed = start.elapsed().div_duration_f64(length) * PERIODS as f64;
        (elapsed as usize).min(PERIODS - 1)
    };
    let (outcomes, inbox) = mpsc::channel();
    for (index, mut worker) in workers.into_iter().enumerate() {
        let outcomes = outcomes.clone();
        thread::spawn(move || {
            for round in (0..).take_while(|&round| round < TRIALS.len() || start.elapsed() < length)
            {
                let trial = if round < TRIALS.len() {
                    (index + round) % TRIALS.len()
                } else {
                    // `reclaim` would hide growth, so it is left for the last period.
                    worker.pick_trial(period() == PERIODS - 1)
                };
                outcomes.send(attempt(&mut worker, trial))?;
            }
            Ok::<_, mpsc::SendError<_>>(())
        });
    }
    drop(outcomes);
    let mut totals = Totals::default();
    let mut next_sample = start;
    let mut finished = 0;
    loop {
        match inbox.recv_timeout(HANG) {
            Ok(outcome) => totals.add(outcome)?,
            Err(RecvTimeoutError::Disconnected) => return Ok(totals),
            Err(RecvTimeoutError::Timeout) => {
                let waiters = gpu.live_waiters();
                return Err(format!("a trial has hung for {HANG:?}, beside {waiters:?}").into());
            }
        }
        finished += 1;
        if Instant::now() >= next_sample {
            // Pools fill during the opening trials, so the baseline includes them in a short run too.
            let is_opening = finished <= THREADS * TRIALS.len() as u64;
            totals.peaks.sample(gpu, if is_opening { 0 } else { period() })?;
            next_sample = Instant::now() + SAMPLE_INTERVAL;
        }
    }
}

fn attempt(worker: &mut Worker, trial: usize) -> Outcome {
    let start = Instant::now();
    let result = (TRIALS[trial].run)(worker);
    Outcome { trial, result, time: start.elapsed(), slowest_report: worker.slowest_report }
}

impl Totals {
    /// A refusal fails the run only at its end, so that all of them are counted.
    fn add(&mut self, outcome: Outcome) -> Result<(), Failure> {
        let Outcome { trial, result, time, slowest_report } = outcome;
        self.slowest_report = self.slowest_report.max(slowest_report);
        let tally = &mut self.trials[trial];
        tally.slowest = tally.slowest.max(time);
        let Err(failure) = result else {
            tally.passed += 1;
            return Ok(());
        };
        let named = format!("{}: {failure}", TRIALS[trial].name).into();
        let Some(Error::WouldStall { .. } | Error::WaiterLive { .. }) = failure.downcast_ref()
        else {
            return Err(named);
        };
        tally.refused += 1;
        self.first_refusal.get_or_insert(named);
        Ok(())
    }
}
