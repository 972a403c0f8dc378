//! Closures in stream order.

mod data;
mod turn;

pub(crate) use self::data::Lent;
use self::data::sealed::Staged;
pub use self::data::{HostData, HostView};
pub(crate) use self::turn::{Run, Step};
use crate::base::sync::Arc;
use crate::error::Result;
use crate::runtime::admission::{Demand, WaitSet};
use crate::runtime::completion::Completion;
use crate::runtime::device::Gpu;
use crate::runtime::status_page::Deadline;
use crate::runtime::stream::{ReleaseThreads, Stream};
use crate::runtime::threads::Poll;

const NAME: &str = "Stream::host_step";

impl Stream {
    /// Queues a closure, which runs on a thread of the library's once the work ahead has ended.
    /// Later work on this stream waits for it, and no other stream does. Until it ends, it is a
    /// *waiter*.
    ///
    /// It is given copies of its [buffers](HostData), and those that it may write are copied back.
    /// It may block, and may use other streams. If the work ahead has failed, it is not called.
    ///
    /// If it panics, is cancelled or passes its deadline, the stream fails and goes on at once. The
    /// closure keeps its copies until it returns, and they are then thrown away.
    ///
    /// ```no_run
    /// # let gpu = gpu_sync::Gpu::open(0)?;
    /// # let (stream, mut totals) = (gpu.stream()?, gpu.pinned::<u32>(8)?);
    /// stream.host_step(&mut totals, gpu_sync::Deadline::default(), |totals| totals.sort())?;
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::WouldStall`](crate::Error::WouldStall) if it would block the last hardware queue.
    /// - [`Error::WrongDevice`](crate::Error::WrongDevice) for another device's buffer.
    #[doc(alias = "cuLaunchHostFunc")]
    #[track_caller]
    pub fn host_step<D: HostData>(
        &self,
        buffers: D,
        deadline: impl Into<Deadline>,
        closure: impl FnOnce(HostView<'_, D>) + Send + 'static,
    ) -> Result<Completion> {
        let (release_threads, (data, memory)) =
            (ReleaseThreads::get()?, stage(self.gpu(), buffers)?);
        let mut step = Some(Step::once(data, deadline.into(), closure)?);
        let mut wait_set = WaitSet::holding(NAME);
        let mut submission = self.begin()?;
        let uses = memory.iter().map(|Lent(memory, access)| (&memory.uses, *access));
        submission.add_party_uses(&mut wait_set, uses, Demand::default())?;
        submission.hold(wait_set)?;

        let (point, mut run) = (submission.point(), None::<Run>);
        release_threads.add(&submission.point(), move || {
            let (status_page, sequence) = (&point.epoch.timeline.status_page, point.sequence);
            match &mut run {
                Some(run) => run.is_over().into(),
                None if status_page.started() < sequence => Poll::Pending,
                None => {
                    let status_page = Arc::clone(status_page);
                    run = step
                        .take()
                        .map(|it| it.begin(point.clone(), move || status_page.open(sequence)));
                    Poll::Progress
                }
            }
        });
        Ok(Completion::of_launch(submission.finish(), NAME, true))
    }
}

/// Makes the copies, and lists the buffers.
pub(crate) fn stage<D: HostData>(gpu: Gpu, buffers: D) -> Result<(D::Staged, Vec<Lent>)> {
    let (data, mut memory) = (buffers.stage()?, Vec::new());
    data.list(&mut memory);
    memory.iter().try_for_each(|Lent(it, _)| gpu.check_owns("buffer", it.gpu))?;
    Ok((data, memory))
}
