//! A plan whose launches check their arguments.

#![allow(unsafe_code)]

use std::iter;
use std::ops::Deref;

use smallvec::SmallVec;

use super::argument::Checked;
use super::{Argument, Kernel, Service};
use crate::base::abi::Flag;
use crate::error::{Error, Result};
use crate::launch::{self, Call};
use crate::patterns::job::Job;
use crate::primitives::parameter;
use crate::runtime::completion::Completion;
use crate::runtime::stream::Stream;

/// Proof that an untyped [`Kernel`] can run in one shape. It dereferences to the
/// [`Plan`](crate::Plan) that a declared kernel has.
#[derive(Debug)]
pub struct Plan {
    kernel: Kernel,
    plan: launch::Plan,
}

impl Plan {
    pub(super) fn new(kernel: Kernel, plan: launch::Plan) -> Self {
        Self { kernel, plan }
    }

    /// The kernel that it launches.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Checks the arguments. Launch or record the result, or give it to a group or a graph. The
    /// [module's documentation](super) has an example.
    ///
    /// # Safety
    ///
    /// What a declaration would vouch for: with these arguments and in this shape, the kernel touches
    /// only the memory that they name, and only as its parameters say.
    ///
    /// # Errors
    ///
    /// - [`Error::Declaration`] if the arguments differ from the parameters in number, kind or
    ///   element, or if memory is misaligned, or read-only where the kernel may write.
    /// - [`Error::InvalidPlan`] if the kernel takes an `Item` or a `Request`.
    pub unsafe fn call<'a>(&'a self, arguments: &[Argument<'a>]) -> Result<Call<'a>> {
        if self.plan.spec().layout().repeats() {
            let reason = "it takes an `Item` or a `Request`, so it runs only as a job or a service";
            return self.plan.spec().refuse(reason);
        }
        let checked = self.check(arguments)?;
        // SAFETY: the arguments match the parameters, and the caller vouches for the rest.
        Ok(unsafe { self.plan.call_unchecked(&erase(&self.plan, &checked)) })
    }

    /// As [`call`](Self::call) and then [`Call::launch_on`], but quicker for a kernel that takes only
    /// values and memory.
    ///
    /// # Safety
    ///
    /// As for [`call`](Self::call).
    ///
    /// # Errors
    ///
    /// As for those two.
    #[inline]
    pub unsafe fn launch_on(
        &self,
        stream: &Stream,
        arguments: &[Argument<'_>],
    ) -> Result<Completion> {
        let layout = self.plan.spec().layout();
        let parameters = self.kernel.parameters();
        let pairs = iter::zip(arguments, parameters);
        let is_plain = layout.is_plain()
            && arguments.len() == parameters.len()
            && pairs.clone().all(|(argument, parameter)| argument.is_plain_for(parameter));
        if !is_plain {
            // SAFETY: the caller guarantees the same conditions.
            return unsafe { self.launch_as_call(stream, arguments) };
        }
        let pack = |target: &mut [u8]| {
            for ((argument, parameter), &offset) in iter::zip(pairs.clone(), &layout.offsets) {
                argument.write_plain(parameter, &mut target[offset..]);
            }
        };
        let uses =
            pairs.clone().filter_map(|(argument, parameter)| argument.use_as(parameter.kind));
        // SAFETY: the arguments match the parameters, and `uses` is all the memory of ours that they
        // name. The caller vouches for the rest.
        self.plan.with_stream(stream, |plan| unsafe { plan.launch_plain(pack, uses) })
    }

    /// # Safety
    ///
    /// As for [`call`](Self::call).
    #[inline(never)]
    unsafe fn launch_as_call(
        &self,
        stream: &Stream,
        arguments: &[Argument<'_>],
    ) -> Result<Completion> {
        // SAFETY: the caller guarantees the same conditions.
        unsafe { self.call(arguments) }?.launch_on(stream)
    }

    /// Starts a kernel that takes an `Item`, after the work that is queued on `stream`.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// use gpu_sync::{Items, untyped::Kernel};
    ///
    /// let kernel = Kernel::find(kernels.scale.module(), "square_ranks")?;
    /// let plan = kernel.plan(&stream, Items::new(4).threads(32))?;
    /// let mut squares = stream.zeroed::<u64>(4)?;
    /// // SAFETY: the kernel touches only its span.
    /// unsafe { plan.start_job(&stream, &[(&mut squares).into()]) }?.wait()?;
    /// assert_eq!(stream.download(&squares)?, [0, 1, 4, 9]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// As for [`call`](Self::call).
    ///
    /// # Errors
    ///
    /// As for [`call`](Self::call) and [`Call::launch_on`], but [`Error::InvalidPlan`] if the kernel
    /// takes no `Item`.
    pub unsafe fn start_job(&self, stream: &Stream, arguments: &[Argument<'_>]) -> Result<Job> {
        if !self.plan.spec().layout().has(Flag::Item) {
            return self.plan.spec().refuse("it takes no `Item`, so it cannot be a job");
        }
        self.plan.with_stream(stream, |plan| {
            let checked = self.check(arguments)?;
            // SAFETY: the kernel takes an `Item` and these arguments. The caller vouches for the rest.
            unsafe { Job::launch_unchecked(plan, &erase(plan, &checked)) }
        })
    }

    /// Starts a kernel that takes a `Request`, after the work that is queued on `stream`. [`Service`]
    /// has an example.
    ///
    /// # Safety
    ///
    /// As for [`call`](Self::call).
    ///
    /// # Errors
    ///
    /// As for [`call`](Self::call) and [`Call::launch_on`], but [`Error::InvalidPlan`] if the kernel
    /// takes no `Request`.
    pub unsafe fn start_service(
        &self,
        stream: &Stream,
        arguments: &[Argument<'_>],
    ) -> Result<Service> {
        let Some(types) = self.kernel.request() else {
            return self.plan.spec().refuse("it takes no `Request`, so it cannot be a service");
        };
        self.plan.with_stream(stream, |plan| {
            let checked = self.check(arguments)?;
            // SAFETY: the kernel takes a `Request` of those types, and these arguments. The caller
            // vouches for the rest.
            unsafe { Service::start(plan, &erase(plan, &checked), types) }
        })
    }

    fn check<'a>(&self, arguments: &[Argument<'a>]) -> Result<SmallVec<[Checked<'a>; 8]>> {
        self.kernel.check_count(arguments.len())?;
        let pairs = iter::zip(arguments, self.kernel.parameters());
        let checked = pairs.map(|(argument, parameter)| argument.check(parameter));
        checked
            .collect::<Result<_, _>>()
            .map_err(|reason| Error::Declaration { kernel: self.kernel.name(), reason })
    }
}

/// The arguments as a declared kernel's `launch` lists them.
fn erase<'a, 'value>(
    plan: &'a launch::Plan,
    checked: &'value [Checked<'a>],
) -> SmallVec<[parameter::Argument<'a, 'value>; 9]>
where
    'a: 'value,
{
    iter::once(plan.bound_argument()).chain(checked.iter().map(parameter::Argument::of)).collect()
}

impl Deref for Plan {
    type Target = launch::Plan;

    fn deref(&self) -> &launch::Plan {
        &self.plan
    }
}
