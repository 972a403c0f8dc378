//! The SM resources from which green contexts are made.

use crate::base::Handle;
use crate::hardware::partition::Partition;

/// Some SMs, as a query or a split has named them.
#[derive(Clone, Debug)]
pub(crate) struct SmResource {
    pub(crate) partition: Partition,
    /// The split that gave it, if one did.
    pub(crate) split: Option<Handle>,
}
