//! A stream's tasks for a background thread. They fall due in the stream's order, so only the first
//! is looked at, however many there are.

use std::collections::BTreeMap;
use std::{fmt, mem};

use crate::sync::{Arc, Mutex};
use crate::watcher::{self, Headway, Job, Watcher};

#[derive(Default)]
pub(crate) struct Agenda(Mutex<State>);

#[derive(Default)]
struct State {
    /// By sequence number, and then in the order added.
    tasks: BTreeMap<(u64, u64), Job>,
    added: u64,
    is_served: bool,
}

impl Agenda {
    /// All of an agenda's tasks name the same watcher.
    pub(crate) fn add<H: Into<Headway>>(
        self: &Arc<Self>,
        watcher: &Watcher,
        sequence: u64,
        mut task: impl FnMut() -> H + Send + 'static,
    ) {
        let mut state = self.0.lock();
        state.added += 1;
        let key = (sequence, state.added);
        state.tasks.insert(key, Box::new(move || task().into()));
        if !mem::replace(&mut state.is_served, true) {
            let agenda = Arc::clone(self);
            watcher.add(move || agenda.serve());
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.0.lock().is_served
    }

    /// A long run of tasks that are due is cut short, so that other streams get their turn.
    fn serve(&self) -> Headway {
        const MOST_AT_ONCE: usize = 64;
        for done in 0..MOST_AT_ONCE {
            let mut state = self.0.lock();
            let Some((key, mut task)) = state.tasks.pop_first() else {
                state.is_served = false;
                return Headway::Done;
            };
            drop(state);
            let headway = watcher::attempt(&mut task);
            if headway != Headway::Done {
                self.0.lock().tasks.insert(key, task);
                return if done > 0 { Headway::Some } else { headway };
            }
        }
        Headway::Some
    }
}

impl fmt::Debug for Agenda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agenda").finish_non_exhaustive()
    }
}
