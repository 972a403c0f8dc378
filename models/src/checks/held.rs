//! Callers that queue work, against the launch thread that submits what is held.

use super::{Plain, waiter};
use crate::admission::Demand;
use crate::error::Result;
use crate::stream::{Access, AccessTracker, Stream, Submission, Work, WorkKind};
use crate::sync::Arc;
use crate::threads::{self, Poll};

/// Counts the pieces of work that the driver has been given. Loom also checks that no two race.
#[derive(Clone, Default)]
struct Driver(Arc<Plain>);

impl Driver {
    /// The driver calls of the work that must come after `earlier` others.
    fn call(&self, earlier: u32) -> impl Fn(&mut Submission<'_>) -> Result<()> + use<> {
        let submitted = Arc::clone(&self.0);
        move |_| {
            assert_eq!(submitted.read(), earlier, "work was submitted out of order");
            submitted.add_one();
            Ok(())
        }
    }

    /// Waits for the launch thread, and checks that it has left nothing held.
    fn expect_all(&self, stream: &Stream, pieces: u32) {
        threads::join_tasks();
        assert_eq!(self.0.read(), pieces, "work was left held");
        assert_eq!(stream.timeline().submitted(), stream.timeline().accepted());
    }
}

/// Queues work that leaves its driver calls to the launch thread, as a long write does.
fn hold(
    stream: &Stream,
    uses: &[(&AccessTracker, Access)],
    call: impl Fn(&mut Submission<'_>) -> Result<()> + Send + 'static,
) {
    let mut submission =
        stream.accept(Work::new(WorkKind::Transfer, uses.iter().copied())).unwrap();
    let resume = move |submission: &mut Submission<'_>| call(submission).map(|()| Poll::Ready);
    stream.hold_rest(&mut submission, 0, resume).unwrap();
}

/// The second piece is too long to stand behind the waiter. The launch thread may submit it before
/// the third comes, or after.
pub fn work_that_is_held_behind_a_waiter_is_not_overtaken() {
    let stream = Stream::new();
    let driver = Driver::default();
    let waiting = waiter::launch(&stream, waiter::wait_set(), |_| ());
    let demand = Demand { operations: u32::MAX.into(), ..Demand::default() };
    stream.submit(Work { demand, ..Work::bare() }, driver.call(0)).unwrap();
    assert_eq!(driver.0.read(), 0, "it was not held");
    stream.timeline().finish(waiting.sequence);
    stream.submit(Work::bare(), driver.call(1)).unwrap();
    driver.expect_all(&stream, 2);
}

/// Each later piece may come just before the launch thread finds the queue empty, or just after its
/// task has ended.
pub fn no_work_is_left_held_as_the_launch_thread_leaves() {
    let stream = Stream::new();
    let driver = Driver::default();
    hold(&stream, &[], driver.call(0));
    stream.submit(Work::bare(), driver.call(1)).unwrap();
    hold(&stream, &[], driver.call(2));
    driver.expect_all(&stream, 3);
}

/// The write may be submitted before the read is accepted, while it is, or after.
pub fn a_read_on_another_stream_is_submitted_after_a_held_write() {
    let writer = Stream::new();
    let reader = Stream::new();
    let driver = Driver::default();
    let buffer = AccessTracker::default();
    hold(&writer, &[(&buffer, Access::Write)], driver.call(0));
    reader.submit(Work::new(WorkKind::Launch, [(&buffer, Access::Read)]), driver.call(1)).unwrap();
    driver.expect_all(&reader, 2);
}
