//! Streams that one thread at a time uses, and whose work tells the host when it ends.

#[path = "../../../gpu-sync/src/runtime/stream/access.rs"]
mod access;
#[path = "../../../gpu-sync/src/runtime/stream/epoch.rs"]
mod epoch;
#[path = "../../../gpu-sync/src/runtime/stream/replays.rs"]
mod replays;

pub(crate) use self::access::{Access, AccessTracker};
pub(crate) use self::epoch::Epoch;
use crate::device::{Current, Demand, Gpu};
use crate::error::{Error, Result};
use crate::memory::{self, PinnedPool};
use crate::status_page::StatusPage;
use crate::sync::{Arc, AtomicU64, MutexGuard, Ordering};

#[derive(Debug)]
pub(crate) struct Timeline {
    pub(crate) gpu: Gpu,
    pub(crate) status_page: Arc<StatusPage>,
    raw: Arc<()>,
    submitted: AtomicU64,
}

impl Timeline {
    /// A word of its `StatusRecord`, as a kernel finds it.
    #[allow(unsafe_code)]
    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset < size_of::<crate::abi::StatusRecord>());
        // SAFETY: the status page keeps a block of that size.
        unsafe { memory::word_at(self.status_page.address(), offset) }
    }

    /// What a kernel's last block does.
    pub(crate) fn finish(&self, sequence: u64) {
        self.word(std::mem::offset_of!(crate::abi::StatusRecord, finished))
            .store(sequence, Ordering::Release);
    }

    pub(crate) fn has_ended(&self, sequence: u64) -> bool {
        self.status_page.has_ended(sequence)
    }

    pub(crate) fn poll(&self, _: &Current<'_>, sequence: u64) -> Result<bool> {
        Ok(self.has_ended(sequence))
    }

    pub(crate) fn submitted(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    pub(crate) fn id(&self) -> usize {
        0
    }

    pub(crate) fn is_private(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug)]
pub(crate) struct SyncPoint {
    pub(crate) epoch: Arc<Epoch>,
    pub(crate) sequence: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub(crate) epoch: Arc<Epoch>,
}

impl Stream {
    pub(crate) fn new() -> Self {
        let status_page = Arc::new(StatusPage::new(&PinnedPool, &Current::default()).unwrap());
        Self {
            epoch: Epoch::new(Arc::new(Timeline {
                gpu: Gpu,
                status_page,
                raw: Arc::new(()),
                submitted: 0.into(),
            })),
        }
    }

    pub(crate) fn private_sibling(&self) -> Result<Self> {
        Ok(Self::new())
    }

    pub(crate) fn gpu(&self) -> Gpu {
        Gpu
    }

    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.epoch.timeline
    }

    pub(crate) fn tail(&self) -> SyncPoint {
        SyncPoint { epoch: Arc::clone(&self.epoch), sequence: self.timeline().submitted() }
    }

    pub(crate) fn begin(&self) -> Result<Submission<'_>> {
        let timeline = &**self.timeline();
        let sequence = timeline.submitted() + 1;
        Ok(Submission { timeline, sequence, queue: self, replay_lock: None })
    }

    pub(crate) fn begin_with<T>(&self, _: T) -> Result<Submission<'_>> {
        self.begin()
    }

    pub(crate) fn fail<T, U>(&self, error: Error, _: T, _: U) {
        self.epoch.fail(self.tail().sequence + 1, error);
    }
}

pub(crate) struct Submission<'a> {
    pub(crate) timeline: &'a Timeline,
    pub(crate) sequence: u64,
    queue: &'a Stream,
    replay_lock: Option<MutexGuard<'static, ()>>,
}

impl Submission<'_> {
    pub(crate) fn mark(&self) -> Result<SyncPoint> {
        Ok(SyncPoint { epoch: Arc::clone(&self.queue.epoch), sequence: self.sequence })
    }

    fn lock_replays(&mut self) {
        self.replay_lock.get_or_insert_with(|| Gpu.lock_replays());
    }

    fn follow_use(&mut self, _: &Arc<Epoch>, used: u64, _: u64) -> Result<u64> {
        Ok(used)
    }

    pub(crate) fn add_uses<'u>(
        &mut self,
        mut uses: impl Iterator<Item = (&'u AccessTracker, Access)>,
        _: Demand,
    ) -> Result<()> {
        uses.try_for_each(|(tracker, access)| tracker.add(self, access))
    }

    pub(crate) fn follow(&mut self, _: &SyncPoint) -> Result<()> {
        Ok(())
    }

    pub(crate) fn stop_if_input_fails(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Drop for Submission<'_> {
    fn drop(&mut self) {
        self.timeline.submitted.store(self.sequence, Ordering::Release);
    }
}
