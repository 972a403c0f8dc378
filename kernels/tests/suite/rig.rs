//! A device for one test, and the checks that many tests make.

use std::env;
use std::pin::pin;
use std::process::Command;
use std::sync::mpsc::{self, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use gpu_sync::{Completion, Error, Gpu, Mapped, Progress, Stream};
use gpu_sync_sim::{Profile, Simulator};
use proptest::prelude::{ProptestConfig, Strategy, TestCaseError};
use proptest::test_runner::{RngSeed, TestRunner};

pub(crate) type Test<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// For a wait that is meant to stall.
pub(crate) const SHORT: Duration = Duration::from_millis(20);
/// For a waiter beside which a call is meant to be refused. That takes half of its deadline.
pub(crate) const MEDIUM: Duration = Duration::from_secs(2);
/// For a wait on the host that is meant to succeed.
pub(crate) const LONG: Duration = Duration::from_secs(20);

/// A device that no other test uses meanwhile: the GPU, taken in turns, or a new simulator.
pub(crate) struct Rig {
    pub(crate) gpu: Gpu,
    pub(crate) stream: Stream,
    _gpu_lock: Option<MutexGuard<'static, ()>>,
}

impl Rig {
    pub(crate) fn new() -> Test<Self> {
        static GPU: Mutex<()> = Mutex::new(());
        let chosen = gpu_sync_sim::open()?;
        if let Some(simulator) = Simulator::of(chosen) {
            return Self::simulated(simulator.profile());
        }
        let gpu_lock = GPU.lock().unwrap_or_else(PoisonError::into_inner);
        // The last test may have left a kernel that waits, and its deadline must pass first.
        until(|| Ok(chosen.reclaim().is_ok()))?;
        Ok(Self { gpu: chosen, stream: chosen.stream()?, _gpu_lock: Some(gpu_lock) })
    }

    /// For what needs compute capability 9.0. A simulator has that, whichever profile is selected.
    pub(crate) fn with_hopper(self) -> Test<Self> {
        if self.gpu.is_simulated() { Self::simulated(Profile::hopper()) } else { Ok(self) }
    }

    /// For what only the simulator can show.
    pub(crate) fn simulated(profile: Profile) -> Test<Self> {
        Self::on(Simulator::new(profile))
    }

    pub(crate) fn on(simulator: Simulator) -> Test<Self> {
        let gpu = simulator.gpu()?;
        Ok(Self { gpu, stream: gpu.stream()?, _gpu_lock: None })
    }

    pub(crate) fn sms(&self) -> u32 {
        self.gpu.limits().sms()
    }

    pub(crate) fn simulator(&self) -> Test<Simulator> {
        Ok(Simulator::of(self.gpu).ok_or("it is not simulated")?)
    }

    /// Chooses a test's size: a smaller one in the simulator or under a sanitizer, which are slow.
    pub(crate) fn scaled<T>(&self, on_gpu: T, simulated: T) -> T {
        if self.gpu.is_simulated() || env::var_os("GPU_SYNC_TEST_SMALL").is_some() {
            simulated
        } else {
            on_gpu
        }
    }
}

/// Waits for another thread or a kernel, for at most [`LONG`].
pub(crate) fn until(mut holds: impl FnMut() -> Test<bool>) -> Test {
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > LONG {
            return Err("the condition never held".into());
        }
        thread::yield_now();
    }
    Ok(())
}

/// Whether the work is held back on the host.
pub(crate) fn is_held(work: &Completion) -> bool {
    matches!(work.wait_for(Duration::ZERO), Err(Error::TimedOut { progress: Progress::Held, .. }))
}

pub(crate) fn until_set(flags: &Mapped<u32>, index: usize) -> Test {
    until(|| Ok(flags.load(index)? != 0))
}

