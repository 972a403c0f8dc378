//! Host steps in a graph.
//!
//! The values that a node writes and awaits are fixed, so they cannot count replays. Instead, the
//! stream sets `ARRIVED`, waits for `OPENED` and clears that again. The host clears `ARRIVED`
//! before it sets `OPENED`.

#![allow(unsafe_code)]

use super::builder::{Needs, invalid};
use super::node::NodeInfo;
use super::{GraphBuilder, Node};
use crate::base::sync::{Arc, AtomicBool, Ordering};
use crate::driver::ValueOperation::{Await, Write};
use crate::error::Result;
use crate::launch::host_step::{self, HostData, HostView, Lent, Step, StepMonitor};
use crate::runtime::deadline::Deadline;
use crate::runtime::memory::{Allocation, Initialization, SharedUse};
use crate::runtime::stream::SyncPoint;
use crate::runtime::threads::Poll;

const ARRIVED: usize = 0;
const OPENED: usize = 64;

pub(super) type Steps = Arc<[(Arc<Step>, Arc<Allocation>)]>;

impl GraphBuilder {
    /// Adds a [host step](crate::Stream::host_step), whose closure is called once in each replay.
    ///
    /// ```
    /// # use gpu_sync::Deadline;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut replays = gpu.pinned::<u32>(1)?;
    /// let mut builder = stream.graph()?;
    /// builder.host_step(&mut replays, Deadline::default(), |replays| replays[0] += 1)?;
    /// let graph = builder.finish()?;
    /// graph.replay()?;
    /// graph.replay()?.wait()?;
    /// assert_eq!(replays.to_vec()?, [2]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::Invalid`](crate::Error::Invalid) in a conditional's body.
    /// - [`Error::WrongDevice`](crate::Error::WrongDevice) for another device's buffer.
    #[track_caller]
    pub fn host_step<D: HostData>(
        &mut self,
        buffers: D,
        deadline: impl Into<Deadline>,
        closure: impl FnMut(HostView<'_, D>) + Send + 'static,
    ) -> Result<Node> {
        if self.body != 0 {
            return Err(invalid("a host step cannot be in a conditional's body"));
        }
        let gpu = self.stream.gpu();
        let (data, lent) = host_step::stage(gpu, buffers)?;
        let words = Allocation::pinned(gpu, OPENED + 8, Initialization::Zeroed)?;
        let arrived = words.address() + ARRIVED as u64;
        let opened = words.address() + OPENED as u64;
        let shared_uses = lent.iter().map(|Lent(memory, access)| SharedUse::new(memory, *access));
        let info = NodeInfo {
            label: "host step".into(),
            shared_uses: shared_uses.collect(),
            step: Some((Step::new(data, deadline.into(), closure)?, words)),
            host_may_have_failed: true,
            ..NodeInfo::default()
        };
        let operations = [Write(arrived, 1), Await(opened, 1), Write(opened, 0)];
        self.add(info, Needs::Buffers, |cursor, _| {
            // SAFETY: the graph keeps the words, and the host uses them only atomically.
            cursor.chain(|current, stream| unsafe { current.operate_on_values(stream, operations) })
        })
    }
}

/// Runs each step of one replay. The release thread first polls it once the previous replay's task
/// is done.
pub(super) fn release_task(
    steps: Steps,
    replay: SyncPoint,
    was_refused: Arc<AtomicBool>,
) -> impl FnMut() -> Poll {
    let mut monitors: Vec<Option<StepMonitor>> = steps.iter().map(|_| None).collect();
    move || {
        let mut are_all_over = true;
        let mut poll = Poll::Pending;
        for ((step, words), monitor) in steps.iter().zip(&mut monitors) {
            let has_arrived = words.host_word(ARRIVED).load(Ordering::Acquire) == 1;
            // Read after `ARRIVED`: if this launch was refused, an arrival is the next replay's.
            if was_refused.load(Ordering::Acquire) {
                return Poll::Ready;
            }
            if monitor.is_none() && has_arrived {
                let words = Arc::clone(words);
                let release = move || {
                    // The release store of `OPENED` publishes this one.
                    words.host_word(ARRIVED).store(0, Ordering::Relaxed);
                    words.host_word(OPENED).store(1, Ordering::Release);
                };
                *monitor = Some(Arc::clone(step).begin(replay.clone(), release));
                poll = Poll::Progress;
            }
            are_all_over &= monitor.as_mut().is_some_and(StepMonitor::is_over);
        }
        if are_all_over { Poll::Ready } else { poll }
    }
}
