//! How the end of work, and its outcome, reach whoever waits.

use std::mem::offset_of;
use std::pin::pin;
use std::task::{Context, Poll, Wake};

use loom::sync::Notify;
use loom::thread;

use super::{Plain, spin_until};
use crate::abi::{self, Report, StatusRecord};
use crate::deadline::Deadline;
use crate::device::Gpu;
use crate::error::{Error, Unmet};
use crate::host_wait::{Pending, Readiness};
use crate::ordered_tasks::OrderedTasks;
use crate::stream::Stream;
use crate::sync::Ordering::{Relaxed, Release};
use crate::sync::{Arc, AtomicU64};
use crate::threads::PollThread;

/// Whether a thread learns of the end from the kernel, or from one that has asked the driver.
pub fn whoever_sees_the_end_sees_the_output() {
    for is_reported in [false, true] {
        let stream = Stream::new();
        let output = Arc::new(Plain::default());
        let timeline = Arc::clone(stream.timeline());
        let written = Arc::clone(&output);
        let other = thread::spawn(move || {
            written.add_one();
            if is_reported { timeline.finish(1) } else { timeline.status_page.note_ended(1) }
        });
        if stream.timeline().has_ended(1) {
            assert_eq!(output.read(), 1);
        }
        other.join().unwrap();
    }
}

/// A cancel that races with the end either fails the work for everyone, or for nobody.
pub fn an_outcome_never_changes() {
    let stream = Stream::new();
    let epoch = Arc::clone(stream.epoch());
    let canceller = thread::spawn(move || epoch.cancel_from(1));
    stream.timeline().finish(1);
    let first = stream.epoch().outcome(1);
    canceller.join().unwrap();
    assert_eq!(stream.epoch().outcome(1), first);
}

/// The kernel's side is `Reporter` in `report.cuh`.
pub fn a_report_is_read_whole_or_not_at_all() {
    let stream = Stream::new();
    let timeline = Arc::clone(stream.timeline());
    let kernel = thread::spawn(move || {
        let field = |offset| timeline.word(offset_of!(StatusRecord, report) + offset);
        field(offset_of!(Report, sequence)).store(2, Relaxed);
        field(offset_of!(Report, bound)).store(7, Relaxed);
        field(offset_of!(Report, kernel)).store((abi::Fault::PartialBlock as u64) << 32, Relaxed);
        timeline.word(offset_of!(StatusRecord, report_stage)).store(abi::REPORT_CLAIMED, Release);
    });
    assert!(stream.timeline().status_page.report_through(1).is_none());
    let is_reported = stream.timeline().status_page.report_through(2).is_some();
    if is_reported {
        let field = offset_of!(StatusRecord, report) + offset_of!(Report, bound);
        assert_eq!(stream.timeline().word(field).load(Relaxed), 7);
    }
    kernel.join().unwrap();
}

struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

/// Each poll has a waker of its own, and only the last may be relied on. Loom reports a lost
/// wake-up as a deadlock.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    for polls in 0.. {
        let wakeup = Arc::new(Wakeup(Notify::new()));
        match future.as_mut().poll(&mut Context::from_waker(&Arc::clone(&wakeup).into())) {
            Poll::Ready(output) => return output,
            Poll::Pending if polls == 0 => {}
            Poll::Pending => wakeup.0.wait(),
        }
    }
    unreachable!()
}

/// Whether the result comes before the first poll, between two, or after the last.
pub fn a_promised_future_is_woken() {
    let (pending, promise) = Pending::<()>::with_promise();
    thread::spawn(move || promise.fulfil(Err(Error::Cancelled)));
    assert_eq!(block_on(pending), Err(Error::Cancelled));
}

/// The query thread and the executor both poll, and either may be the one to find the result.
pub fn a_polled_future_is_woken() {
    let mut checks = 0;
    let pending = Pending::new(Gpu, Deadline::CancelOnly, move || {
        checks += 1;
        Ok(if checks < 3 { Readiness::Unmet(Unmet::Lock) } else { Readiness::Ready(checks) })
    });
    assert_eq!(block_on(pending), Ok(3));
}

/// The later task is ready only once the earlier has run. The last is added as the list empties.
pub fn ordered_tasks_each_run_once_even_if_an_earlier_one_is_added_late() {
    let ordered = Arc::new(OrderedTasks::default());
    let runs = Arc::new(AtomicU64::new(0));
    let add = |sequence| {
        let runs = Arc::clone(&runs);
        ordered.add(&PollThread, sequence, move || {
            let is_ready = runs.load(Relaxed) + 1 >= sequence;
            assert!(!is_ready || runs.fetch_add(1, Relaxed) + 1 == sequence);
            is_ready
        });
    };
    [2, 1].into_iter().for_each(add);
    spin_until(|| runs.load(Relaxed) == 2);
    add(3);
    spin_until(|| runs.load(Relaxed) == 3);
}
