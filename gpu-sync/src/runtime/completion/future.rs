//! Futures and callbacks. One poller serves them all.

use super::Completion;
use super::poll::CompletionPoll;
use crate::base::sync::Arc;
use crate::driver::fork;
use crate::error::Result;
use crate::error::unwind;
use crate::runtime::host_wait::Pending;
use crate::runtime::stream::SyncPoint;
use crate::runtime::threads::PollThread;
use crate::runtime::threads::Workers;

impl Completion {
    /// Calls `callback` once with the work's outcome, even if that is a dead context.
    ///
    /// It runs on a thread of the library's, and may block or use the GPU. The stream does not wait
    /// for it: for that, see [`Stream::host_step`](crate::Stream::host_step). A stream's callbacks
    /// run one at a time, in the order in which their work ended, and hold up no other stream's.
    ///
    /// The result may be dropped. It gives what the callback returns, or
    /// [`Error::Panicked`](crate::Error::Panicked).
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`](crate::Error::Unsupported) if no thread can be started.
    #[doc(alias("cuLaunchHostFunc", "cuStreamAddCallback"))]
    pub fn then<T: Send + 'static>(
        &self,
        callback: impl FnOnce(Result<()>) -> T + Send + 'static,
    ) -> Result<Pending<T>> {
        let (workers, poller) = (Workers::get()?, PollThread::for_queries()?);
        let serial_queue = Arc::clone(&self.point.epoch.timeline.callbacks);
        let (pending, promise) = Pending::with_promise();
        self.on_poller(poller, move |outcome| {
            serial_queue
                .run(workers, || promise.fulfil(unwind::catch("a callback", || callback(outcome))));
        });
        Ok(pending)
    }

    fn on_poller(&self, poller: &PollThread, tell: impl FnOnce(Result<()>) + Send + 'static) {
        let SyncPoint { ref epoch, sequence } = self.point;
        if !self.is_reported {
            // The poller meets the same failure, if it lasts.
            let _ = epoch.timeline.mark_unless_behind_waiter(sequence);
        }
        let (work, mut completion_poll, mut tell) =
            (self.clone(), CompletionPoll::default(), Some(tell));
        epoch.timeline.completions.add(poller, sequence, move || {
            let outcome = match completion_poll.poll(&work, false) {
                Ok(false) => return false,
                over => over.map(drop),
            };
            tell.take().map(|tell| tell(outcome)).is_some()
        });
    }
}

/// As [`wait`](Completion::wait), on any executor.
impl IntoFuture for Completion {
    type Output = Result<()>;
    type IntoFuture = Pending<()>;

    fn into_future(self) -> Pending<()> {
        (&self).into_future()
    }
}

/// The same. The future borrows nothing.
impl IntoFuture for &Completion {
    type Output = Result<()>;
    type IntoFuture = Pending<()>;

    fn into_future(self) -> Pending<()> {
        let (SyncPoint { epoch, sequence }, (pending, promise)) =
            (&self.point, Pending::with_promise());
        if !fork::is_child() && epoch.timeline.has_ended(*sequence) {
            epoch.timeline.gpu.flush_printf();
            promise.fulfil(epoch.outcome(*sequence));
            return pending;
        }
        match PollThread::for_queries() {
            Ok(poller) => self.on_poller(poller, |outcome| promise.fulfil(outcome)),
            Err(error) => promise.fulfil(Err(error)),
        }
        pending
    }
}
