//! The values that keep another library's resources alive while we use them.

use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::Gpu;
use crate::base::sync::{Mutex, rank};
use crate::driver::{fork, trace};
use crate::error::Result;
use crate::runtime::admission::GAP_TIMEOUT;

/// How long a call waits for a gap in which to drop owners, unless there are [`MANY`].
const SHORT_TIMEOUT: Duration = Duration::from_millis(250);
const MANY: usize = 1024;
/// After a call has waited for a gap, none does for this many times as long, unless there are
/// many owners and that call was given its gap.
const PAUSE_FACTOR: u32 = 4;

/// The values of dropped [`Owner`]s.
#[derive(Default)]
pub(super) struct RetiredOwners {
    values: Vec<Box<dyn Send>>,
    paused_until: Option<Instant>,
    /// No gap came to the last call that waited for one.
    has_timed_out: bool,
}

/// Holds a value of the user's. That value's `Drop` may make a synchronising call, so dropping this
/// only queues it for [`Gpu::collect_with_owners`].
pub(crate) struct Owner {
    gpu: Gpu,
    value: Mutex<rank::Retired, Option<Box<dyn Send>>>,
}

impl Owner {
    pub(crate) fn new<T: Send + 'static>(gpu: Gpu, value: T) -> Self {
        let value = mem::needs_drop::<T>().then(|| Box::new(value) as _);
        Self { gpu, value: Mutex::new(value) }
    }

    /// Holds `first` too, and drops it just before the user's value.
    pub(crate) fn prepend(&self, first: impl Send + 'static) {
        let mut value = self.value.lock();
        *value = Some(Box::new((first, value.take())));
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Some(value) = self.value.get_mut().take() else { return };
        trace::free_deferred("owner", None);
        match fork::is_child() {
            true => mem::forget(value),
            false => self.gpu.0.retired_owners.lock().values.push(value),
        }
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").finish_non_exhaustive()
    }
}

impl Gpu {
    /// Collects what has been dropped, and then drops the values of retired [`Owner`]s.
    ///
    /// Their `Drop` may queue work on a stream that is being captured. So only a few documented
    /// calls do this, and not every call that collects. It may also free memory, which needs a gap.
    /// Beside waiters, a call now and then waits for one, unless a waiter has lasted so long already
    /// that it is unlikely to end in time.
    pub(crate) fn collect_with_owners(self) -> Result<()> {
        self.collect()?;
        let start = Instant::now();
        let owners = self.0.retired_owners.lock();
        let is_paused = owners.paused_until.is_some_and(|until| start < until);
        let timeout = match owners.values.len() {
            0 => return Ok(()),
            1..MANY if is_paused => Duration::ZERO,
            1..MANY => SHORT_TIMEOUT,
            _ if is_paused && owners.has_timed_out => Duration::ZERO,
            _ => GAP_TIMEOUT,
        };
        drop(owners);
        let admission = self.admission();
        admission.query_unreported_work()?;
        let oldest = admission.longest_wait();
        if oldest.is_some_and(|age| age >= timeout) {
            return Ok(());
        }
        // If this pushes our context, popping it undoes any change of context that they make.
        let _current = self.enter()?;
        let dropped = admission.try_sync_call(timeout, || {
            self.drop_owners();
            Ok(())
        });
        if oldest.is_some() {
            let pause = start.elapsed() * PAUSE_FACTOR;
            let mut owners = self.0.retired_owners.lock();
            owners.paused_until = Some(Instant::now() + pause);
            owners.has_timed_out = !matches!(dropped, Ok(Ok(())));
        }
        dropped.map(drop)
    }

    /// This is a synchronising call.
    pub(super) fn drop_owners(self) {
        let values = mem::take(&mut self.0.retired_owners.lock().values);
        for value in values {
            rank::unchecked(|| drop(value));
            trace::released("owner", None);
        }
    }
}
