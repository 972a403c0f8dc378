//! A loaded kernel.

#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use super::{Accepts, Config, Declaration, Plan};
use crate::base::sync::Arc;
use crate::driver::CUfunction;
use crate::error::{Result, SpinLoops};
use crate::kernel::module::{Declared, ForeignDeclaration, Function, Module};
use crate::runtime::device::{Gpu, Owner};
use crate::runtime::stream::Stream;

/// A kernel that is loaded on a device, and matches its declaration in
/// [`kernels!`](crate::kernels). Clones are cheap.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// assert_eq!(kernels.scale.name(), "scale");
/// assert!(kernels.scale.max_threads() >= 32);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
pub struct Kernel<D> {
    pub(super) function: Arc<Function>,
    declaration: PhantomData<fn() -> D>,
}

impl<D: Declaration> Kernel<D> {
    /// # Safety
    ///
    /// The declaration `D` is true of the kernel that it names in `module`.
    #[doc(hidden)]
    pub unsafe fn find(module: &Module) -> Result<Self> {
        // SAFETY: `D` names one kernel, and the caller guarantees that it is true of that one.
        unsafe { Self::find_all(module) }.map(|mut found| found.swap_remove(0))
    }

    /// Returns at least one kernel.
    ///
    /// # Safety
    ///
    /// The declaration `D` is true of every kernel that it names in `module`.
    pub(super) unsafe fn find_all(module: &Module) -> Result<Vec<Self>> {
        let kernel = D::NAME;
        let parameters = D::parameters();
        let threads = D::requirements().threads;
        let functions = match D::foreign() {
            Some(foreign) => {
                module.foreign(&ForeignDeclaration { kernel, foreign, parameters, threads })?
            }
            None => vec![module.entry(kernel, &parameters)?],
        };
        let new = |function| Self { function: Arc::new(function), declaration: PhantomData };
        Ok(functions.into_iter().map(new).collect())
    }

    #[doc(hidden)]
    pub fn launches_children() -> bool {
        D::foreign().is_some_and(|foreign| foreign.launches_children)
            || D::parameters().iter().any(Declared::is_launcher)
    }

    /// Uses a function that another library has loaded, such as one from `cudaGetFuncBySymbol`. A
    /// foreign one need not have the declared name. `owner` is kept as for [`Module::borrow`].
    ///
    /// # Safety
    ///
    /// The function is of this device's primary context, and stays loaded for as long as `owner`
    /// exists. What the declaration says is true of it.
    ///
    /// # Errors
    ///
    /// - [`Error::Declaration`](crate::Error::Declaration) if it has other parameters.
    /// - [`Error::WaiterLive`](crate::Error::WaiterLive) if a waiter does not end in time.
    #[doc(alias = "CUfunction")]
    pub unsafe fn borrow(gpu: Gpu, raw: CUfunction, owner: impl Send + 'static) -> Result<Self> {
        // SAFETY: the caller guarantees that `raw` is of the primary context, stays loaded while
        // `owner` exists, and meets the declaration. It is the module's only function.
        unsafe { Self::find(&Module::of_function(gpu, D::NAME, raw, Owner::new(gpu, owner))?) }
    }

    /// Checks everything about a launch on `stream` but its arguments. The result dereferences to a
    /// [`Plan`], and has a `launch` method that takes the arguments. If some are `#[bound]`, give
    /// those to its `bind` method first.
    ///
    /// ```cpp
    /// __device__ void axpy(float a, Span<const float> x, Span<float> y) {
    ///   for (size_t i : grid_stride(y.size())) y[i] += a * x[i];
    /// }
    /// ```
    ///
    /// ```
    /// # use gpu_sync::Blocks;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let x = stream.upload(&[1.0, 2.0])?;
    /// let mut y = stream.zeroed(2)?;
    /// let axpy = kernels.axpy.plan(&stream, Blocks::covering(2).threads(32))?;
    /// axpy.launch(10.0, &x, &mut y)?;
    /// axpy.launch(1.0, &x, &mut y)?;
    /// assert_eq!(stream.download(&y)?, [11.0, 22.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::DoesNotFit`](crate::Error::DoesNotFit) if a cooperative grid is too large.
    /// - [`Error::InvalidPlan`](crate::Error::InvalidPlan) if a shape or a size breaks a limit, or
    ///   if it fits only without the [deadlines](Config::bound_waits) that the plan demands.
    /// - [`Error::Unsupported`](crate::Error::Unsupported) if the device lacks an attribute.
    /// - [`Error::WaiterLive`](crate::Error::WaiterLive) if the limit on
    ///   [pending launches](Config::pending_launches) must rise, and a waiter does not end in time.
    /// - [`Error::WrongDevice`](crate::Error::WrongDevice) if the stream is another device's.
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    #[track_caller]
    pub fn plan<Mode>(&self, stream: &Stream, config: Config<Mode>) -> Result<D::Planned>
    where
        D::Needs: Accepts<Mode>,
    {
        let plan = Plan::of(&self.function, &D::requirements(), stream, config)?;
        // SAFETY: the function was found by `D`'s name, and matches it.
        Ok(unsafe { D::from_plan(plan) })
    }
}

impl<D> Kernel<D> {
    /// Its declared name.
    pub fn name(&self) -> &'static str {
        self.function.name.name
    }

    /// What C++ calls it, such as `ops::scale<float, 4>`, if it is foreign.
    pub fn foreign_name(&self) -> Option<&str> {
        self.function.foreign_name.as_ref().map(|name| name.plain.as_str())
    }

    /// The module that it is in.
    pub fn module(&self) -> &Module {
        &self.function.module
    }

    /// The spin loops in its own code, and whether they have deadlines. If so, its plans launch a
    /// copy that may take more registers than the figures below.
    pub fn spin_loops(&self) -> &SpinLoops {
        self.function.name.spin_loops
    }

    /// The most threads that a block of it can have, given its registers and launch bounds.
    pub fn max_threads(&self) -> u32 {
        self.function.traits.max_threads
    }

    /// The registers that each thread uses.
    pub fn registers(&self) -> u32 {
        self.function.traits.registers_per_thread
    }

    /// The bytes of `__shared__` variables in each block, the library's own included.
    pub fn static_shared_memory(&self) -> usize {
        self.function.traits.static_shared_memory as usize
    }

    /// The bytes of stack and spilled registers for each thread.
    pub fn local_memory(&self) -> usize {
        self.function.traits.local_memory as usize
    }

    /// The driver's handle, valid while this kernel exists. Do not change its attributes.
    pub fn as_raw(&self) -> CUfunction {
        self.function.raw.handle()
    }
}

impl<D> Clone for Kernel<D> {
    fn clone(&self) -> Self {
        Self { function: Arc::clone(&self.function), declaration: PhantomData }
    }
}

impl<D> fmt::Debug for Kernel<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.foreign_name().unwrap_or(self.name());
        f.debug_tuple("Kernel").field(&name).field(&self.module().gpu()).finish()
    }
}
