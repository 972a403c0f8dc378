//! Parks kernels on a flag, and releases them with a kernel that has never been launched.
//!
//! In plain CUDA this hangs: that first launch loads the kernel lazily, and loading waits for the
//! parked kernels to end.

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use gpu_sync::{Blocks, Completion};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::parking;

const VALUE: u32 = 1000;

/// Parks N kernels on N streams until another kernel sets a flag.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    /// The kernels to park. Those beyond 127 are held on the host [default: one for each SM]
    #[arg(value_name = "N")]
    waiters: Option<u16>,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| signal(&Options::parse(), out))
}

pub(crate) fn signal(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    let gpu = gpu_sync_sim::open()?;
    writeln!(out, "device    {}", gpu.name())?;
    let waiters = options.waiters.map_or(gpu.limits().sms(), u32::from);
    let kernels = parking::load(gpu)?;
    let stream = gpu.stream()?;
    let (notifier, listener) = stream.signals(1)?;
    let results = gpu.mapped(waiters as usize)?;

    // Creating many streams waits for every parked kernel to end, so it comes first.
    let streams = (0..waiters).map(|_| gpu.stream()).collect::<Result<Vec<_>, _>>()?;

    let park = |number| {
        let plan = kernels.park.plan(&streams[number as usize], Blocks::new(1).threads(1))?;
        plan.launch(&listener, &results, number)
    };
    let release = || {
        let plan = kernels.release.plan(&stream, Blocks::new(1).threads(32))?;
        plan.launch(&notifier, &results, VALUE)?.wait()
    };
    let mut parked = Vec::new();
    (0..waiters)
        .try_for_each(|number| park(number).map(|kernel| parked.push(kernel)))
        .and_then(|()| release())
        // After a failure, the kernels already parked need not wait for their deadline.
        .inspect_err(|_| parked.iter().for_each(Completion::cancel))?;
    parked.iter().try_for_each(Completion::wait)?;

    if !results.to_vec()?.into_iter().eq(VALUE..VALUE + waiters) {
        return Err("a kernel did not see what was written before the flag was set".into());
    }
    Ok(writeln!(out, "released  {waiters} kernels on {waiters} streams")?)
}
