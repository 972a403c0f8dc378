//! Has another process do the examination. A driver in a bad state can crash, or block a call while
//! it holds the loader's lock, and then no thread of its process is sure to run.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::report::{Entry, Report};

const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// We put this behind the examiner's output, since a process that it started may keep the pipe open.
const LAST_LINE: &str = "the examiner has ended";

/// Each step gets so long.
pub(crate) fn examine_within(limit: Duration) -> Report {
    let mut report = Report::new();
    let ending = io::pipe().and_then(|pipe| {
        let mut examiner = start(&pipe.1)?;
        let ending = follow(&mut examiner, pipe, limit, &mut report);
        // One that is stuck in the kernel may outlast this, so it is not waited for.
        let _ = examiner.kill();
        ending
    });
    match ending {
        Ok(Some(status)) if status.success() && report.is_whole() => report,
        Ok(Some(status)) => report.broken_off(status),
        Ok(None) => report.timed_out(limit),
        Err(error) => report.unsupervised(&error),
    }
}

/// Called in a child, which would otherwise hang on once its parent is killed.
#[allow(unsafe_code)]
pub(crate) fn end_with_parent() {
    // SAFETY: this option takes a number, and touches no memory.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong)
    };
}

/// It shares none of our streams, so that one that is stuck keeps no reader of ours waiting.
#[allow(unsafe_code)]
fn start(output: &PipeWriter) -> io::Result<Child> {
    // Whoever started us may have had this ignored, and then no child's status is kept.
    // SAFETY: the default action runs no code of ours.
    #[cfg(unix)]
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL)
    };
    let mut command = Command::new(env::current_exe()?);
    command.arg("--examiner").stdin(Stdio::null());
    command.stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()
}

/// Gives `None` if a step takes too long.
fn follow(
    examiner: &mut Child,
    (output, mut writer): (PipeReader, PipeWriter),
    limit: Duration,
    report: &mut Report,
) -> io::Result<Option<ExitStatus>> {
    let (sender, entries) = mpsc::channel();
    thread::Builder::new().spawn(move || relay(output, &sender))?;
    let (mut last_entry, mut status) = (Instant::now(), None);
    loop {
        match entries.recv_timeout(BETWEEN_LOOKS) {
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

/// Any other line, such as a profiler's or a panic's, goes to standard error.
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
