//! Waiters that have been recorded into other libraries' graphs. The host does not see those graphs
//! launched, so their kernels say when they are running.

#![allow(unsafe_code)]

use super::{LiveWork, WaitSet};
use crate::base::sync::{Arc, AtomicU64, Mutex, Ordering, Weak, rank};
use crate::driver::Address;
use crate::driver::pool::PinnedBlock;
use crate::runtime::status_page::StatusPage;

/// One recorded waiter. The graph that it was recorded into keeps it.
#[derive(Debug)]
pub(crate) struct Recording {
    wait_set: Arc<WaitSet>,
    status_page: Arc<StatusPage>,
    /// A zeroed word, which is 1 while the kernels run. See `abi::GroupState::is_running`.
    is_running: PinnedBlock,
}

impl Recording {
    pub(crate) fn address(&self) -> Address {
        self.is_running.address()
    }

    fn is_running(&self) -> bool {
        // SAFETY: the block is aligned and zeroed, and both sides use the word only atomically.
        let word: &AtomicU64 = unsafe { self.is_running.start().cast().as_ref() };
        word.load(Ordering::Acquire) != 0
    }
}

#[derive(Debug, Default)]
pub(crate) struct Recordings(Mutex<rank::Recordings, Vec<Weak<Recording>>>);

impl Recordings {
    /// `is_running` is zeroed. The recording's kernels report to `status_page`.
    pub(crate) fn add(
        &self,
        wait_set: WaitSet,
        status_page: &Arc<StatusPage>,
        is_running: PinnedBlock,
    ) -> Arc<Recording> {
        let wait_set = Arc::new(wait_set);
        let status_page = Arc::clone(status_page);
        let recording = Arc::new(Recording { wait_set, status_page, is_running });
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|known| known.strong_count() > 0);
        }
        all.push(Arc::downgrade(&recording));
        recording
    }

    /// Those that are running now. They have no sequence number.
    pub(super) fn running(&self) -> Vec<LiveWork> {
        let describe = |recording: Arc<Recording>| {
            LiveWork::new((&recording.status_page, 0), &recording.wait_set, None)
        };
        let all = self.0.lock();
        let live = all.iter().filter_map(Weak::upgrade);
        live.filter(|recording| recording.is_running()).map(describe).collect()
    }

    pub(crate) fn is_running_on(&self, stream: &Arc<StatusPage>) -> bool {
        self.running().iter().any(|work| work.is_on(stream))
    }
}
