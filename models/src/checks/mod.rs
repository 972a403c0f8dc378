//! Each public function here is one model, which `tests/` runs.

pub mod completion;
pub mod gap;
pub mod held;
pub mod lock;
pub mod reclamation;
pub mod service;
mod waiter;

use loom::cell::UnsafeCell;

use crate::device::Gpu;
use crate::threads;

/// Runs one interleaving of `model`. The device is opened first, and outlasts the library's threads.
pub fn run(model: fn()) {
    Gpu.admission();
    let body = move || {
        model();
        threads::join_tasks();
    };
    threads::spawn(body).join().unwrap();
}

/// Plain memory. Loom fails a model in which a write is not ordered with every other access.
#[derive(Debug, Default)]
struct Plain(UnsafeCell<u32>);

#[allow(unsafe_code)]
// SAFETY: loom runs one thread at a time, and panics ahead of an access that could race.
unsafe impl Sync for Plain {}

#[allow(unsafe_code)]
impl Plain {
    fn read(&self) -> u32 {
        // SAFETY: loom gives a valid pointer, and panics first if a write could race with this.
        self.0.with(|value| unsafe { *value })
    }

    fn add_one(&self) {
        // SAFETY: loom gives a valid pointer, and panics first if any access could race with this.
        self.0.with_mut(|value| unsafe { *value += 1 });
    }
}

fn spin_until(mut is_ready: impl FnMut() -> bool) {
    while !is_ready() {
        loom::thread::yield_now();
    }
}
