//! Raising the device's limit on pending launches, for kernels that use dynamic parallelism.

use super::Gpu;
use crate::base::sync::Ordering;
use crate::error::{Error, Result};

/// A pending launch takes about 9 KiB of device memory, and driver 580 grants at most 599,186.
const MOST_PENDING: u64 = 1 << 19;

/// One plan's share of the device's limit on pending launches.
#[derive(Debug)]
pub(crate) struct LaunchReservation {
    gpu: Gpu,
    launches: u64,
}

impl LaunchReservation {
    /// Raises the limit, if need be, so that every live plan can have all its launches at once.
    pub(crate) fn new(gpu: Gpu, launches: u32) -> Result<Self> {
        let current = gpu.enter()?;
        let launches = u64::from(launches);
        // Plans that have been dropped give their shares back.
        gpu.collect_all()?;
        let needed = gpu.0.pending_launches.fetch_add(launches, Ordering::Relaxed) + launches;
        let reservation = Self { gpu, launches };
        let too_many = |most| Error::Unsupported {
            feature: "so many pending launches",
            reason: format!("the live plans declare {needed} in all, but {gpu} allows {most}"),
        };
        if needed > MOST_PENDING {
            return Err(too_many(MOST_PENDING));
        }
        if needed > current.pending_launch_limit()? {
            let granted = gpu.admission().sync_call("setting a limit", || {
                // Another thread may have raised it further meanwhile.
                current.set_pending_launch_limit(needed.max(current.pending_launch_limit()?))
            })?;
            if granted < needed {
                return Err(too_many(granted));
            }
        }
        Ok(reservation)
    }
}

impl Drop for LaunchReservation {
    fn drop(&mut self) {
        self.gpu.0.pending_launches.fetch_sub(self.launches, Ordering::Relaxed);
    }
}
