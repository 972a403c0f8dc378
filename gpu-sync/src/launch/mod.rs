//! From a declared kernel and a configuration to a plan, and from a plan to the driver.

mod argument;
mod attributes;
mod binding;
mod blueprint;
mod call;
mod config;
mod declaration;
mod declare;
mod ends;
mod expand;
mod geometry;
mod kernel;
mod member;
mod plan;
mod repeating;
mod retained;
mod variants;

pub use self::argument::Argument;
pub use self::attributes::{AccessWindow, Cluster, SyncDomain};
pub(crate) use self::blueprint::{Blueprint, party_of};
pub use self::call::{Call, Trigger};
pub use self::config::{Blocks, Config, Cooperative};
pub use self::declaration::{
    Accepts, AnyLaunch, Declaration, Requirements, TakesGrid, TakesItem, TakesLauncher,
    TakesPredecessor, TakesRequest,
};
pub(crate) use self::ends::Ends;
pub use self::kernel::Kernel;
pub(crate) use self::member::{Member, OwnedGraph};
pub use self::plan::Plan;
pub use self::repeating::{Footprint, Items, Resident};
pub(crate) use self::retained::{Lane, Relaunch, Retained};
pub use self::variants::Variants;
