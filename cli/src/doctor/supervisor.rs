//! Runs the checks in a child process, the examiner. A driver in a bad state can crash, or block a
//! call while it holds the dynamic loader's lock, and then no thread of its process is sure to run.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::report::{Entry, Report};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Marks the end of the examiner's output. The pipe may not close, since a process that the
/// examiner started can keep it open.
const LAST_LINE: &str = "the examiner has ended";

/// Runs the examiner, and gives each of its steps up to `limit`.
pub(crate) fn examine_within(limit: Duration) -> Report {
    let mut report = Report::new();
    let ending = io::pipe().and_then(|pipe| {
        let mut examiner = start(&pipe.1)?;
        let ending = follow(&mut examiner, pipe, limit, &mut report);
        // A process stuck in a system call may outlast the kill, so it is not waited for.
        let _ = examiner.kill();
        ending
    });
    match ending {
        Ok(Some(status)) if status.success() && report.is_complete() => report,
        Ok(Some(status)) => report.broken_off(status),
        Ok(None) => report.timed_out(limit),
        Err(error) => report.unsupervised(&error),
    }
}

/// Has Linux kill the calling process when its parent ends, so that a hung child does not linger.
#[allow(unsafe_code)]
pub(crate) fn end_with_parent() {
    // SAFETY: this option takes a number, and touches no memory.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong)
    };
}

/// Starts the examiner. It inherits none of our standard streams, so if it gets stuck, a program
/// that reads our output still sees the end of it.
#[allow(unsafe_code)]
fn start(output: &PipeWriter) -> io::Result<Child> {
    // If SIGCHLD was inherited as ignored, the system would discard the child's exit status.
    // SAFETY: the default action runs no code of ours.
    #[cfg(unix)]
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL)
    };
    let mut command = Command::new(env::current_exe()?);
    // The option goes before any `--`.
    let arguments = env::args_os().skip(1).filter(|argument| argument != "--");
    command.args(arguments).arg("--examiner").stdin(Stdio::null());
    command.stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()
}

/// Adds the examiner's entries to `report`, and returns its status, or `None` if a step timed out.
fn follow(
    examiner: &mut Child,
    (output, mut writer): (PipeReader, PipeWriter),
    limit: Duration,
    report: &mut Report,
) -> io::Result<Option<ExitStatus>> {
    let (sender, entries) = mpsc::channel();
    thread::Builder::new().spawn(move || relay(output, &sender))?;
    let mut last_entry = Instant::now();
    let mut status = None;
    loop {
        match entries.recv_timeout(POLL_INTERVAL) {
            Ok(entry) => {
                report.add(entry);
                last_entry = Instant::now();
            }
            Err(RecvTimeoutError::Disconnected) => return Ok(status),
            Err(_) if last_entry.elapsed() >= limit => return Ok(None),
            Err(_) if status.is_none() => {
                status = examiner.try_wait()?;
                if status.is_some() {
                    writer.write_all(format!("\n{LAST_LINE}\n").as_bytes())?;
                }
            }
            Err(_) => {}
        }
    }
}

/// Forwards each entry. Any other line, such as a profiler's or a panic's, goes to standard error.
fn relay(output: PipeReader, entries: &Sender<Entry>) {
    let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
    for line in lines.take_while(|line| line != LAST_LINE.as_bytes()) {
        match serde_json::from_slice(&line) {
            Ok(entry) => drop(entries.send(entry)),
            Err(_) if line.is_empty() => {}
            Err(_) => drop(writeln!(io::stderr(), "{}", String::from_utf8_lossy(&line))),
        }
    }
}
