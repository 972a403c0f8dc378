//! From a declared kernel and a configuration to a plan, and from a plan to the driver.

mod attributes;
mod call;
mod config;
mod declare;
mod geometry;
mod kernel;
mod plan;

pub use self::attributes::{AccessWindow, Cluster, SyncDomain};
pub use self::call::{Argument, Call, Trigger};
pub use self::config::{Blocks, Config, Cooperative};
pub use self::kernel::{
    Accepts, AnyLaunch, Declaration, Kernel, Requirements, TakesGrid, TakesPredecessor,
};
pub use self::plan::Plan;
