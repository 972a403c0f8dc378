//! Deadlines beside a library whose constructor waits, as one that loads kernels does behind a
//! waiter. It holds the loader's lock, so no new thread gets to run. Nor would the simulator, which
//! uses the loader to start a block.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Arc, Barrier};
use std::{fs, thread};

use gpu_sync::{Error, Unmet};
use gpu_sync_kernels::medley;

use crate::rig::{LONG, SHORT, Test, until};
use crate::signals::one_thread;

const LIBRARY: &str = "#include <poll.h>
#include <unistd.h>
__attribute__((constructor)) void begin() {
  struct pollfd test = {SOCKET, POLLIN};
  if (write(SOCKET, \"!\", 1) == 1) poll(&test, 1, 60000);
}";

fn while_loading(body: impl FnOnce() -> Test) -> Test {
    let (folder, (mut ours, its)) = (tempfile::tempdir()?, UnixStream::pair()?);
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

fn has_a_pulse() -> Test<bool> {
    let name = |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")).ok();
    Ok(fs::read_dir("/proc/self/task")?.flatten().filter_map(name).any(|it| it.contains("pulse")))
}

own_process_tests!(
    #[ignore = "needs a GPU"]
    fn a_kernels_wait_ends_at_its_deadline(rig: Rig) {
        let (kernels, stream) = (medley::load(rig.gpu)?, &rig.stream);
        // Longer than the time after which a process with no pulse counts as stopped.
        let wait = kernels.add_after_signal.plan(stream, one_thread().deadline(SHORT * 20))?;
        let ((_silent, listener), mut words) = (stream.host_signals(1)?, stream.zeroed(1)?);
        let mut stall = || -> Test {
            let outcome = wait.launch(&listener, 1, 1, &mut words)?.wait_for(LONG);
            assert_fails!(outcome, Error::Stalled(_));
            Ok(stream.acknowledge().map(drop)?)
        };
        stall()?;
        until(|| Ok(!has_a_pulse()?))?;
        while_loading(stall)?;
    }

    #[ignore = "needs a GPU"]
    fn host_steps_that_need_new_threads_end_at_their_deadlines(rig: Rig) {
        let (streams, never) = ([rig.gpu.stream()?, rig.gpu.stream()?], Arc::new(Barrier::new(9)));
        let stall = || -> Test {
            for stream in &streams {
                let never = Arc::clone(&never);
                let step = stream.host_step((), SHORT, move |()| _ = never.wait())?;
                assert_fails!(
                    step.wait_for(LONG),
                    Error::Expired { unmet: Unmet::HostStep { .. }, .. }
                );
                stream.acknowledge()?;
            }
            Ok(())
        };
        stall()?;
        while_loading(stall)?;
    }
);
