//! Other processes: a child that is forked, a rival for the device, and one that stops ours.

use std::io::{self, BufRead, BufReader, stdin};
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{env, fs, thread};

use gpu_sync::{Blocks, Cooperative, Deadline, Error, Gpu, Group, Items, Resident};
use gpu_sync_kernels::{assorted, delay};
use gpu_sync_sim::Simulator;

use crate::rig::{LONG, Rig, SHORT, Test, block_on, is_own_process, own_process, until};
use crate::signals::one_thread;
use crate::stalls::stalls;

/// Runs `in_child` in a forked child. The parent gets it back, with all that it holds.
fn fork<F: FnOnce() -> Test>(in_child: F) -> Test<F> {
    // SAFETY: the test has a process of its own, and the child leaves without returning.
    let child = unsafe { libc::fork() };
    // To the calls below, -1 would mean every process.
    assert_ne!(child, -1, "cannot fork: {}", io::Error::last_os_error());
    if child == 0 {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| in_child().unwrap()));
        // SAFETY: `_exit` runs no destructor, and touches no memory.
        unsafe { libc::_exit(outcome.is_err().into()) };
    }
    let mut status = 0;
    // SAFETY: it is our own child, and the status is writable.
    let ended = until(|| Ok(unsafe { libc::waitpid(child, &mut status, libc::WNOHANG) } == child));
    // SAFETY: the child has not been reaped, so the id is still its own.
    ended.inspect_err(|_| _ = unsafe { libc::kill(child, libc::SIGKILL) })?;
    assert_eq!(status, 0);
    Ok(in_child)
}

/// Stands for another library's handle, whose `Drop` would call the driver.
struct FailsInChild(u32);

impl Drop for FailsInChild {
    fn drop(&mut self) {
        assert_eq!(self.0, std::process::id());
    }
}

own_process_tests!(
    fn a_forked_child_is_told_so_and_its_drops_leave_the_parent_alone(rig: Rig) {
        let gpu = rig.gpu;
        let stream = rig.stream.clone();
        let kernels = assorted::load(rig.gpu)?;
        let add = kernels.add.plan(&stream, one_thread())?;
        let rendezvous = kernels.add_after_group_sync.plan(&stream, one_thread())?;
        let group = Group::new(&stream, &[&rendezvous, &rendezvous])?;
        let mut words = stream.upload(&[5])?;
        let mut pinned = gpu.pinned::<u32>(1)?;
        let mapped = gpu.mapped::<u32>(1)?;
        let mut graph = stream.graph()?;
        graph.host_step(&mut pinned, LONG, |counts| counts[0] += 1)?;
        let graph = graph.finish()?;
        let word = gpu.host_word(7u32)?;
        let channel = stream.channel_from_host::<u32>(1)?;
        let table = stream.upload(&[1])?;
        let mut by_job = stream.zeroed(1)?;
        // SAFETY: the owner keeps the memory.
        let adopted = unsafe {
            gpu.adopt::<u32>(table.as_raw(), 1, (FailsInChild(std::process::id()), table))
        }?;
        let service =
            kernels.answer.plan(&stream, Resident::one_block().threads(1))?.launch(&adopted)?;
        let job = kernels
            .add_in_steps
            .plan(&stream, Items::new(1).threads(1))?
            .launch(50_000, &mut by_job)?;
        let (notifier, listener) = stream.host_signals(1)?;
        let held = gpu.stream()?;
        let waiting = held.after_signal(&listener, 0, 1, LONG)?;
        let released = notifier.clone();
        let outcome = waiting.clone();
        let simulator = Simulator::of(gpu);

        let in_child = fork(move || {
            let calls = simulator.map(|simulator| (simulator, simulator.total_calls()));
            for result in [
                Gpu::open(0).map(drop),
                gpu.stream().map(drop),
                gpu.reclaim(),
                assorted::load(gpu).map(drop),
                stream.download(&words).map(drop),
                stream.status(),
                stream.synchronize(),
                service.request_async(&1, LONG).wait().map(drop),
                stream.acknowledge().map(drop),
                add.launch(1, &mut words).map(drop),
                graph.replay().map(drop),
                pinned.to_vec().map(drop),
                mapped.load(0).map(drop),
                channel.0.send(&1, LONG),
                notifier.notify(0, 1),
                service.request(&1, LONG).map(drop),
                job.resume(),
                waiting.wait(),
                waiting.then(drop).map(drop),
                block_on((&waiting).into_future()),
            ] {
                assert_eq!(result, Err(Error::Forked));
            }
            waiting.cancel();
            word.store(9, SeqCst);
            drop((
                add, rendezvous, group, graph, channel, service, job, adopted, kernels, held,
                words, pinned, stream,
            ));
            assert!(calls.is_none_or(|(simulator, before)| simulator.total_calls() == before));
            Ok(())
        })?;
        released.notify(0, 1)?;
        outcome.wait()?;
        rig.stream.synchronize()?;
        drop(in_child);
    }
);

