#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{self, Command};
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{env, thread};

use super::{PollThread, run};
use crate::base::sync::{Arc, AtomicU32, OnceLock, Ordering};

/// Adds a task that counts down to 0, slowly enough for the thread to sleep between polls.
fn add_task(poll_thread: &PollThread) -> Arc<AtomicU32> {
    let left = Arc::new(AtomicU32::new(3));
    let counted = Arc::clone(&left);
    let mut last = Instant::now();
    poll_thread.add(move || {
        let is_due = last.elapsed() > Duration::from_millis(10);
        if is_due {
            last = Instant::now();
        }
        counted.fetch_sub(is_due.into(), Ordering::Relaxed) == is_due.into()
    });
    left
}

fn ends(task: &AtomicU32) -> bool {
    let start = Instant::now();
    while task.load(Ordering::Relaxed) > 0 && start.elapsed() < Duration::from_secs(20) {
        thread::sleep(Duration::from_millis(1));
    }
    task.load(Ordering::Relaxed) == 0
}

/// The loader keeps its lock for as long as it reads from `pipe`.
fn load(pipe: &Path) {
    let path = CString::new(pipe.as_os_str().as_bytes()).unwrap();
    // SAFETY: the path is a C string, and names no library whose code could run.
    assert!(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) }.is_null());
}

#[test]
fn a_new_thread_polls_its_tasks_while_a_library_is_being_loaded() {
    let pipe = env::temp_dir().join(format!("gpu-sync-loading-{}", process::id()));
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let is_served = |_| {
        let running = OnceLock::new();
        let started = Barrier::new(2);
        thread::scope(|scope| {
            scope.spawn(|| {
                started.wait();
                load(&pipe);
            });
            let poll_thread = PollThread::start_once(&running, "test", run).unwrap();
            let first = add_task(poll_thread);
            started.wait();
            let _loading = File::create(&pipe).unwrap();
            ends(&first) && ends(&add_task(poll_thread))
        })
    };
    let are_all_served = (0..10).all(is_served);
    fs::remove_file(&pipe).unwrap();
    assert!(are_all_served);
}

#[test]
fn a_task_that_parks_loses_no_later_task() {
    let running = OnceLock::new();
    let poll_thread = PollThread::start_once(&running, "test", run).unwrap();
    let parking = Arc::new(Barrier::new(2));
    let in_task = Arc::clone(&parking);
    poll_thread.add(move || {
        in_task.wait();
        in_task.wait();
        thread::park_timeout(Duration::ZERO);
        true
    });
    parking.wait();
    let later = add_task(poll_thread);
    parking.wait();
    assert!(ends(&later));
}
