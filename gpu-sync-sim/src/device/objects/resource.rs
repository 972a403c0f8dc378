//! The SM resources from which green contexts are made.

use crate::base::Handle;
use crate::hardware::partition::Partition;

/// A `CUdevResource`: the SMs of a context, or one result of splitting them.
#[derive(Clone, Debug)]
pub(crate) struct SmResource {
    pub(crate) partition: Partition,
    /// Identifies the split that produced the resource, if any. Only results of one split can be
    /// combined.
    pub(crate) split: Option<Handle>,
}
