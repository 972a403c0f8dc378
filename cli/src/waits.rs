//! `gpu-sync waits`.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, slice};

use clap::Args;
use gpu_sync_ptx::Module;
use gpu_sync_ptx::rewrite::{self, ENTRY_PREFIX, MARKS_MACRO, Polled};

use crate::Failure;
use crate::source::{self, SourceOptions};

/// Lists the spin loops in a file's kernels, and says which can have a deadline.
///
/// Those of cooperative groups, CUB and libcu++ are listed at the line that calls them. The waits
/// of <gpu_sync.cuh> are not listed, since they always have one.
#[derive(Debug, Args)]
pub struct Waits {
    /// PTX if its name ends in .ptx, and otherwise CUDA source
    file: PathBuf,
    #[command(flatten)]
    source: SourceOptions,
}

impl Waits {
    /// Runs it, and returns the exit status.
    pub fn run(&self) -> ExitCode {
        crate::run(|out| self.list(out))
    }

    fn list(&self, out: &mut dyn Write) -> Result<(), Failure> {
        let name = self.file.display().to_string();
        let module: Module = self
            .ptx()?
            .parse()
            .map_err(|error| format!("the PTX of `{name}` cannot be parsed: {error}"))?;
        let manifests = rewrite::bound_waits(&module).manifests;
        let mut lines = BTreeSet::new();
        for (symbol, manifest) in &manifests {
            let kernel = kernel_name(symbol);
            let outcome = manifest.obstacle.as_ref().map_or("gets a deadline".into(), |obstacle| {
                format!("gets no deadline, since {obstacle}")
            });
            for poll in &manifest.polls {
                let polled = match poll.polled {
                    Polled::Mbarrier => "an mbarrier",
                    Polled::SharedWord => "shared memory",
                    _ => "global memory",
                };
                let text = format!("`{kernel}` waits on {polled}, and {outcome}");
                lines.insert((poll.file.as_ref().unwrap_or(&name), poll.line, text));
            }
        }
        if lines.is_empty() {
            writeln!(out, "{name} has no spin loops")?;
        }
        Ok(lines
            .iter()
            .try_for_each(|(file, line, text)| writeln!(out, "{file}:{line}: {text}"))?)
    }

    fn ptx(&self) -> Result<String, Failure> {
        if self.file.extension().is_some_and(|extension| extension == "ptx") {
            let unreadable = |error| format!("cannot read `{}`: {error}", self.file.display());
            return Ok(fs::read_to_string(&self.file).map_err(unreadable)?);
        }
        // Only the simulator's code is built: it is PTX with source lines.
        let mut kernels = self.source.kernels(slice::from_ref(&self.file));
        if self.source.architectures.is_empty() {
            kernels.architectures(["none"]);
        }
        kernels.bound_waits(false).define(MARKS_MACRO, None);
        Ok(source::build(&kernels, true)?.ptx.concat())
    }
}

fn kernel_name(symbol: &str) -> String {
    let plain = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let demangled = || cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&plain).ok();
    match symbol.strip_prefix(ENTRY_PREFIX) {
        Some(name) => name.into(),
        None => demangled().unwrap_or_else(|| symbol.into()),
    }
}
