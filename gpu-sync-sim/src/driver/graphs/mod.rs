//! CUDA graphs, from creation to launch.
//!
//! A [`graph`] gets its nodes from stream capture or from [`node`], and may own a [`user_object`].
//! [`instantiate`] checks it and copies it into an [`executable`] graph, whose launch queues one
//! replay in a stream.

pub(super) mod executable;
pub(super) mod graph;
pub(super) mod instantiate;
pub(super) mod node;
pub(super) mod user_object;
