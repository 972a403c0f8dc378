//! Futures and callbacks for the end of queued work. The query thread polls for them all.

use super::Completion;
use super::poll::CompletionPoll;
use crate::base::sync::Arc;
use crate::driver::fork;
use crate::error::{Result, unwind};
use crate::runtime::host_wait::Pending;
use crate::runtime::threads::{PollThread, Workers};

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
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut x = stream.zeroed::<u32>(1024)?;
    /// let succeeded = stream.fill(&mut x, 1)?.then(|outcome| outcome.is_ok())?;
    /// assert!(succeeded.wait()?);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`](crate::Error::Unsupported) if no thread can be started.
    #[doc(alias("cuLaunchHostFunc", "cuStreamAddCallback"))]
    pub fn then<T: Send + 'static>(
        &self,
        callback: impl FnOnce(Result<()>) -> T + Send + 'static,
    ) -> Result<Pending<T>> {
        let workers = Workers::get()?;
        let query_thread = PollThread::for_queries()?;
        let serial_queue = Arc::clone(&self.point.timeline().callbacks);
        let (pending, promise) = Pending::with_promise();
        self.on_end(query_thread, move |outcome| {
            serial_queue
                .run(workers, || promise.fulfil(unwind::catch("a callback", || callback(outcome))));
        });
        Ok(pending)
    }

    /// Has the query thread call `deliver` with the work's outcome.
    fn on_end(&self, query_thread: &PollThread, deliver: impl FnOnce(Result<()>) + Send + 'static) {
        let timeline = self.point.timeline();
        if !self.is_reported {
            // If this failure lasts, the query thread meets it too.
            let _ = timeline.mark_unless_behind_waiter(self.point.sequence);
        }
        let work = self.clone();
        let mut completion_poll = CompletionPoll::default();
        let mut deliver = Some(deliver);
        timeline.completions.add(query_thread, self.point.sequence, move || {
            let outcome = match completion_poll.poll(&work, false) {
                Ok(false) => return false,
                over => over.map(drop),
            };
            deliver.take().map(|deliver| deliver(outcome)).is_some()
        });
    }
}

/// Gives the result of [`wait`](Completion::wait), on any executor.
impl IntoFuture for Completion {
    type Output = Result<()>;
    type IntoFuture = Pending<()>;

    fn into_future(self) -> Pending<()> {
        (&self).into_future()
    }
}

/// Gives the result of [`wait`](Completion::wait), on any executor. The future borrows nothing.
impl IntoFuture for &Completion {
    type Output = Result<()>;
    type IntoFuture = Pending<()>;

    fn into_future(self) -> Pending<()> {
        let (pending, promise) = Pending::with_promise();
        if !fork::is_child() && self.point.has_ended() {
            self.point.timeline().gpu.flush_printf();
            promise.fulfil(self.point.epoch.outcome(self.point.sequence));
            return pending;
        }
        match PollThread::for_queries() {
            Ok(query_thread) => self.on_end(query_thread, |outcome| promise.fulfil(outcome)),
            Err(error) => promise.fulfil(Err(error)),
        }
        pending
    }
}
