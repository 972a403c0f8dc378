//! One launch's arguments and events.

#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::{LaunchSpec, Plan, waits_of};
use crate::base::sync::Arc;
use crate::driver::Attribute;
use crate::error::{Error, Result};
use crate::primitives::parameter::{Argument, PackedArguments};
use crate::runtime::completion::Completion;
use crate::runtime::event::LaunchEvent;
use crate::runtime::stream::{Access, AccessTracker, Order, Stream, Waits};

/// When a [programmatic event](Call::programmatic_event) fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Trigger {
    /// Once every block has called `gpu_sync::release_dependents`, or has ended.
    Release,
    /// Once every block has started.
    BlockStart,
}

/// A plan with its arguments, not yet queued. A plan's `call` method makes one. Launch it, or give
/// it to a [`Group`](crate::Group) or a [`GraphBuilder`](crate::GraphBuilder).
///
/// ```
/// # use gpu_sync::Blocks;
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let mut x = stream.upload(&[1.0, 2.0])?;
/// let scale = kernels.scale.plan(&stream, Blocks::new(1).threads(32))?;
/// let call = scale.call(3.0, &mut x);
/// call.launch()?;
/// assert_eq!(stream.download(&x)?, [3.0, 6.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing runs until `launch` is called"]
pub struct Call<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) packed: PackedArguments<'a>,
    programmatic: Option<(&'a mut LaunchEvent, Trigger)>,
    launch_completion: Option<&'a mut LaunchEvent>,
}

impl Plan {
    /// # Safety
    ///
    /// `arguments` are the [bound argument](Self::bound_argument), and then the other declared
    /// ones in order. They meet the kernel's preconditions.
    #[doc(hidden)]
    pub unsafe fn call_unchecked<'a>(&'a self, arguments: &[Argument<'a, '_>]) -> Call<'a> {
        let mut packed = self.blank();
        let offsets = [0].iter().chain(&self.spec().layout().offsets);
        for (argument, &offset) in arguments.iter().zip(offsets) {
            argument.pack(offset, &mut packed);
        }
        Call { plan: self, packed, programmatic: None, launch_completion: None }
    }
}

impl<'a> Call<'a> {
    /// The waits of calls that start together.
    pub(crate) fn waits_of_all(calls: &[Self]) -> Result<Waits> {
        waits_of(calls.iter().map(|call| (&**call.plan.spec(), &call.packed.endpoints[..])))
    }

    pub(crate) fn uses(&self) -> impl Iterator<Item = (&'a AccessTracker, Access)> + Clone {
        self.packed.uses.iter().map(|&(memory, access)| (&memory.uses, access))
    }

    /// Fails unless its memory can be kept for later work on its plan's device.
    pub(crate) fn check_retainable(&self) -> Result<()> {
        let gpu = self.plan.stream().gpu();
        self.packed.uses.iter().try_for_each(|(memory, _)| memory.check_retainable(gpu))
    }

