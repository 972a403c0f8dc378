//! Graphs.

pub(super) mod executable;
pub(super) mod graph;
pub(super) mod instantiate;
pub(super) mod node;
pub(super) mod user_object;
