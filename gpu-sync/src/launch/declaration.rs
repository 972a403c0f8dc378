//! What a declaration says of a kernel.

#![allow(unsafe_code)]

use super::config::Settings;
use super::{Blocks, Cooperative, Items, Plan, Resident};
use crate::base::shape::Shape;
use crate::error::Bytes;
use crate::kernel::module::{Declared, Foreign};
use crate::occupancy::Violation;

/// A type that [`kernels!`](crate::kernels) generates: one kernel's plan.
///
/// # Safety
///
/// Only that macro may implement it.
pub unsafe trait Declaration: Sized {
    #[doc(hidden)]
    const NAME: &'static str;
    #[doc(hidden)]
    type Needs;
    /// What planning gives: `Self`, or `Self` before its `bind` if it has `#[bound]` parameters.
    type Planned;
    #[doc(hidden)]
    fn foreign() -> Option<Foreign>;
    #[doc(hidden)]
    fn parameters() -> Vec<Declared>;
    #[doc(hidden)]
    fn requirements() -> Requirements;
    /// # Safety
    ///
    /// `plan` is for the kernel that this type declares.
    #[doc(hidden)]
    unsafe fn from_plan(plan: Plan) -> Self::Planned;
}

/// Whether a kernel's parameters allow a mode of launch.
pub trait Accepts<Mode> {}

/// The needs of a kernel that takes none of the parameters below.
#[derive(Debug)]
pub enum AnyLaunch {}
impl Accepts<Blocks> for AnyLaunch {}
impl Accepts<Cooperative> for AnyLaunch {}

/// The needs of a kernel that takes `Grid`, or is `cooperative`.
#[derive(Debug)]
pub enum TakesGrid {}
impl Accepts<Cooperative> for TakesGrid {}

/// The needs of a kernel that takes `Predecessor`, or is `dependent`.
#[derive(Debug)]
pub enum TakesPredecessor {}
impl Accepts<Blocks> for TakesPredecessor {}

/// The needs of a kernel that takes `Launcher`, or `launches_children`.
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
    pub(super) threads: Option<Shape>,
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
            let least = Bytes(self.shared_memory as u64);
            let given = Bytes(settings.shared_memory as u64);
            return Err(format!(
                "its declaration requires at least {least} of dynamic shared memory, not {given}"
            ));
        }
        Ok(())
    }
}