/// Another process that runs `test`, from when it says that it is ready until its input ends.
pub(crate) struct ChildProcess(Child);

impl ChildProcess {
    const ROLE: &str = "GPU_SYNC_TEST_ROLE";

    pub(crate) fn start(test: &str, role: &str) -> Test<Self> {
        let mut command = own_process(test)?;
        command
            .arg("--nocapture")
            .env(Self::ROLE, role)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        // One that hangs, or has stopped itself, must not keep the device once we are killed.
        let end_with_us = || {
            // SAFETY: this option takes a number, and touches no memory.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
            Ok(())
        };
        // SAFETY: the closure makes one system call, which is allowed after a fork.
        unsafe { command.pre_exec(end_with_us) };
        let mut other = Self(command.spawn()?);
        let mut lines = BufReader::new(other.0.stdout.as_mut().ok_or("no output")?).lines();
        assert!(lines.any(|line| line.is_ok_and(|line| line == "ready")));
        Ok(other)
    }

    /// Called by the other side.
    pub(crate) fn say_ready() {
        println!("\nready");
    }

    /// The other side: does `round` again and again.
    fn serve(mut round: impl FnMut() -> Test) -> Test {
        round()?;
        Self::say_ready();
        let input = thread::spawn(|| stdin().read_line(&mut String::new()));
        while !input.is_finished() {
            round()?;
        }
        Ok(())
    }

    pub(crate) fn signal(&self, signal: i32) {
        // SAFETY: it is our own child, which has not been waited for.
        unsafe { libc::kill(self.0.id().cast_signed(), signal) };
    }

    fn is_stopped(&self) -> Test<bool> {
        Ok(fs::read_to_string(format!("/proc/{}/status", self.0.id()))?.contains("State:\tT"))
    }

    pub(crate) fn finish(mut self) -> Test {
        drop(self.0.stdin.take());
        let status = self.wait()?;
        assert!(status.success(), "{status}");
        Ok(())
    }

