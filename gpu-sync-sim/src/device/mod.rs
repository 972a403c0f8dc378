//! A simulated device with its primary context: the objects, the queued work and the thread that
//! does it.

mod address_space;
mod backlog;
mod function;
mod graph;
mod grid;
mod handle;
mod ledger;
mod memory;
mod peer_access;
mod plan;
mod pool;
mod queue;
mod replay;
mod roster;
mod state;
mod transfer;
mod user_object;
mod worker;

use std::sync::atomic::AtomicU64;
use std::time::Instant;

use gpu_sync_sys::driver::CUresult;
use parking_lot::{Condvar, Mutex, RwLock};

pub(crate) use self::address_space::Owner;
pub(crate) use self::function::{Function, Module};
pub(crate) use self::graph::{
    AttributeValue, Capture, Control, ControlKind, Graph, KernelNode, Node, Operation,
};
pub(crate) use self::grid::{Grid, Launch};
pub(crate) use self::handle::Handle;
pub(crate) use self::ledger::Trigger;
pub(crate) use self::peer_access::Grant;
pub(crate) use self::plan::{Executable, Plan, Step, Task};
pub(crate) use self::pool::Pool;
pub(crate) use self::queue::Action;
pub(crate) use self::replay::Replay;
pub(crate) use self::state::{Event, Record, Resource, State, Stream};
pub(crate) use self::transfer::{Batch, Source, Transfer, ValueOperation, WordValue};
pub(crate) use self::user_object::{CallerReferences, UserObject};
use crate::environment::DriverSettings;
use crate::profile::Profile;

/// What a driver call gives, or the code with which it fails.
pub(crate) type Outcome<T = ()> = Result<T, CUresult>;

/// Every device there has been, by ordinal. Like real ones, they last as long as the process.
static DEVICES: RwLock<Vec<&'static Device>> = RwLock::new(Vec::new());

pub(crate) struct Device {
    pub(crate) ordinal: u32,
    pub(crate) profile: Profile,
    pub(crate) seed: u64,
    pub(crate) settings: DriverSettings,
    pub(crate) state: Mutex<State>,
    /// It rises under that lock. It can be read without, as a forked child must.
    pub(crate) total_calls: AtomicU64,
    /// Wakes callers: work has ended, a stalled call has returned, or the context has died.
    pub(crate) progressed: Condvar,
    /// Wakes the worker.
    submitted: Condvar,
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

    /// The seed for a stream's `launch`th launch, so that a test run alone repeats its schedule.
    pub(crate) fn schedule_seed(&self, launch: u64) -> u64 {
        self.seed ^ launch.rotate_left(32)
    }

    pub(crate) fn name(&self) -> String {
        format!("gpu-sync simulator ({}-like, seed {})", self.profile.name, self.seed)
    }

    /// Kills the context, and returns once no kernel runs any more.
    pub(crate) fn poison(&self, code: CUresult) {
        let mut state = self.state.lock();
        state.die(code);
        self.submitted.notify_one();
        self.progressed.notify_all();
        self.progressed.wait_while(&mut state, |state| state.has_worker);
    }
}
