//! What the tests share.

#[macro_use]
pub(crate) mod fixture;
pub(crate) mod foreign;
pub(crate) mod graph_builder;
pub(crate) mod green;
pub(crate) mod memory;