    pub(crate) fn wait(mut self) -> Test<ExitStatus> {
        until(|| Ok(self.0.try_wait()?.is_some()))?;
        Ok(self.0.wait()?)
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Far longer than any of `keep_waiting`'s waits and than `kHostPausedNs`, and shorter than the
/// interruptions.
const DEADLINE: Duration = Duration::from_millis(400);

/// Each block waits for another, a kernel for the host, a stream for the host, and the host for a
/// kernel.
fn keep_waiting(rig: &Rig) -> Test {
    let kernels = assorted::load(rig.gpu)?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let grid = Cooperative::one_block_per_sm().threads(32).deadline(DEADLINE);
    let slow_barriers = stalls::load(rig.gpu)?.slow_barriers.plan(stream, grid)?;
    let wait = kernels.add_after_signal.plan(stream, one_thread().deadline(DEADLINE))?;
    let notify = kernels.notify.plan(stream, one_thread())?;
    let (start, started) = stream.host_signals(1)?;
    let (end, ended) = stream.host_signals(1)?;
    let mut rounds = 0;
    let mut done = stream.zeroed(1)?;
    ChildProcess::serve(|| {
        rounds += 1;
        other.after_signal(&ended, 0, rounds, DEADLINE)?;
        wait.launch(&started, rounds, 1, &mut done)?;
        slow_barriers.launch(2)?;
        notify.launch(&end)?;
        thread::sleep(SHORT);
        start.notify(0, 1)?;
        ended.wait(0, rounds, DEADLINE)?;
        other.synchronize()?;
        assert_eq!(stream.download(&done)?, [rounds as u32]);
        Ok(())
    })
}

#[test]
fn a_process_that_is_stopped_and_continued_reports_no_stall() -> Test {
    let rig = Rig::new()?;
    if is_own_process() {
        return keep_waiting(&rig);
    }
    let ours = ChildProcess::start(
        "processes::a_process_that_is_stopped_and_continued_reports_no_stall",
        "",
    )?;
    for _ in 0..3 {
        thread::sleep(SHORT * 2);
        ours.signal(libc::SIGSTOP);
        thread::sleep(DEADLINE * 2);
        ours.signal(libc::SIGCONT);
    }
    ours.finish()
}

/// After so long with no waiter, the heartbeat thread sleeps.
pub(crate) const HEARTBEAT_ASLEEP: Duration = Duration::from_millis(1500);

#[test]
fn a_process_that_is_stopped_straight_after_a_launch_reports_no_stall() -> Test {
    const NAME: &str =
        "processes::a_process_that_is_stopped_straight_after_a_launch_reports_no_stall";
    let rig = Rig::new()?;
    if !is_own_process() {
        let ours = ChildProcess::start(NAME, "")?;
        for _ in 0..2 {
            until(|| ours.is_stopped())?;
            thread::sleep(DEADLINE * 2);
            ours.signal(libc::SIGCONT);
        }
        return ours.finish();
    }
    let kernels = assorted::load(rig.gpu)?;
    let stream = &rig.stream;
    let wait = kernels.add_after_signal.plan(stream, one_thread().deadline(DEADLINE))?;
    let (notifier, listener) = stream.host_signals(1)?;
    let mut words = stream.zeroed(1)?;
    ChildProcess::say_ready();
    for (round, idle) in [(1, Duration::ZERO), (2, HEARTBEAT_ASLEEP)] {
        thread::sleep(idle);
        wait.launch(&listener, round, 1, &mut words)?;
        // SAFETY: `SIGSTOP` runs no handler, and touches no memory.
        unsafe { libc::raise(libc::SIGSTOP) };
        notifier.notify(0, 1)?;
        assert_eq!(stream.download(&words)?, [round as u32]);
    }
    Ok(())
}

#[test]
fn a_process_that_runs_is_not_taken_for_a_stopped_one() -> Test {
    let rig = Rig::new()?;
    let kernels = assorted::load(rig.gpu)?;
    let stream = &rig.stream;
    let wait = kernels.add_after_signal.plan(stream, one_thread().deadline(DEADLINE))?;
    let (_never_notified, listener) = stream.host_signals(1)?;
    let mut words = stream.zeroed(1)?;
    for idle in [Duration::ZERO, HEARTBEAT_ASLEEP] {
        thread::sleep(idle);
        assert_fails!(wait.launch(&listener, 1, 1, &mut words)?.wait_for(LONG), Error::Stalled(_));
        stream.acknowledge()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_rival_that_fills_the_device_causes_no_stall() -> Test {
    const NAME: &str = "processes::a_rival_that_fills_the_device_causes_no_stall";
    let rig = Rig::new()?;
    match env::var(ChildProcess::ROLE).as_deref() {
        Ok("ours") => keep_waiting(&rig),
        Ok(_) => {
            let everywhere = Blocks::new(4 * rig.sms()).threads(1024);
            let busy = delay::load(rig.gpu)?.double_slowly.plan(&rig.stream, everywhere)?;
            let mut none = rig.stream.zeroed(0)?;
            ChildProcess::serve(|| Ok(busy.launch(500, &mut none)?.wait()?))
        }
        Err(_) => {
            let rival = ChildProcess::start(NAME, "rival")?;
            let ours = ChildProcess::start(NAME, "ours")?;
            thread::sleep(DEADLINE * 5);
            ours.finish().and(rival.finish())
        }
    }
}

#[test]
fn time_in_a_long_queue_is_no_stall() -> Test {
    let rig = Rig::new()?;
    let kernels = assorted::load(rig.gpu)?;
    let stream = &rig.stream;
    let slow = delay::load(rig.gpu)?.double_slowly.plan(stream, one_thread())?;
    let sum =
        kernels.add_after_sum.plan(stream, Cooperative::blocks(3).threads(32).deadline(SHORT))?;
    let (notifier, listener) = stream.host_signals(1)?;
    let mut words = stream.upload(&[1])?;
    notifier.notify(0, 1)?;
    (0..10).try_for_each(|_| slow.launch(SHORT.as_millis() as u32, &mut words).map(drop))?;
    sum.launch(1, &mut words)?;
    stream.after_signal(&listener, 0, 1, Deadline::After(SHORT))?;
    assert_eq!(stream.download(&words)?, [1025]);
    Ok(())
}
