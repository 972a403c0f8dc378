//! Host steps: closures that run in stream order.

mod data;
mod step;

pub(crate) use self::data::Lent;
use self::data::sealed::Staged;
pub use self::data::{HostData, HostView};
pub(crate) use self::step::{Step, StepMonitor};
use crate::base::sync::Arc;
use crate::error::Result;
use crate::runtime::admission::WaitSet;
use crate::runtime::completion::Completion;
use crate::runtime::deadline::Deadline;
use crate::runtime::device::Gpu;
use crate::runtime::stream::{Reporting, Stream, SyncPoint};
use crate::runtime::threads::Poll;

const NAME: &str = "Stream::host_step";

impl Stream {
    /// Queues a closure, which runs on a thread of the library's once the work ahead has ended.
    /// Later work on this stream waits for it, and no other stream does. Until it ends, it is a
    /// [waiter](crate#waiters).
    ///
    /// It is given copies of its [buffers](HostData), and those that it may write are copied back.
    /// It may block, and may use other streams. If the work ahead has failed, it is not called.
    ///
    /// If it panics, is cancelled or passes its deadline, the stream fails and goes on at once. The
    /// closure keeps its copies until it returns, and they are then thrown away.
    ///
    /// ```
    /// # use gpu_sync::Deadline;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut values = gpu.pinned::<u32>(3)?;
    /// stream.copy(&stream.upload(&[3, 1, 2])?, &mut values)?;
    /// stream.host_step(&mut values, Deadline::default(), |values| values.sort())?.wait()?;
    /// assert_eq!(values.to_vec()?, [1, 2, 3]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::WouldStall`](crate::Error::WouldStall) if it must be
    ///   [held](crate#held-work), and cannot be.
    /// - [`Error::WrongDevice`](crate::Error::WrongDevice) for another device's buffer.
    #[doc(alias = "cuLaunchHostFunc")]
    #[track_caller]
    pub fn host_step<D: HostData>(
        &self,
        buffers: D,
        deadline: impl Into<Deadline>,
        closure: impl FnOnce(HostView<'_, D>) + Send + 'static,
    ) -> Result<Completion> {
        let (data, memory) = stage(self.gpu(), buffers)?;
        let mut closure = Some(closure);
        let call_once =
            move |view: HostView<'_, D>| closure.take().map_or((), |closure| closure(view));
        let deadline: Deadline = deadline.into();
        let step = Step::new(data, deadline, call_once)?;
        let wait_set = WaitSet { deadline: deadline.duration(), ..WaitSet::stream_wait(NAME) };
        let uses = memory.iter().map(|Lent(memory, access)| (&memory.uses, *access));
        let point = self.submit_wait(uses, wait_set, |point| release_task(point, step))?;
        Ok(Completion::of_launch(point, NAME, Reporting::StreamWait))
    }
}

/// Starts the step once its stream has reached it, and then polls it until it is over.
fn release_task(point: SyncPoint, step: Arc<Step>) -> impl FnMut() -> Poll {
    let mut step = Some(step);
    let mut monitor = None::<StepMonitor>;
    move || {
        let status_page = &point.epoch.timeline.status_page;
        let sequence = point.sequence;
        match &mut monitor {
            Some(monitor) => monitor.is_over().into(),
            None if status_page.started() < sequence => Poll::Pending,
            None => {
                let status_page = Arc::clone(status_page);
                let release = move || status_page.open(sequence);
                monitor = step.take().map(|step| step.begin(point.clone(), release));
                Poll::Progress
            }
        }
    }
}

/// Makes the copies, and lists the buffers.
pub(crate) fn stage<D: HostData>(gpu: Gpu, buffers: D) -> Result<(D::Staged, Vec<Lent>)> {
    let data = buffers.stage()?;
    let mut memory = Vec::new();
    data.list(&mut memory);
    memory.iter().try_for_each(|Lent(buffer, _)| gpu.check_owns("buffer", buffer.gpu))?;
    Ok((data, memory))
}
