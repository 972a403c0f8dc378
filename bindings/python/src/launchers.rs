//! Who has launched on a stream. Any call may raise the stream's failure, but the thread or the
//! `checked` block that launched the work is the one that would go on to trust its output.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use gpu_sync::{Completion, Error};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use smallvec::{SmallVec, smallvec};

use crate::gil::lock;

/// A failure of a launcher's work that the stream no longer shows.
type Inbox = Mutex<Option<Error>>;

thread_local! {
    static INBOX: Arc<Inbox> = Arc::default();
}

/// While there is no [`Scope`], a call need not ask Python for the current one.
static SCOPES: AtomicUsize = AtomicUsize::new(0);

/// One `checked` block. The tasks of asyncio share a thread, so each block is a launcher by itself.
#[pyclass(frozen, name = "_Scope", module = "gpu_sync._native")]
pub(crate) struct Scope {
    /// Those of the enclosing blocks, and then its own.
    inboxes: Vec<Arc<Inbox>>,
}

#[pymethods]
impl Scope {
    #[new]
    fn new(outer: Option<&Self>) -> Self {
        SCOPES.fetch_add(1, Ordering::Relaxed);
        let outer = outer.into_iter().flat_map(|outer| outer.inboxes.iter().cloned());
        Self { inboxes: outer.chain([Arc::default()]).collect() }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        SCOPES.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Who is making this call: the thread's inbox, and then that of each block that it is in.
pub(crate) struct Caller(SmallVec<[Arc<Inbox>; 2]>);

impl Caller {
    pub(crate) fn get(py: Python<'_>) -> Self {
        static CURRENT_SCOPE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let mut inboxes: SmallVec<_> = smallvec![INBOX.with(Arc::clone)];
        if SCOPES.load(Ordering::Relaxed) > 0
            && let Ok(ask) = CURRENT_SCOPE.import(py, "gpu_sync._process", "current_scope")
            && let Ok(scope) = ask.call0()
            && let Ok(scope) = scope.cast::<Scope>()
        {
            inboxes.extend(scope.get().inboxes.iter().cloned());
        }
        Self(inboxes)
    }

    fn innermost(&self) -> Weak<Inbox> {
        Arc::downgrade(&self.0[self.0.len() - 1])
    }

    fn has(&self, inbox: &Weak<Inbox>) -> bool {
        self.0.iter().any(|own| Arc::as_ptr(own) == inbox.as_ptr())
    }

    /// Has its next call raise `failure`.
    pub(crate) fn tell(&self, failure: &Error) {
        tell(&self.innermost(), failure);
    }

    /// A failure of its work that it has not seen.
    pub(crate) fn take_failure(&self) -> Option<Error> {
        let failure = self.0.iter().find_map(|inbox| lock(inbox).take());
        failure.inspect(|failure| self.forget(failure))
    }

    /// Notes that it has learnt of `failure` in another way.
    pub(crate) fn forget(&self, failure: &Error) {
        self.0.iter().for_each(|inbox| drop(lock(inbox).take_if(|told| told == failure)));
    }
}

fn tell(inbox: &Weak<Inbox>, failure: &Error) {
    if let Some(inbox) = inbox.upgrade() {
        lock(&inbox).get_or_insert_with(|| failure.clone());
    }
}

/// Each launcher's last work on one stream. That is `None` for work that did not pass through us: a
/// launch with a handle, or a replay.
#[derive(Clone, Default)]
pub(crate) struct Launchers(Vec<(Weak<Inbox>, Option<Completion>)>);

impl Launchers {
    pub(crate) fn note(&mut self, caller: &Caller, launch: Option<&Completion>) {
        self.set(caller.innermost(), launch);
    }

    pub(crate) fn note_all(&mut self, others: Self, launch: &Completion) {
        others.0.into_iter().for_each(|(inbox, _)| self.set(inbox, Some(launch)));
    }

    fn set(&mut self, own: Weak<Inbox>, launch: Option<&Completion>) {
        self.0.retain(|(inbox, _)| inbox.strong_count() > 0 && !inbox.ptr_eq(&own));
        self.0.push((own, launch.cloned()));
    }

    /// Passes the stream's failure to each other launcher, unless its last work has succeeded.
    pub(crate) fn tell_others(&self, caller: &Caller, failure: &Error) {
        let has_succeeded =
            |launch: &Completion| launch.is_known_to_have_ended() && launch.is_done().is_ok();
        for (inbox, launch) in self.0.iter().filter(|(inbox, _)| !caller.has(inbox)) {
            if !launch.as_ref().is_some_and(has_succeeded) {
                tell(inbox, failure);
            }
        }
    }
}
