//! Why a cooperative grid does not fit.

use std::fmt;

use super::Bytes;

/// What bounds the blocks that can be resident together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Resource {
    /// An SM's threads.
    Threads,
    /// An SM's registers.
    Registers,
    /// An SM's shared memory, or the part of it that the plan's carve-out leaves.
    SharedMemory,
    /// The blocks that an SM can hold, however small.
    BlockSlots,
    /// The device's SMs, for a plan with one block on each.
    Sms,
    /// A cluster's blocks must lie in one group of SMs, which leaves some SMs unused.
    Clusters,
    /// The blocks that a `Grid` can count.
    GridCounter,
    /// The driver allows fewer blocks than the published limits do.
    Driver,
    /// An SM's named barriers, from compute capability 9.0. A block takes every barrier up to the
    /// highest that its kernel names.
    NamedBarriers,
}

/// A cooperative grid that is larger than the device can hold.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::{Cooperative, Error};
///
/// let refusal = kernels.normalize.plan(&stream, Cooperative::blocks(10_000).threads(256));
/// let Err(Error::DoesNotFit(shortfall)) = refusal else { panic!("no GPU holds that many") };
/// let config = Cooperative::blocks(shortfall.capacity()).threads(256);
/// assert!(kernels.normalize.plan(&stream, config).is_ok());
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub(crate) kernel: &'static str,
    pub(crate) needed: u64,
    pub(crate) capacity: u32,
    pub(crate) resource: Resource,
    pub(crate) sms: u32,
    pub(crate) blocks_per_sm: u32,
    /// How much of the limiting resource one block, thread or cluster uses.
    pub(crate) usage: u32,
    /// The highest `usage` with which the grid would fit.
    pub(crate) most_that_fits: Option<u32>,
}

impl Shortfall {
    /// The kernel's name.
    pub fn kernel(&self) -> &'static str {
        self.kernel
    }

    /// The blocks asked for.
    pub fn needed(&self) -> u64 {
        self.needed
    }

    /// The most blocks that fit.
    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    /// What runs out first.
    pub fn resource(&self) -> Resource {
        self.resource
    }

    fn write_cause(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sms, blocks_per_sm: each, usage, .. } = *self;
        let blocks = if each == 1 { "block" } else { "blocks" };
        let all_sms = format_args!("{sms} SMs × {each}");
        match self.resource {
            Resource::Threads => write!(f, "{all_sms}; an SM runs {each} {usage}-thread {blocks}"),
            Resource::Registers => {
                write!(f, "{all_sms}; registers allow {each} {blocks} an SM at {usage} a thread")
            }
            Resource::SharedMemory => {
                let size = Bytes(usage.into());
                write!(f, "{all_sms}; shared memory allows {each} {blocks} of {size} an SM")
            }
            // The driver does not report a kernel's barriers, so `usage` is an upper bound.
            Resource::NamedBarriers => {
                write!(
                    f,
                    "{all_sms}; named barriers allow {each} {blocks} an SM at up to {usage} a block"
                )
            }
            Resource::BlockSlots => write!(f, "{all_sms}; an SM holds no more blocks of any size"),
            Resource::Sms => write!(f, "one block on each of {sms} SMs"),
            Resource::Clusters => write!(f, "clusters of {usage} cannot fill all of {all_sms}"),
            Resource::GridCounter => f.write_str("a `Grid` counts no more"),
            Resource::Driver => write!(f, "{all_sms}, by the driver's occupancy query"),
        }
    }
}

impl std::error::Error for Shortfall {}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, needed, capacity, .. } = *self;
        write!(f, "`{kernel}` needs {needed} resident blocks, but {capacity} fit (")?;
        self.write_cause(f)?;
        match capacity {
            0 => f.write_str("). Use smaller blocks")?,
            _ => write!(f, "). Launch at most {capacity} blocks")?,
        }
        match (self.resource, self.most_that_fits) {
            (Resource::Threads, Some(most)) => write!(f, ", or use at most {most} threads a block"),
            (Resource::Registers, Some(most)) => {
                write!(f, ", or use at most {most} registers a thread")
            }
            (Resource::SharedMemory, Some(most)) => {
                write!(f, ", or use at most {} a block", Bytes(most.into()))
            }
            (Resource::NamedBarriers, Some(1)) => f.write_str(", or use only barrier 0"),
            (Resource::NamedBarriers, Some(most)) => {
                write!(f, ", or use at most {most} named barriers a block, numbered from 0")
            }
            (Resource::Clusters, _) => f.write_str(", or use smaller clusters"),
            _ => Ok(()),
        }
    }
}
