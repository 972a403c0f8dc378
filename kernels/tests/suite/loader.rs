//! Deadlines beside a library whose constructor waits, as one that loads kernels does behind a
//! waiter. It holds the loader's lock, so no new thread gets to run. Nor would the simulator, which
//! uses the loader to start a block.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::process::Command;
use std::sync::Barrier;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fs, thread};

use gpu_sync::{Error, Gpu, Resident, Stream, Unmet};
use gpu_sync_kernels::assorted;
use parking_lot::{Condvar, Mutex};

use crate::processes::HEARTBEAT_ASLEEP;
use crate::rig::{LONG, SHORT, Test, assert_says};
use crate::signals::one_thread;

const LIBRARY: &str = "#include <poll.h>
#include <unistd.h>
__attribute__((constructor)) void begin() {
  struct pollfd test = {SOCKET, POLLIN};
  if (write(SOCKET, \"!\", 1) == 1) poll(&test, 1, 60000);
}";

const NO_THREAD: &str = "None can while a library is being loaded";

/// A thread's first wait for one of the simulator's locks registers a destructor, which takes the
/// loader's lock. So it must have waited before a library is being loaded.
fn park_once() {
    Condvar::new().wait_for(&mut Mutex::new(()).lock(), Duration::ZERO);
}

fn while_loading(body: impl FnOnce() -> Test) -> Test {
    park_once();
    let folder = tempfile::tempdir()?;
    let (mut ours, its) = UnixStream::pair()?;
    fs::write(folder.path().join("slow.c"), LIBRARY)?;
    let socket = format!("-DSOCKET={}", its.as_raw_fd());
    let arguments = ["-shared", "-fPIC", &socket, "slow.c", "-o", "slow.so"];
    assert!(Command::new("cc").args(arguments).current_dir(&folder).status()?.success());

    let path = folder.path().join("slow.so");
    // SAFETY: its constructor uses only the socket, which stays open.
    let loading = thread::spawn(move || unsafe { libloading::Library::new(path) }.map(drop));
    ours.set_read_timeout(Some(LONG))?;
    ours.read_exact(&mut [0])?;
    let outcome = body();
    assert!(!loading.is_finished());
    ours.write_all(b"!")?;
    loading.join().map_err(|_| "the other thread panicked")??;
    outcome
}

/// An earlier stage of loading, in which even the call that asks for a thread blocks.
pub(crate) fn while_reading(gpu: Gpu, body: impl FnOnce() -> Test) -> Test {
    park_once();
    // The simulator's thread ends when idle, and could not be started again.
    let busy = gpu.stream()?;
    let (release, held) = busy.host_signals(1)?;
    let held = busy.after_signal(&held, 0, 1, LONG * 3)?;

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("slow.so");
    let its_path = folder.path().join("slow.so");
    assert!(Command::new("mkfifo").arg(&path).status()?.success());
    // SAFETY: the pipe gives no library whose code could run.
    let loading = thread::spawn(move || unsafe { libloading::Library::new(its_path) }.is_err());
    let pipe = fs::File::create(path)?;
    let outcome = body();
    assert!(!loading.is_finished());
    drop(pipe);
    assert!(loading.join().is_ok_and(|has_failed| has_failed));
    outcome?;
    release.notify(0, 1)?;
    Ok(held.wait()?)
}

/// The step keeps its worker for good, so the next one needs a new thread.
fn stall_in_a_host_step(stream: &Stream) -> Test {
    let step = stream.host_step((), SHORT, |()| _ = Barrier::new(2).wait())?;
    assert_fails!(step.wait_for(LONG), Error::Expired { unmet: Unmet::HostStep { .. }, .. });
    Ok(stream.acknowledge().map(drop)?)
}

own_process_tests!(
    fn a_first_waiter_is_refused_until_the_loading_ends(rig: Rig) {
        let kernels = assorted::load(rig.gpu)?;
        let stream = &rig.stream;
        let wait = kernels.add_after_signal.plan(stream, one_thread())?;
        let (notifier, listener) = stream.host_signals(1)?;
        let mut words = stream.zeroed(1)?;
        notifier.notify(0, 1)?;
        let mut graph = stream.graph()?;
        graph.launch(wait.call(&listener, 1, 1, &mut words))?;
        while_loading(|| {
            assert_says(wait.launch(&listener, 1, 1, &mut words), NO_THREAD);
            assert_says(graph.finish(), NO_THREAD);
            Ok(())
        })?;
        wait.launch(&listener, 1, 7, &mut words)?.wait()?;
        assert_eq!(stream.download(&words)?, [7]);
    }

    fn a_first_future_or_stream_wait_fails_until_the_loading_ends(rig: Rig) {
        let (_never_notified, listener) = rig.stream.host_signals(1)?;
        let mut future = listener.wait_async(0, 1, LONG);
        let mut context = Context::from_waker(Waker::noop());
        while_loading(|| {
            for cause in [NO_THREAD, "it has given its result"] {
                let Poll::Ready(outcome) = Pin::new(&mut future).poll(&mut context) else {
                    return Err("nothing would wake it".into());
                };
                assert_says(outcome, cause);
            }
            assert_says(rig.stream.after_signal(&listener, 0, 1, SHORT), NO_THREAD);
            Ok(())
        })?;
        let outcome = rig.stream.after_signal(&listener, 0, 1, SHORT)?.wait_for(LONG);
        assert_fails!(outcome, Error::Expired { .. });
    }

    fn a_first_service_or_graph_with_a_host_step_is_refused_before_it_takes_work(rig: Rig) {
        let kernels = assorted::load(rig.gpu)?;
        let stream = &rig.stream;
        let answer = kernels.answer.plan(stream, Resident::one_block().threads(1))?;
        let table = stream.upload(&[1])?;
        let mut graph = stream.graph()?;
        graph.host_step((), LONG, |()| {})?;
        // This starts the thread that every waiter needs, and no other.
        let wait = kernels.add_after_signal.plan(stream, one_thread())?;
        let (notifier, listener) = stream.host_signals(1)?;
        notifier.notify(0, 1)?;
        wait.launch(&listener, 1, 1, &mut stream.zeroed(1)?)?.wait()?;
        while_loading(|| {
            assert_says(answer.launch(&table), NO_THREAD);
            assert_says(graph.finish(), NO_THREAD);
            Ok(())
        })?;
        assert_eq!(stream.download(&table)?, [1]);
    }

    #[ignore = "needs a GPU"]
    fn a_kernels_wait_ends_at_its_deadline(rig: Rig) {
        let kernels = assorted::load(rig.gpu)?;
        let stream = &rig.stream;
        // Longer than the time after which a process with no heartbeat counts as stopped.
        let wait = kernels.add_after_signal.plan(stream, one_thread().deadline(SHORT * 20))?;
        let (_never_notified, listener) = stream.host_signals(1)?;
        let mut words = stream.zeroed(1)?;
        let mut stall = || -> Test {
            let outcome = wait.launch(&listener, 1, 1, &mut words)?.wait_for(LONG);
            assert_fails!(outcome, Error::Stalled(_));
            Ok(stream.acknowledge().map(drop)?)
        };
        stall()?;
        thread::sleep(HEARTBEAT_ASLEEP);
        while_loading(stall)?;
    }

    #[ignore = "needs a GPU"]
    fn host_steps_that_need_new_threads_end_at_their_deadlines(rig: Rig) {
        let streams = [rig.gpu.stream()?, rig.gpu.stream()?];
        let stall = || streams.iter().try_for_each(stall_in_a_host_step);
        stall()?;
        while_loading(stall)?;
    }

    fn a_host_step_that_waits_for_a_thread_holds_up_no_deadline(rig: Rig) {
        let stream = &rig.stream;
        let stall = || stall_in_a_host_step(stream);
        stall()?;
        while_reading(rig.gpu, stall)?;
        stream.host_step((), LONG, |()| {})?.wait()?;
    }
);
