//! Has the driver print what kernels have given to `printf`.
//!
//! The driver does that when a thread synchronises with anything, and the library's waits only
//! poll. Synchronising with an event that was never recorded waits for nothing, takes about 0.3 µs,
//! and prints the output of running kernels too.

use crate::base::sync::{Arc, AtomicBool, Mutex, Ordering, Weak, rank};
use crate::driver::{Context, RawEvent};
use crate::error::Result;
use crate::runtime::status_page::StatusPage;

#[derive(Debug)]
pub(crate) struct PrintfOutput {
    context: &'static Context,
    /// Whether there may be output to flush. It changes under the lock.
    is_pending: AtomicBool,
    state: Mutex<rank::Printf, State>,
}

#[derive(Debug, Default)]
struct State {
    /// The last work of each stream that may print, until a flush finds it ended.
    printers: Vec<(Weak<StatusPage>, u64)>,
    never_recorded: Option<RawEvent>,
}

impl PrintfOutput {
    pub(super) fn new(context: &'static Context) -> Self {
        Self { context, is_pending: AtomicBool::new(false), state: Mutex::default() }
    }

    /// Notes work that may print, before it is queued.
    #[cold]
    pub(crate) fn note_work(&self, status_page: &Arc<StatusPage>, sequence: u64) {
        let mut state = self.state.lock();
        // Made now, since a wait must not block. If this fails, the first flush tries again.
        if state.never_recorded.is_none() {
            state.never_recorded =
                self.context.enter().and_then(|current| current.create_event(false)).ok();
        }
        let printers = &mut state.printers;
        match printers.iter_mut().find(|(known, _)| known.as_ptr() == Arc::as_ptr(status_page)) {
            Some((_, last)) => *last = sequence,
            None => printers.push((Arc::downgrade(status_page), sequence)),
        }
        self.is_pending.store(true, Ordering::Release);
    }

    /// Called at the end of each of the host's waits. It is one load unless some work may print.
    #[inline]
    pub(super) fn flush(&self) {
        if self.is_pending.load(Ordering::Acquire) {
            // The wait has its own result, and the next one tries again.
            let _ = self.flush_pending();
        }
    }

    #[cold]
    fn flush_pending(&self) -> Result<()> {
        let current = self.context.enter()?;
        // Held throughout, so that no other wait returns while this output is still on its way.
        let mut state = self.state.lock();
        // Checked before the flush: work that ends later may print after it.
        state.printers.retain(|(status_page, last)| {
            status_page.upgrade().is_some_and(|status_page| !status_page.has_ended(*last))
        });
        let event = match &mut state.never_recorded {
            Some(event) => event,
            none => none.insert(current.create_event(false)?),
        };
        current.synchronize_event(event)?;
        self.is_pending.store(!state.printers.is_empty(), Ordering::Release);
        Ok(())
    }

    /// Destroys the event, as `reclaim` does all others that are not in use.
    pub(super) fn trim(&self) -> Result<()> {
        self.flush();
        let mut state = self.state.lock();
        let is_unused = state.printers.is_empty();
        let event = state.never_recorded.take_if(|_| is_unused);
        event.map_or(Ok(()), |event| self.context.enter()?.destroy_event(event))
    }
}
