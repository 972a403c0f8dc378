//! Modules, their kernels, and launches.
//!
//! [`module`] loads an image, and [`function`] answers queries about its kernels. A [`launch`]
//! reads its [`config`], copies the parameters and checks that the grid fits. It then queues the
//! grid, or adds a node if the stream is being captured.

mod config;
mod error_log;
pub(super) mod function;
pub(super) mod launch;
pub(super) mod module;
