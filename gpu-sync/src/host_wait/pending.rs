//! The host's waits as futures, for any executor.

use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::{fmt, mem, thread};

use super::{Countdown, Look};
use crate::device::Gpu;
use crate::error::{Error, Result};
use crate::sync::{Arc, Mutex};
use crate::watch::Deadline;
use crate::watcher::Watcher;

/// A wait for a running kernel, to be awaited on any executor. Its deadline runs from when it was
/// made. It borrows nothing, and dropping it ends the wait.
#[must_use = "a future does nothing unless it is awaited"]
pub struct Pending<T>(Arc<Mutex<State<T>>>);

enum State<T> {
    /// It has a waker once the background thread looks for it.
    Waiting(Wait<T>, Option<Waker>),
    /// A condition is the caller's code, and its panic is passed on to whoever awaits it.
    Over(thread::Result<Result<T>>),
    Spent,
}

struct Wait<T> {
    countdown: Countdown,
    look: Box<dyn FnMut() -> Result<Look<T>> + Send>,
}

impl<T> Pending<T> {
    pub(crate) fn new(
        gpu: Gpu,
        deadline: Deadline,
        look: impl FnMut() -> Result<Look<T>> + Send + 'static,
    ) -> Self {
        let wait = Wait { countdown: Countdown::start(gpu, deadline), look: Box::new(look) };
        Self(Arc::new(Mutex::new(State::Waiting(wait, None))))
    }

    /// Waits on this thread, with no executor.
    pub fn wait(self) -> Result<T> {
        let state = mem::replace(&mut *self.0.lock(), State::Spent);
        match state {
            State::Waiting(mut wait, _) => wait.countdown.block(wait.look),
            over => over.into_result(),
        }
    }
}

impl<T> State<T> {
    /// Looks once. If that ends the wait, it returns what is left of it.
    fn advance(&mut self) -> Option<Self> {
        let Self::Waiting(Wait { countdown, look }, _) = self else { return None };
        let found = panic::catch_unwind(AssertUnwindSafe(|| countdown.look_as_host(look)));
        let outcome = found.map(Result::transpose).transpose()?;
        Some(mem::replace(self, Self::Over(outcome)))
    }

    fn into_result(self) -> Result<T> {
        match self {
            Self::Over(outcome) => outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)),
            _ => Err(Error::Invalid { what: "future", reason: "it has given its result".into() }),
        }
    }
}

impl<T: Send + 'static> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        // A waker's code is the caller's, so it is cloned and dropped outside the lock.
        let mut waker = Some(context.waker().clone());
        let mut state = self.0.lock();
        let _ended = state.advance();
        let State::Waiting(_, registered) = &mut *state else {
            let over = mem::replace(&mut *state, State::Spent);
            drop(state);
            return Poll::Ready(over.into_result());
        };
        mem::swap(registered, &mut waker);
        drop(state);

        if waker.is_none() {
            let shared = Arc::downgrade(&self.0);
            Watcher::for_futures()?.add(move || {
                let Some(shared) = shared.upgrade() else { return true };
                let mut state = shared.lock();
                let (ended, is_over) = (state.advance(), !matches!(*state, State::Waiting(..)));
                drop(state);
                if let Some(State::Waiting(_, Some(waker))) = ended {
                    waker.wake();
                }
                is_over
            });
        }
        Poll::Pending
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
