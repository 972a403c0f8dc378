//! The threads that have launched on a stream. Any thread's call may raise the stream's failure, but
//! the thread that launched the work is the one that would go on to trust its output.

use std::sync::{Arc, Mutex, Weak};

use gpu_sync::{Completion, Error};

use crate::gil::lock;

/// A failure of one thread's work that another thread has raised.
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
            let has_succeeded = launch.is_known_to_have_ended() && launch.is_done().is_ok();
            if let Some(inbox) = inbox.upgrade().filter(|_| !has_succeeded) {
                lock(&inbox).get_or_insert_with(|| failure.clone());
            }
        }
    }
}

fn is_own(inbox: &Weak<Inbox>) -> bool {
    inbox.as_ptr() == INBOX.with(Arc::as_ptr)
}

/// A failure of this thread's work that only another thread has seen.
pub(crate) fn take_failure() -> Option<Error> {
    INBOX.with(|inbox| lock(inbox).take())
}

/// Notes that this thread has learnt of `failure` in another way.
pub(crate) fn forget(failure: &Error) {
    INBOX.with(|inbox| lock(inbox).take_if(|told| told == failure));
}
