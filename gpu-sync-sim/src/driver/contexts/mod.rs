//! Contexts.

pub(super) mod context;
pub(super) mod green;
pub(super) mod properties;
pub(super) mod resource;
