//! A simulated device: its state, and the worker thread that runs its work.
//!
//! Each module uses only those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | [`call_log`] | Call counts, injected failures and diagnostics |
//! | [`memory`] | Allocations, copies, fills and stream memory operations |
//! | [`objects`] | What handles refer to: streams, events, functions and graphs |
//! | [`work`] | Stream queues, graph replays and grids |
//! | [`state`] | All of the above, under one lock |
//! | [`worker`] | The thread that does the work |
//!
//! A driver call locks the [`State`], changes objects in it, and may [submit](Device::submit) a
//! command. The worker advances the queues, places blocks on SMs and runs them. When a command
//! ends, the worker fires its latch and wakes the calls that wait on [`Device::progressed`].

mod call_log;
pub(crate) mod memory;
pub(crate) mod objects;
mod state;
pub(crate) mod work;
mod worker;

use std::ffi::{CStr, CString};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::Instant;

use gpu_sync_sys::driver::CUresult;
use parking_lot::{Condvar, Mutex, RwLock};

pub(crate) use self::call_log::FailureTrigger;
pub(crate) use self::state::State;
use self::work::Command;
use crate::base::{DriverResult, Handle, Latch};
use crate::environment::DriverSettings;
use crate::execution::Heap;
use crate::hardware::profile::Profile;
use crate::race::HostClock;

/// Every device ever created, by ordinal. Like real ones, they last as long as the process.
static DEVICES: RwLock<Vec<&'static Device>> = RwLock::new(Vec::new());

pub(crate) struct Device {
    pub(crate) ordinal: u32,
    pub(crate) profile: Profile,
    pub(crate) seed: u64,
    pub(crate) settings: DriverSettings,
    pub(crate) state: Mutex<State>,
    /// Incremented under the `state` lock, but readable without it, which a forked child needs.
    pub(crate) total_calls: AtomicU64,
    /// Wakes blocked driver calls when work ends, a draining call returns, or the context is
    /// killed.
    pub(crate) progressed: Condvar,
    /// Wakes the worker when there is new work.
    submitted: Condvar,
    pub(crate) host_clock: HostClock,
    heap: Heap,
    /// The fault that killed the context, and its explanation.
    fault: OnceLock<(CUresult, CString)>,
    epoch: Instant,
}

impl Device {
    pub(crate) fn create(profile: Profile, seed: u64) -> &'static Self {
        let mut devices = DEVICES.write();
        let ordinal = devices.len() as u32;
        let device = Box::leak(Box::new(Self {
            ordinal,
            seed,
            settings: DriverSettings::read(&profile),
            state: Mutex::new(State::new(ordinal, &profile)),
            total_calls: AtomicU64::new(0),
            profile,
            progressed: Condvar::new(),
            submitted: Condvar::new(),
            host_clock: HostClock::default(),
            heap: Heap::default(),
            fault: OnceLock::new(),
            epoch: Instant::now(),
        }));
        devices.push(device);
        device
    }

    pub(crate) fn count() -> usize {
        DEVICES.read().len()
    }

    pub(crate) fn get(ordinal: impl TryInto<usize>) -> Option<&'static Self> {
        DEVICES.read().get(ordinal.try_into().ok()?).copied()
    }

    pub(crate) fn primary_context(&self) -> Handle {
        Handle::context(self.ordinal)
    }

    /// The scheduler's seed for a stream's `launch`th launch. It depends on nothing else, so a test
    /// repeats its schedule when it is run alone.
    pub(crate) fn schedule_seed(&self, launch: u64) -> u64 {
        self.seed ^ launch.rotate_left(32)
    }

    pub(crate) fn name(&self) -> String {
        format!("gpu-sync simulator ({}-like, seed {})", self.profile.name, self.seed)
    }

    /// The explanation of the fault that killed the context, if that has this code.
    pub(crate) fn explanation_of(&self, code: CUresult) -> Option<&CStr> {
        self.fault.get().filter(|(found, _)| *found == code).map(|(_, message)| &**message)
    }

    fn note_fault(&self, code: CUresult, message: &str) {
        self.fault.get_or_init(|| (code, CString::new(message).unwrap_or_default()));
    }

    /// Kills the context, and returns once no kernel runs any more.
    pub(crate) fn poison(&self, code: CUresult) {
        let mut state = self.state.lock();
        state.kill(code);
        self.submitted.notify_one();
        self.progressed.notify_all();
        self.progressed.wait_while(&mut state, |state| state.has_worker);
    }

    /// Queues a command that may begin once `after` has fired, and starts the worker if there is
    /// none. Returns a latch that fires when the command ends.
    pub(crate) fn submit(
        &'static self,
        state: &mut State,
        stream: Handle,
        after: Latch,
        command: Command,
    ) -> DriverResult<Latch> {
        if !state.has_worker {
            // Linux shows only the first 15 bytes of a thread's name.
            let builder = thread::Builder::new().name(format!("sim-device-{}", self.ordinal));
            builder
                .spawn(move || worker::run(self))
                .map_err(|_| CUresult::CUDA_ERROR_OPERATING_SYSTEM)?;
            state.has_worker = true;
        }
        state.has_new_work = true;
        self.submitted.notify_one();
        Ok(state.queues.push(stream, after, command, self.host_clock.get()))
    }
}
