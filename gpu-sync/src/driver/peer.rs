//! Other devices' access to this one's memory.

use gpu_sync_sys::driver::{CUmemAccess_flags, CUmemAccessDesc_v1, CUresult};

use super::memory::location_of;
use super::{Context, Current, RawPool, none_on, output};
use crate::error::{Error, Result};

const READ_WRITE: CUmemAccess_flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

/// In each of these, `peer` belongs to the same driver.
impl Current<'_> {
    pub(crate) fn is_reachable_from(&self, peer: &Context) -> Result<bool> {
        let device = self.context.device;
        // SAFETY: `can` is writable.
        let can =
            output(|can| unsafe { call!(self, cuDeviceCanAccessPeer(can, peer.device, device)) })?;
        Ok(can != 0)
    }

    pub(crate) fn has_pool_access(&self, pool: &RawPool, peer: &Context) -> Result<bool> {
        let mut flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE;
        // SAFETY: the handle is valid, and `flags` is writable.
        unsafe { call!(self, cuMemPoolGetAccess(&mut flags, pool.0, &mut location_of(peer))) }?;
        Ok(flags == READ_WRITE)
    }

    /// A synchronising call, on both devices.
    pub(crate) fn grant_pool_access(&self, pool: &RawPool, peer: &Context) -> Result<()> {
        let access = CUmemAccessDesc_v1 { location: location_of(peer), flags: READ_WRITE };
        // SAFETY: the handle is valid, and there is one description.
        let granted = unsafe { call!(self, cuMemPoolSetAccess(pool.0, &access, 1)) };
        none_on(CUresult::CUDA_ERROR_TOO_MANY_PEERS, granted)?.ok_or_else(|| Error::Unsupported {
            feature: "peer access",
            reason: "one of the devices has as many peers as it can. Copy through the host".into(),
        })
    }
}
