//! One launch's arguments and events.

#![allow(unsafe_code)]

use bytemuck::Pod;

use super::Plan;
use crate::abi::RawSpan;
use crate::completion::Completion;
use crate::driver::Attribute;
use crate::error::{Error, Result};
use crate::event::LaunchEvent;
use crate::memory::{Allocation, Mapped, Region, Slice, SliceMut, Word};
use crate::stream::Access;

/// An argument with its type erased. It borrows memory for `'a`, and a value only until packed.
#[derive(Debug)]
pub struct Argument<'a, 'value>(Kind<'a, 'value>);

#[derive(Debug)]
enum Kind<'a, 'value> {
    Value(&'value [u8]),
    Memory { span: RawSpan, allocation: &'a Allocation, access: Access },
}

#[allow(missing_docs)]
impl<'a, 'value> Argument<'a, 'value> {
    #[inline]
    pub fn value<T: Pod>(value: &'value T) -> Self {
        Self(Kind::Value(bytemuck::bytes_of(value)))
    }

    #[inline]
    pub fn span<T: Pod>(slice: Slice<'a, T>) -> Self {
        Self::of(slice.region(), slice.len(), Access::Read)
    }

    #[inline]
    pub fn mutable_span<T: Pod>(slice: SliceMut<'a, T>) -> Self {
        Self::of(slice.0.region(), slice.len(), Access::Write)
    }

    #[inline]
    pub fn mapped<T: Word>(words: &'a Mapped<T>) -> Self {
        Self::of(words.region(), words.len(), Access::Share)
    }

    #[inline]
    fn of(region: Region<'a>, len: usize, access: Access) -> Self {
        let span = RawSpan { data: region.address(), size: len as u64 };
        Self(Kind::Memory { span, allocation: region.allocation, access })
    }

    #[inline]
    pub(super) fn write(&self, target: &mut [u8]) {
        match &self.0 {
            Kind::Value(bytes) => target[..bytes.len()].copy_from_slice(bytes),
            Kind::Memory { span, .. } => {
                target[..size_of::<RawSpan>()].copy_from_slice(bytemuck::bytes_of(span));
            }
        }
    }

    #[inline]
    pub(super) fn memory(&self) -> Option<(&'a Allocation, Access)> {
        match self.0 {
            Kind::Value(_) => None,
            Kind::Memory { allocation, access, .. } => Some((allocation, access)),
        }
    }
}

/// When a [programmatic event](Call::programmatic_event) fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trigger {
    /// Once every block has called `gpu_sync::release_dependents`, or has ended.
    Release,
    /// Once every block has started.
    BlockStart,
}

/// A plan with its arguments, not yet queued. A plan's `call` method makes one.
#[derive(Debug)]
#[must_use = "nothing runs until `launch` is called"]
pub struct Call<'a> {
    plan: &'a Plan,
    parameter: Vec<u8>,
    uses: Vec<(&'a Allocation, Access)>,
    programmatic: Option<(&'a mut LaunchEvent, Trigger)>,
    launch_completion: Option<&'a mut LaunchEvent>,
}

impl<'a> Call<'a> {
    /// # Safety
    ///
    /// As for [`Plan::submit`].
    pub(super) unsafe fn new(
        plan: &'a Plan,
        parameter: Vec<u8>,
        uses: Vec<(&'a Allocation, Access)>,
    ) -> Self {
        Self { plan, parameter, uses, programmatic: None, launch_completion: None }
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
    pub fn launch(self) -> Result<Completion> {
        let gpu = self.plan.stream().gpu();
        let mut attributes = self.plan.attributes().to_vec();
        if let Some((event, trigger)) = &self.programmatic {
            gpu.check_owns("programmatic event", event.gpu)?;
            if !gpu.limits().has_dependent_launch {
                let reason = format!("it needs compute capability 9.0, which {gpu} lacks");
                return Err(Error::Unsupported { feature: "a programmatic event", reason });
            }
            let at_block_start = *trigger == Trigger::BlockStart;
            attributes
                .push(Attribute::ProgrammaticEvent { event: &event.raw, at_block_start }.into());
        }
        if let Some(event) = &self.launch_completion {
            gpu.check_owns("launch-completion event", event.gpu)?;
            attributes.push(Attribute::LaunchCompletionEvent(&event.raw).into());
        }

        let pack =
            |target: &mut [u8]| target[..self.parameter.len()].copy_from_slice(&self.parameter);
        // SAFETY: `new` was promised the arguments, and the events are still borrowed.
        let completion = unsafe { self.plan.submit(pack, self.uses.into_iter(), &attributes) }?;
        let events = [self.programmatic.map(|(event, _)| event), self.launch_completion];
        events.into_iter().flatten().for_each(|event| event.is_attached = true);
        Ok(completion)
    }
}
