//! Defers code that may block, such as a `tracing` subscriber, until its thread holds none of the
//! crate's locks.

use std::cell::{Cell, RefCell};

thread_local! {
    static LOCKS: Cell<u32> = const { Cell::new(0) };
    /// Saves each unlock from reading `TASKS`, which is slower because it has a destructor.
    static HAS_TASKS: Cell<bool> = const { Cell::new(false) };
    static TASKS: RefCell<Vec<Box<dyn FnOnce()>>> = const { RefCell::new(Vec::new()) };
}

/// Runs `task` now, or else as this thread frees its last lock. A thread that is ending may drop
/// it instead.
pub(crate) fn run(task: impl FnOnce() + 'static) {
    if LOCKS.get() == 0 {
        return task();
    }
    HAS_TASKS.set(TASKS.try_with(|tasks| tasks.borrow_mut().push(Box::new(task))).is_ok());
}

/// Counts one lock as held. It lives in a `MutexGuard`, so it never leaves its thread.
#[derive(Debug)]
pub(super) struct Held(());

impl Held {
    #[inline]
    pub(super) fn new() -> Self {
        LOCKS.set(LOCKS.get() + 1);
        Self(())
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        LOCKS.set(LOCKS.get() - 1);
        if HAS_TASKS.get() && LOCKS.get() == 0 {
            run_deferred();
        }
    }
}

#[cold]
fn run_deferred() {
    HAS_TASKS.set(false);
    TASKS.try_with(RefCell::take).into_iter().flatten().for_each(|task| task());
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::run;
    use crate::base::sync::{Mutex, rank};

    #[test]
    fn tasks_run_in_order_once_the_last_lock_is_free() {
        static OUTER: Mutex<rank::Markers, ()> = Mutex::new(());
        let (sender, ran) = mpsc::channel();
        let task = |number: u8| {
            let sender = sender.clone();
            move || sender.send((number, OUTER.try_lock().is_some())).unwrap()
        };
        let outer = OUTER.lock();
        let inner = Mutex::<rank::Epoch, ()>::default();
        let inner = inner.lock();
        run(task(1));
        drop(inner);
        run(task(2));
        assert_eq!(ran.try_iter().count(), 0);
        drop(outer);
        run(task(3));
        assert_eq!(Vec::from_iter(ran.try_iter()), [(1, true), (2, true), (3, true)]);
    }
}
