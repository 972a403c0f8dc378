//! From a declared kernel and a configuration to a plan, and from a plan to the driver.

mod attributes;
mod binding;
mod call;
mod config;
mod declaration;
mod geometry;
pub(crate) mod graph;
pub(crate) mod host_step;
mod kernel;
mod kernel_node;
mod owned_graph;
mod persistent;
mod persistent_config;
mod plan;
mod planning;
mod spec;
mod variants;

pub use self::attributes::{AccessWindow, Cluster, SyncDomain};
pub use self::call::{Call, Trigger};
pub use self::config::{Blocks, Config, Cooperative};
pub use self::declaration::{
    Accepts, AnyLaunch, Declaration, Requirements, TakesGrid, TakesItem, TakesLauncher,
    TakesPredecessor, TakesRequest,
};
pub use self::kernel::Kernel;
pub(crate) use self::kernel_node::{KernelNode, add_fill_after_parents};
pub(crate) use self::owned_graph::OwnedGraph;
pub(crate) use self::persistent::{LaunchStream, PersistentLaunch, Relaunch};
pub use self::persistent_config::{Footprint, Items, Resident};
pub use self::plan::Plan;
pub(crate) use self::spec::{LaunchSpec, replayed_header, waits_of};
pub use self::variants::Variants;
