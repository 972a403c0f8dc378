//! The host's waits as futures, for any executor.

use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::{fmt, mem};

use super::{Readiness, TimeoutClock};
use crate::base::sync::{Arc, Mutex, rank};
use crate::driver::fork;
use crate::error::{Caller, Error, Result, Side};
use crate::runtime::deadline::Deadline;
use crate::runtime::device::Gpu;
use crate::runtime::threads::{PollThread, add_condition};

/// A result that is still to come, to be awaited on any executor. If it has a deadline, that runs
/// from when it was made. It borrows nothing, and dropping it ends the wait.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let answer: gpu_sync::Pending<u32> = stream.completion().then(|_| 42)?;
/// // In async code, write `answer.await?` instead.
/// assert_eq!(answer.wait()?, 42);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
pub struct Pending<T>(Arc<Mutex<rank::Future, State<T>>>);

enum State<T> {
    /// A condition is being polled. There is a waker once the query thread has a task for it.
    Waiting(Wait<T>, Option<Waker>),
    /// A [`Promise`] will bring the result.
    Promised(Option<Waker>),
    /// The result, or the panic of the user's condition, which is passed on to whoever awaits it.
    Ready(thread::Result<Result<T>>),
    Taken,
}

/// Supplies the result of a [`Pending`].
pub(crate) struct Promise<T>(Arc<Mutex<rank::Future, State<T>>>);

impl<T> Promise<T> {
    pub(crate) fn fulfil(self, result: Result<T>) {
        let before = mem::replace(&mut *self.0.lock(), State::Ready(Ok(result)));
        before.wake();
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

struct Wait<T> {
    clock: TimeoutClock,
    check: Box<dyn FnMut() -> Result<Readiness<T>> + Send>,
}

impl<T> Pending<T> {
    #[track_caller]
    pub(crate) fn new(
        gpu: Gpu,
        deadline: Deadline,
        check: impl FnMut() -> Result<Readiness<T>> + Send + 'static,
    ) -> Self {
        Self::for_caller(Caller::get(), gpu, deadline, check)
    }

    pub(crate) fn for_caller(
        caller: Caller,
        gpu: Gpu,
        deadline: Deadline,
        check: impl FnMut() -> Result<Readiness<T>> + Send + 'static,
    ) -> Self {
        let clock = TimeoutClock::start(gpu, deadline, Side::Host, caller);
        let wait = Wait { clock, check: Box::new(check) };
        Self(Arc::new(Mutex::new(State::Waiting(wait, None))))
    }

    pub(crate) fn with_promise() -> (Self, Promise<T>) {
        let state = Arc::new(Mutex::new(State::Promised(None)));
        (Self(Arc::clone(&state)), Promise(state))
    }

    /// Waits on this thread, with no executor.
    ///
    /// # Errors
    ///
    /// Those of the call that made it.
    pub fn wait(self) -> Result<T> {
        fork::check()?;
        loop {
            let mut state = self.0.lock();
            let is_promised = matches!(*state, State::Promised(_));
            let unpark = || State::Promised(Some(Arc::new(Unpark(thread::current())).into()));
            let before =
                mem::replace(&mut *state, if is_promised { unpark() } else { State::Taken });
            drop(state);
            match before {
                State::Waiting(mut wait, _) => {
                    let outcome = wait.clock.block(wait.check);
                    wait.clock.gpu.flush_printf();
                    return outcome;
                }
                State::Promised(_) => thread::park(),
                ready => return ready.into_result(),
            }
        }
    }
}

impl<T> State<T> {
    /// Checks the condition once. If that ends the wait, it returns the old state, for the caller
    /// to wake or drop outside the lock.
    fn advance(&mut self) -> Option<Self> {
        let Self::Waiting(Wait { clock, check }, _) = self else { return None };
        let found = panic::catch_unwind(AssertUnwindSafe(|| clock.poll_as_host(check)));
        let outcome = found.map(Result::transpose).transpose()?;
        clock.gpu.flush_printf();
        Some(mem::replace(self, Self::Ready(outcome)))
    }

    fn wake(self) {
        if let Self::Waiting(_, Some(waker)) | Self::Promised(Some(waker)) = self {
            waker.wake();
        }
    }

    fn into_result(self) -> Result<T> {
        match self {
            Self::Ready(outcome) => outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)),
            _ => Err(Error::Invalid { what: "future", reason: "it has given its result".into() }),
        }
    }
}

impl<T: Send + 'static> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        fork::check()?;
        // A waker's code is the caller's, so it is cloned and dropped outside the lock.
        let mut waker = Some(context.waker().clone());
        let mut state = self.0.lock();
        let _ended = state.advance();
        let needs_task = matches!(*state, State::Waiting(_, None));
        let (State::Waiting(_, registered) | State::Promised(registered)) = &mut *state else {
            let ready = mem::replace(&mut *state, State::Taken);
            drop(state);
            return Poll::Ready(ready.into_result());
        };
        mem::swap(registered, &mut waker);
        drop(state);

        if needs_task {
            let shared = Arc::downgrade(&self.0);
            // With no thread, nobody would wake a later poll. The wait is dropped outside the lock.
            let give_up = || mem::replace(&mut *self.0.lock(), State::Taken);
            let query_thread = PollThread::for_queries().inspect_err(|_| drop(give_up()))?;
            add_condition(query_thread, move || {
                let Some(shared) = shared.upgrade() else { return true };
                let mut state = shared.lock();
                let ended = state.advance();
                let is_ready = !matches!(*state, State::Waiting(..));
                drop(state);
                ended.into_iter().for_each(State::wake);
                is_ready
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
