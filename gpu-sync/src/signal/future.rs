//! Awaiting a signal, on any executor.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::Waiter;
use super::host::HostSignal;
use crate::error::Result;
use crate::host_wait::{Countdown, Look};
use crate::memory::Pinned;
use crate::sync::{Arc, Mutex};
use crate::watch::Deadline;
use crate::watcher::Watcher;

/// The future of [`Waiter::wait_async`]. It borrows nothing, and dropping it ends the wait.
#[derive(Debug)]
#[must_use = "a future does nothing unless it is awaited"]
pub struct Signalled(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    result: Option<Result<()>>,
    waker: Option<Waker>,
}

impl Waiter<Pinned> {
    /// As [`wait`](Self::wait), for `.await`. The deadline runs from this call.
    pub fn wait_async(&self, index: usize, count: u64, deadline: impl Into<Deadline>) -> Signalled {
        let state = Arc::new(Mutex::default());
        if let Err(error) = self.watch_for(index, count, deadline.into(), &state) {
            state.lock().result = Some(Err(error));
        }
        Signalled(state)
    }

    fn watch_for(
        &self,
        index: usize,
        count: u64,
        deadline: Deadline,
        state: &Arc<Mutex<State>>,
    ) -> Result<()> {
        let (signal, gpu) = (HostSignal::new(&self.signals, index)?, self.signals.memory.gpu);
        let (mut countdown, state) = (Countdown::start(gpu, deadline), Arc::downgrade(state));
        let mut job = move || {
            let Some(state) = state.upgrade() else { return true };
            let is_last = countdown.is_last_look();
            let result = match (signal.look_for(count), countdown.check_alive(gpu).err()) {
                (Look::Ready(()), _) => Ok(()),
                (_, Some(loss)) => Err(loss),
                (Look::Short(count), _) if is_last => Err(countdown.expired("the host", count)),
                (Look::Short(_), _) => return false,
            };
            let waker =
                std::mem::replace(&mut *state.lock(), State { result: Some(result), waker: None })
                    .waker;
            waker.into_iter().for_each(Waker::wake);
            true
        };
        if !job() {
            Watcher::for_futures()?.add(job);
        }
        Ok(())
    }
}

impl Future for Signalled {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        // A waker's code is the caller's, so it is cloned and dropped outside the lock.
        let mut waker = Some(context.waker().clone());
        let mut state = self.0.lock();
        if state.result.is_none() {
            std::mem::swap(&mut state.waker, &mut waker);
        }
        state.result.clone().map_or(Poll::Pending, Poll::Ready)
    }
}
