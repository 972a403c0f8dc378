//! Devices and contexts: their [`properties`], the primary [`context`], and [`green`] contexts with
//! the SM [`resource`]s that they are made from.
//!
//! These calls read or change the device's state and queue no work. Setting a limit, and creating
//! or destroying a green context, first wait for all work to end.

pub(super) mod context;
pub(super) mod green;
pub(super) mod properties;
pub(super) mod resource;