/// A payload for a panic. Dropping it panics again.
pub(crate) struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        panic!("again");
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// A minimal executor.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    let waker = Arc::new(Unpark(thread::current())).into();
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// Runs `body` while another thread does `task` again and again, at least once.
pub(crate) fn beside(task: impl Fn() -> Test + Sync, body: impl FnOnce() -> Test) -> Test {
    let (is_running, is_over) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let task = &task;
        let other = scope.spawn(move || {
            task()?;
            while is_over.try_recv() == Err(TryRecvError::Empty) {
                task()?;
            }
            Ok(())
        });
        // Moved in here, so that a panic drops it too.
        let is_running = is_running;
        let outcome = body();
        drop(is_running);
        outcome.and(other.join().map_err(|_| "the other thread panicked")?)
    })
}

/// Checks a property for `cases` cases, which are the same in every run. `holds` returns false for
/// a case to which the property does not apply, and another is then drawn.
#[track_caller]
pub(crate) fn check<S: Strategy>(cases: u32, strategy: S, holds: impl Fn(S::Value) -> Test<bool>) {
    let rng_seed = RngSeed::Fixed(1);
    let failure_persistence = None;
    let config = ProptestConfig {
        cases,
        rng_seed,
        failure_persistence,
        max_shrink_iters: 16,
        ..Default::default()
    };
    let outcome = TestRunner::new(config).run(&strategy, |case| match holds(case) {
        Ok(true) => Ok(()),
        Ok(false) => Err(TestCaseError::reject("it shows nothing")),
        Err(error) => Err(TestCaseError::fail(error.to_string())),
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// The line of `source` that holds `text`.
pub(crate) fn line_of(source: &str, text: &str) -> u32 {
    let index = source.lines().position(|line| line.contains(text));
    index.unwrap_or_else(|| panic!("no line holds {text:?}")) as u32 + 1
}

const OWN_PROCESS: &str = "GPU_SYNC_TEST_CHILD";

pub(crate) fn is_own_process() -> bool {
    env::var_os(OWN_PROCESS).is_some()
}

/// A command that runs one test, given by its full name.
pub(crate) fn own_process(test: &str) -> Test<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args([test, "--exact", "--include-ignored"]).env(OWN_PROCESS, "1");
    Ok(command)
}

/// Runs `body` in a new process with these variables. `test` is the full name of the caller.
pub(crate) fn in_own_process(test: &str, variables: &[(&str, &str)], body: fn() -> Test) -> Test {
    if is_own_process() {
        return body();
    }
    let _rig = Rig::new()?;
    let test = own_process(test)?;
    // `timeout` ends a child that hangs, even if this process has been killed.
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--verbose", "--kill-after=10", "600"]);
    command.arg(test.get_program()).args(test.get_args()).env(OWN_PROCESS, "1");
    let output = command.envs(variables.iter().copied()).output()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
    Ok(())
}

/// Defines tests that each have a process, and a rig, of their own. With parentheses around them,
/// rustfmt formats them.
macro_rules! own_process_tests {
    ($($(#[$attribute:meta])* fn $name:ident($rig:ident: Rig) $body:block)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() -> $crate::rig::Test {
            let path = concat!(module_path!(), "::", stringify!($name));
            let test = path.split_once("::").map_or(path, |(_crate, test)| test);
            $crate::rig::in_own_process(test, &[], || {
                let $rig = $crate::rig::Rig::new()?;
                $body
                Ok(())
            })
        }
    )*};
}

/// Asserts that a result is an error of that pattern, and gives the expression after `=>`.
macro_rules! assert_fails {
    ($result:expr, $pattern:pat $(if $guard:expr)? $(=> $value:expr)?) => {
        match $result {
            Err($pattern) $(if $guard)? => { $($value)? }
            Err(other) => panic!("expected {}, but got: {other}", stringify!($pattern)),
            Ok(_) => panic!("expected {}, but it succeeded", stringify!($pattern)),
        }
    };
}

/// Asserts that a result is an error whose message holds `text`.
#[track_caller]
pub(crate) fn assert_says<T>(result: gpu_sync::Result<T>, text: &str) {
    let message = result.err().map_or("it succeeded".into(), |error| error.to_string());
    assert!(message.contains(text), "expected {text:?}, but {message}");
}
