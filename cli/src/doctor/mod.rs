//! `gpu-sync doctor` says whether this machine can build and run gpu-sync programs, and what to do
//! if it cannot.

mod device;
mod driver;
mod environment;
mod report;
mod self_test;
mod supervisor;
mod toolkit;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use gpu_sync::Gpu;
use gpu_sync_sim::{Profile, Simulator};

use self::report::{LAST_STEP, Log};

/// Examines the driver, the toolkit, the environment and each GPU, and runs a short self-test.
///
/// Each problem and each warning comes with a remedy. The exit status is 1 if there is a problem.
/// Having no usable GPU is a problem, and the simulator is then tested instead. GPU_SYNC_DEVICE=sim
/// tests only the simulator.
#[derive(Debug, Parser)]
#[command(version)]
pub struct Doctor {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How long any one step may take, before it is reported as hung
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: u64,
    /// Run as the child process that does the checks
    #[arg(long, hide = true)]
    examiner: bool,
}

impl Doctor {
    /// Runs it, and returns the exit status. The program's arguments must be those that it was
    /// parsed from.
    pub fn run(&self) -> ExitCode {
        if self.examiner {
            supervisor::end_with_parent();
            examine(&Log);
            return ExitCode::SUCCESS;
        }
        let report = supervisor::examine_within(Duration::from_secs(self.timeout));
        crate::run(|out| {
            match self.json {
                true => writeln!(out, "{:#}", report.to_json())?,
                false => write!(out, "{report}")?,
            }
            report.first_problem().map_or(Ok(()), |problem| Err(problem.into()))
        })
    }
}

fn examine(log: &Log) {
    environment::examine(log);
    let driver = driver::examine(log, !environment::chooses_simulator());
    toolkit::examine(log, driver.version);

    let examine_gpu =
        |ordinal| device::examine(log, &format!("device {ordinal}"), || Gpu::open(ordinal));
    let unopened: Vec<_> =
        (0..driver.gpus).filter_map(|ordinal| examine_gpu(ordinal).err()).collect();
    let has_gpu = unopened.len() < driver.gpus as usize;
    for (cause, remedy) in unopened {
        // An old GPU that drives the display is no problem beside a good one.
        if has_gpu { log.warning(cause, remedy) } else { log.problem(cause, remedy) }
    }
    let simulator = || Simulator::new(Profile::hopper()).gpu();
    if !has_gpu && let Err((cause, remedy)) = device::examine(log, "the simulator", simulator) {
        log.problem(cause, remedy);
    }
    log.begin(LAST_STEP);
}
