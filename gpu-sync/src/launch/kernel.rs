//! A loaded kernel, and what its declaration says of it.

#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use super::config::Settings;
use super::geometry::Planner;
use super::{Blocks, Blueprint, Config, Cooperative, Items, Plan, Resident};
use crate::admission::Violation;
use crate::driver::CUfunction;
use crate::error::{Bytes, Result};
use crate::module::{Function, Module, Parameter};
use crate::shape::Shape;
use crate::stream::Stream;
use crate::sync::Arc;

/// A type that [`kernels!`](crate::kernels) generates: one kernel's plan.
pub trait Declaration: Sized {
    #[doc(hidden)]
    const NAME: &'static str;
    #[doc(hidden)]
    type Needs;
    #[doc(hidden)]
    fn parameters() -> Vec<Parameter>;
    #[doc(hidden)]
    fn requirements() -> Requirements;
    /// # Safety
    ///
    /// `plan` is for the kernel that this type declares.
    #[doc(hidden)]
    unsafe fn from_plan(plan: Plan) -> Self;
}

/// Whether a kernel's parameters allow a mode of launch.
pub trait Accepts<Mode> {}

/// The needs of a kernel that takes none of the parameters below.
#[derive(Debug)]
pub enum AnyLaunch {}
impl Accepts<Blocks> for AnyLaunch {}
impl Accepts<Cooperative> for AnyLaunch {}

/// The needs of a kernel that takes `Grid`.
#[derive(Debug)]
pub enum TakesGrid {}
impl Accepts<Cooperative> for TakesGrid {}

/// The needs of a kernel that takes `Predecessor`.
#[derive(Debug)]
pub enum TakesPredecessor {}
impl Accepts<Blocks> for TakesPredecessor {}

/// The needs of a kernel that takes `Launcher`.
#[derive(Debug)]
pub enum TakesLauncher {}
impl Accepts<Blocks> for TakesLauncher {}

/// The needs of a kernel that takes `Item`.
#[derive(Debug)]
pub enum TakesItem {}
impl Accepts<Items> for TakesItem {}

/// The needs of a kernel that takes `Request`.
#[derive(Debug)]
pub enum TakesRequest {}
impl Accepts<Resident> for TakesRequest {}

/// What `#[requires(…)]` says. Each key is a method.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Requirements {
    threads: Option<Shape>,
    cluster: Option<Shape>,
    shared_memory: usize,
}

#[allow(missing_docs)]
impl Requirements {
    pub fn threads(self, threads: impl Into<Shape>) -> Self {
        Self { threads: Some(threads.into()), ..self }
    }

    pub fn cluster(self, blocks: impl Into<Shape>) -> Self {
        Self { cluster: Some(blocks.into()), ..self }
    }

    pub fn shared_memory(self, shared_memory: usize) -> Self {
        Self { shared_memory, ..self }
    }

    pub(super) fn check(&self, settings: &Settings) -> Result<(), Violation> {
        let cluster = settings.cluster.map_or(1.into(), |cluster| cluster.shape);
        for (what, required, given) in
            [("blocks", self.threads, settings.threads), ("clusters", self.cluster, cluster)]
        {
            if let Some(required) = required.filter(|&required| required != given) {
                return Err(format!("its declaration requires {what} of {required}, not {given}"));
            }
        }
        if settings.shared_memory < self.shared_memory {
            let [least, given] =
                [self.shared_memory, settings.shared_memory].map(|it| Bytes(it as u64));
            return Err(format!(
                "its declaration requires at least {least} of dynamic shared memory, not {given}"
            ));
        }
        Ok(())
    }
}

/// A kernel that is loaded on a device, and matches its declaration in
/// [`kernels!`](crate::kernels). Clones are cheap.
pub struct Kernel<D> {
    function: Arc<Function>,
    declaration: PhantomData<fn() -> D>,
}

impl<D: Declaration> Kernel<D> {
    /// # Safety
    ///
    /// `D` vouches for the kernel of its name in `module`.
    #[doc(hidden)]
    pub unsafe fn find(module: &Arc<Module>) -> Result<Self> {
        let function = Arc::new(module.function(D::NAME, &D::parameters())?);
        Ok(Self { function, declaration: PhantomData })
    }

    /// Checks everything about a launch on `stream` but its arguments. The result has `launch`,
    /// which takes those, and dereferences to a [`Plan`].
    ///
    /// # Errors
    ///
    /// - [`Error::DoesNotFit`](crate::Error::DoesNotFit) if a cooperative grid is too large.
    /// - [`Error::InvalidPlan`](crate::Error::InvalidPlan) if a shape or a size breaks a limit.
    /// - [`Error::Unsupported`](crate::Error::Unsupported) if the device lacks an attribute.
    /// - [`Error::WaiterLive`](crate::Error::WaiterLive) if the limit on
    ///   [pending launches](Config::pending_launches) must rise while a waiter is live.
    /// - [`Error::WrongDevice`](crate::Error::WrongDevice) if the stream is another device's.
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    pub fn plan<Mode>(&self, stream: &Stream, config: Config<Mode>) -> Result<D>
    where
        D::Needs: Accepts<Mode>,
    {
        let (function, settings) = (&self.function, &config.settings);
        let planner = Planner { function, requirements: &D::requirements(), settings, stream };
        let (function, geometry) = (Arc::clone(function), planner.geometry()?);
        let reserve = || stream.gpu().allow_pending_launches(settings.pending_launches);
        let _allowance = function.layout.has_launcher.then(reserve).transpose()?;
        let plan = Plan::new(
            stream,
            Arc::new(Blueprint { function, geometry, settings: *settings, _allowance }),
        )?;
        // SAFETY: the function was found by `D`'s name, and matches it.
        Ok(unsafe { D::from_plan(plan) })
    }
}

impl<D> Kernel<D> {
    /// Its declared name.
    pub fn name(&self) -> &'static str {
        self.function.name.name
    }

    /// The most threads that a block of it can have, given its registers and launch bounds.
    pub fn max_threads(&self) -> u32 {
        self.function.traits().max_threads
    }

    /// The registers that each thread uses.
    pub fn registers(&self) -> u32 {
        self.function.traits().registers_per_thread
    }

    /// The bytes of `__shared__` variables in each block, the library's own included.
    pub fn static_shared_memory(&self) -> u32 {
        self.function.traits().static_shared_memory
    }

    /// The bytes of stack and spilled registers for each thread.
    pub fn local_memory(&self) -> u32 {
        self.function.traits().local_memory
    }

    /// The driver's handle, valid while this kernel exists. Do not change its attributes.
    pub fn as_raw(&self) -> CUfunction {
        self.function.raw().handle()
    }
}

impl<D> Clone for Kernel<D> {
    fn clone(&self) -> Self {
        Self { function: Arc::clone(&self.function), declaration: PhantomData }
    }
}

impl<D> fmt::Debug for Kernel<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).field(&self.function.gpu()).finish()
    }
}
