//! Which of our work is ahead in cudarc's streams. A stream that follows one of those follows that
//! work too, and admission must know if the work is a waiter.

use crate::base::sync::{Arc, Mutex, Weak, rank};
use crate::driver::RawStream;
use crate::runtime::device::Gpu;
use crate::runtime::stream::{Timeline, borrowed_timelines};

static FOLLOWED: Mutex<rank::CudarcFollowers, Vec<Followed>> = Mutex::new(Vec::new());

/// The last work of one of our streams that one of cudarc's has been made to wait for.
struct Followed {
    /// The identity of cudarc's stream.
    follower: usize,
    timeline: Weak<Timeline>,
    sequence: u64,
}

impl Followed {
    fn pending(&self) -> Option<(Arc<Timeline>, u64)> {
        let timeline = self.timeline.upgrade()?;
        (!timeline.has_ended(self.sequence)).then_some((timeline, self.sequence))
    }
}

/// Notes that `follower` waits for all that `timeline` has been given so far.
pub(super) fn note(follower: &RawStream, timeline: &Arc<Timeline>) {
    if !timeline.gpu.admission().may_have_waiter() {
        return;
    }
    let mut all = FOLLOWED.lock();
    let new = Followed {
        follower: follower.identity(),
        timeline: Arc::downgrade(timeline),
        sequence: timeline.submitted(),
    };
    all.retain(|old| {
        let is_replaced = old.follower == new.follower && old.timeline.ptr_eq(&new.timeline);
        !is_replaced && old.pending().is_some()
    });
    all.push(new);
}

/// The work of ours that has been queued on `stream`, or that `stream` waits for, and that is not
/// known to have ended. While no waiter is live it returns none, since nothing can then deadlock.
pub(super) fn work_ahead_in(gpu: Gpu, stream: &RawStream) -> Vec<(Arc<Timeline>, u64)> {
    if !gpu.admission().may_have_waiter() {
        return Vec::new();
    }
    let with_last_work = |timeline: Arc<Timeline>| {
        let sequence = timeline.submitted();
        (timeline, sequence)
    };
    let mut ahead: Vec<_> =
        borrowed_timelines(gpu, stream).into_iter().map(with_last_work).collect();
    let all = FOLLOWED.lock();
    let followed_by_stream = all.iter().filter(|followed| followed.follower == stream.identity());
    ahead.extend(followed_by_stream.filter_map(Followed::pending));
    drop(all);
    // Every device's null stream has the same identity.
    ahead.retain(|(timeline, sequence)| timeline.gpu == gpu && !timeline.has_ended(*sequence));
    ahead
}
