//! Has another process do the examination. A driver in a bad state can crash, or block a call while
//! it holds the loader's lock, and then no thread of its process is sure to run.

use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{env, thread};

use wait_timeout::ChildExt;

use crate::report::{Entry, Report};

/// Each step gets so long.
pub(crate) fn examine_within(limit: Duration) -> Report {
    let mut report = Report::new();
    let ending = start().and_then(|(mut examiner, output)| {
        let ending = follow(&mut examiner, output, limit, &mut report);
        // One that is stuck in the kernel may outlast this, so it is not waited for.
        let _ = examiner.kill();
        ending
    });
    match ending {
        Ok(Some(status)) if status.success() => report,
        Ok(Some(status)) => report.broken_off(status),
        Ok(None) => report.timed_out(limit),
        Err(error) => report.unsupervised(&error),
    }
}

/// Called by the examiner, which would otherwise hang on once its parent is killed.
#[allow(unsafe_code)]
pub(crate) fn end_with_parent() {
    // SAFETY: this option takes a number, and touches no memory.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong)
    };
}

/// It shares none of our streams, so that one that is stuck keeps no reader of ours waiting.
fn start() -> io::Result<(Child, PipeReader)> {
    let (output, writer) = io::pipe()?;
    let mut command = Command::new(env::current_exe()?);
    command.arg("--examiner").stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    Ok((command.spawn()?, output))
}

/// Gives `None` if a step takes too long.
fn follow(
    examiner: &mut Child,
    output: PipeReader,
    limit: Duration,
    report: &mut Report,
) -> io::Result<Option<ExitStatus>> {
    let (sender, entries) = mpsc::channel();
    thread::Builder::new().spawn(move || relay(output, &sender))?;
    loop {
        match entries.recv_timeout(limit) {
            Ok(entry) => report.add(entry),
            Err(RecvTimeoutError::Timeout) => return Ok(None),
            Err(RecvTimeoutError::Disconnected) => return examiner.wait_timeout(limit),
        }
    }
}

/// Any other line, such as a profiler's or a panic's, goes to standard error.
fn relay(output: PipeReader, entries: &Sender<Entry>) {
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        match serde_json::from_slice(&line) {
            Ok(entry) => drop(entries.send(entry)),
            Err(_) if line.is_empty() => {}
            Err(_) => drop(writeln!(io::stderr(), "{}", String::from_utf8_lossy(&line))),
        }
    }
}