    /// Fails unless there is one call of each plan, in order, with no events. `what` names their
    /// use in the error.
    pub(crate) fn check_all<'b>(
        plans: impl ExactSizeIterator<Item = &'b Arc<LaunchSpec>>,
        calls: &[Self],
        what: &'static str,
    ) -> Result<()> {
        let refuse = |reason| Err(Error::Invalid { what, reason });
        if calls.len() != plans.len() {
            return refuse(format!("the number of calls is {}, not {}", calls.len(), plans.len()));
        }
        for (index, (spec, call)) in plans.zip(calls).enumerate() {
            let kernel = spec.name();
            if !Arc::ptr_eq(spec, call.plan.spec()) {
                let reason = format!("call {index} must be of the original plan of `{kernel}`");
                return refuse(reason);
            }
            if call.programmatic.is_some() || call.launch_completion.is_some() {
                return refuse(format!("the call of `{kernel}` has a launch event"));
            }
        }
        Ok(())
    }

    /// Lets `event` fire at the trigger, while the kernel runs on. It needs compute capability 9.0.
    ///
    /// Never make the kernel wait for work that waits for the event: outside a graph, driver 580
    /// fires it only when the kernel ends.
    #[doc(alias = "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT")]
    pub fn programmatic_event(self, event: &'a mut LaunchEvent, trigger: Trigger) -> Self {
        Self { programmatic: Some((event, trigger)), ..self }
    }

    /// Fires `event` once every block has been given an SM.
    ///
    /// ```
    /// # use gpu_sync::Blocks;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut x = stream.upload(&[1.0])?;
    /// let mut started = gpu.launch_event()?;
    /// let scale = kernels.scale.plan(&stream, Blocks::new(1).threads(32))?;
    /// scale.call(2.0, &mut x).launch_completion_event(&mut started).launch()?.wait()?;
    /// assert!(started.has_fired()?);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    #[doc(alias = "CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT")]
    pub fn launch_completion_event(self, event: &'a mut LaunchEvent) -> Self {
        Self { launch_completion: Some(event), ..self }
    }

    /// Queues the kernel.
    ///
    /// # Errors
    ///
    /// - [`Error::WrongDevice`] for another device's memory or event.
    /// - [`Error::Unsupported`] for a programmatic event before compute capability 9.0.
    pub fn launch(mut self) -> Result<Completion> {
        self.launch_as(self.plan)
    }

    /// Queues the kernel on `stream`, whichever stream it was planned for.
    ///
    /// The first launch there costs as much as planning. Later ones add only a look-up, since the
    /// plan keeps what it needs for the last 64 streams, and so keeps those streams too.
    ///
    /// ```
    /// # use gpu_sync::Cooperative;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let normalize = kernels.normalize.plan(&stream, Cooperative::blocks(2).threads(32))?;
    /// let other = gpu.stream()?;
    /// let mut x = other.upload(&[2.0; 4])?;
    /// normalize.call(&mut x).launch_on(&other)?;
    /// assert_eq!(other.download(&x)?, [0.5; 4]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`launch`](Self::launch) and [`Kernel::plan`](crate::Kernel::plan). Also
    /// [`Error::InvalidPlan`] if the grid would have another shape there, as in a partition.
    pub fn launch_on(mut self, stream: &Stream) -> Result<Completion> {
        self.try_launch_on(stream)
    }

    /// As [`launch_on`](Self::launch_on), but the call can still be recorded if that fails.
    pub(crate) fn try_launch_on(&mut self, stream: &Stream) -> Result<Completion> {
        self.plan.with_stream(stream, |plan| self.launch_as(plan))
    }

    /// `plan` is the call's own, or a sibling of that.
    #[inline(always)]
    fn launch_as(&mut self, plan: &Plan) -> Result<Completion> {
        let gpu = plan.stream().gpu();
        let mut attributes = SmallVec::<[_; 8]>::from_slice(plan.attributes());
        if let Some((event, trigger)) = &mut self.programmatic {
            gpu.check_owns("programmatic event", event.gpu)?;
            if !gpu.limits().has_dependent_launch {
                let reason = format!("it needs compute capability 9.0, which {gpu} lacks");
                return Err(Error::Unsupported { feature: "a programmatic event", reason });
            }
            event.renew()?;
            let at_block_start = *trigger == Trigger::BlockStart;
            let attribute = Attribute::ProgrammaticEvent { event: &event.raw, at_block_start };
            attributes.push(attribute.into());
        }
        if let Some(event) = &mut self.launch_completion {
            gpu.check_owns("launch-completion event", event.gpu)?;
            event.renew()?;
            attributes.push(Attribute::LaunchCompletionEvent(&event.raw).into());
        }

        let PackedArguments { bytes, uses, endpoints, .. } = &self.packed;
        let pack = |target: &mut [u8]| target[..bytes.len()].copy_from_slice(bytes);
        let grid = plan.grid();
        let programmatic = self.programmatic.as_ref().map(|(event, _)| &**event);
        let events: SmallVec<[_; 2]> =
            programmatic.into_iter().chain(self.launch_completion.as_deref()).collect();
        // SAFETY: `call_unchecked` requires valid arguments, and `packed` lists all that they name.
        // The grid is the plan's, and the events are still borrowed.
        let completion = unsafe {
            plan.submit(pack, uses.iter().copied(), endpoints, grid, (&attributes, &events))
        }?;
        drop(events);
        let launch = || Order::after(completion.point().timeline(), completion.point().sequence);
        if let Some((event, _)) = &mut self.programmatic {
            event.after = Some(launch());
        }
        if let Some(event) = &mut self.launch_completion {
            event.after = Some(Order { awaited: completion.point().sequence - 1, ..launch() });
        }
        Ok(completion)
    }
}
