//! Memory calls.
//!
//! An [`allocation`] takes effect at once, and freeing it waits for all of the device's work. Frees
//! to a [`pool`], and the copies and fills of [`transfer`], are queued in a stream. [`peer`] grants
//! other devices access.

pub(super) mod allocation;
pub(super) mod peer;
pub(super) mod pool;
pub(super) mod tensor_map;
pub(super) mod transfer;
