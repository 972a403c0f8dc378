//! Other devices' access to this one's memory.

use gpu_sync_sys::driver::{CUmemAccess_flags, CUmemAccessDesc_v1, CUresult};

use super::memory::location_of;
use super::{Context, Current, RawPool, is};
use crate::error::{Error, Result};

const READ_WRITE: CUmemAccess_flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

/// In each of these, `peer` belongs to the same driver.
impl Current<'_> {
    pub(crate) fn is_reachable_from(&self, peer: &Context) -> Result<bool> {
        let mut can_access = 0;
        // SAFETY: `can_access` is writable.
        unsafe {
            call!(self, cuDeviceCanAccessPeer(&mut can_access, peer.device, self.context.device))
        }?;
        Ok(can_access != 0)
    }

    pub(crate) fn has_pool_access(&self, pool: &RawPool, peer: &Context) -> Result<bool> {
        let mut flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE;
        // SAFETY: the handle is valid, and `flags` is writable.
        unsafe { call!(self, cuMemPoolGetAccess(&mut flags, pool.0, &mut location_of(peer))) }?;
        Ok(flags == READ_WRITE)
    }

    /// May stall beside a waiting kernel of either device.
    pub(crate) fn grant_pool_access(&self, pool: &RawPool, peer: &Context) -> Result<()> {
        let access = CUmemAccessDesc_v1 { location: location_of(peer), flags: READ_WRITE };
        // SAFETY: the handle is valid, and there is one description.
        match unsafe { call!(self, cuMemPoolSetAccess(pool.0, &access, 1)) } {
            Err(error) if is(&error, CUresult::CUDA_ERROR_TOO_MANY_PEERS) => {
                Err(Error::Unsupported {
                    feature: "peer access",
                    reason: "one of the devices has as many peers as it can. Copy through the host"
                        .into(),
                })
            }
            other => other,
        }
    }
}
