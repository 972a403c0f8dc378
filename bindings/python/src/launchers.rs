//! The threads that have launched on a stream. Any thread's call may raise the stream's failure, but
//! the thread that launched the work is the one that would go on to trust its output.

use std::sync::{Arc, Mutex, Weak};

use gpu_sync::{Completion, Error};

use crate::gil::lock;

/// A failure of one thread's work that the stream no longer shows.
type Inbox = Mutex<Option<Error>>;

thread_local! {
    static INBOX: Arc<Inbox> = Arc::default();
}

/// Each thread's last launch on one stream.
#[derive(Default)]
pub(crate) struct Launchers(Vec<(Weak<Inbox>, Completion)>);

impl Launchers {
    /// Notes a launch by this thread.
    pub(crate) fn note(&mut self, launch: &Completion) {
        self.0.retain(|(inbox, _)| inbox.strong_count() > 0 && !is_own(inbox));
        self.0.push((INBOX.with(Arc::downgrade), launch.clone()));
    }

    /// Passes the stream's failure to each other thread whose last launch has not succeeded.
    pub(crate) fn tell_others(self, failure: &Error) {
        for (inbox, launch) in self.0.iter().filter(|(inbox, _)| !is_own(inbox)) {
            if !launch.is_known_to_have_ended() || launch.is_done().is_err() {
                tell(inbox, failure);
            }
        }
    }
}

/// The threads that may have work on one stream that did not pass through us: a launch with a handle,
/// or a replay.
#[derive(Clone, Default)]
pub(crate) struct PossibleLaunchers(Vec<Weak<Inbox>>);

impl PossibleLaunchers {
    /// Adds this thread.
    pub(crate) fn note(&mut self) {
        self.0.retain(|inbox| inbox.strong_count() > 0 && !is_own(inbox));
        self.0.push(INBOX.with(Arc::downgrade));
    }

    pub(crate) fn tell_others(&self, failure: &Error) {
        self.0.iter().filter(|inbox| !is_own(inbox)).for_each(|inbox| tell(inbox, failure));
    }
}

fn tell(inbox: &Weak<Inbox>, failure: &Error) {
    if let Some(inbox) = inbox.upgrade() {
        lock(&inbox).get_or_insert_with(|| failure.clone());
    }
}

pub(crate) fn tell_this_thread(failure: &Error) {
    tell(&INBOX.with(Arc::downgrade), failure);
}

fn is_own(inbox: &Weak<Inbox>) -> bool {
    inbox.as_ptr() == INBOX.with(Arc::as_ptr)
}

/// A failure of this thread's work that it has not seen.
pub(crate) fn take_failure() -> Option<Error> {
    INBOX.with(|inbox| lock(inbox).take())
}

/// Notes that this thread has learnt of `failure` in another way.
pub(crate) fn forget(failure: &Error) {
    INBOX.with(|inbox| lock(inbox).take_if(|told| told == failure));
}
