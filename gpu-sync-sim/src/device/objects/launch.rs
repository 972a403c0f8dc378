//! A kernel launch, with its configuration and a copy of its parameters.

use std::sync::Arc;

use crate::base::Handle;
use crate::execution::{Parameters, Shape};
use crate::hardware::occupancy::Footprint;
use crate::hardware::partition::Partition;
use crate::image::Kernel;

/// A launch that has passed its checks. A stream runs it once, and a graph any number of times.
#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub(crate) function: Handle,
    pub(crate) kernel: Kernel,
    pub(crate) context: Handle,
    pub(crate) partition: Arc<Partition>,
    pub(crate) shape: Shape,
    pub(crate) parameters: Arc<Parameters>,
    pub(crate) footprint: Footprint,
    pub(crate) is_cooperative: bool,
    pub(crate) is_dependent: bool,
    /// A lower number is a higher priority.
    pub(crate) priority: i32,
}
