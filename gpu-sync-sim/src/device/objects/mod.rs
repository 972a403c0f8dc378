//! The objects behind the driver's handles: streams, events, functions, graphs and the rest.
//!
//! They are plain data. The device's state keeps a table of each kind, in which driver calls create
//! and change them. Queued work takes its own copy of what it needs, such as a [`Launch`].

mod event;
mod executable;
mod function;
mod graph;
mod launch;
mod resource;
mod stream;
mod user_object;

pub(crate) use self::event::{Event, EventState};
pub(crate) use self::executable::{ExecGraph, ExecNode, ExecOperation, Executable};
pub(crate) use self::function::{Function, Module, Overrides, registers_of};
pub(crate) use self::graph::{
    AttributeValue, Condition, ConditionalKind, Graph, KernelNode, Node, Operation,
};
pub(crate) use self::launch::Launch;
pub(crate) use self::resource::SmResource;
pub(crate) use self::stream::{Capture, Stream, StreamPool};
pub(crate) use self::user_object::{CallerReferences, UserObject};
