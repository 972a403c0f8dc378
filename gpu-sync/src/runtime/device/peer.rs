//! Letting another device use this one's buffers.

use super::Gpu;
use crate::error::{Error, Result};

impl Gpu {
    /// Lets `peer` read and write every buffer that the library allocates on this device, now or
    /// later, once it has [adopted](Self::adopt) the address. It lasts until the process ends, and
    /// holds in that direction only.
    ///
    /// The library's buffers come from a memory pool, which `cuCtxEnablePeerAccess` does not cover.
    /// Without this call, a peer's kernel that touches one loses its context.
    ///
    /// This is tested only in the simulator, not on two GPUs.
    ///
    /// ```no_run
    /// # fn main() -> gpu_sync::Result<()> {
    /// use gpu_sync::Gpu;
    ///
    /// let owner = Gpu::open(0)?;
    /// let peer = Gpu::open(1)?;
    /// owner.grant_peer_access(peer)?;
    ///
    /// let stream = owner.stream()?;
    /// let buffer = stream.upload(&[1u32, 2, 3])?;
    /// stream.synchronize()?;
    /// // SAFETY: the peer has access, the upload has ended, and the buffer is kept as the owner.
    /// let remote = unsafe { peer.adopt::<u32>(buffer.as_raw(), buffer.len(), buffer) }?;
    /// assert_eq!(peer.stream()?.download(&remote)?, [1, 2, 3]);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::Invalid`] if `peer` is this device.
    /// - [`Error::Unsupported`] if there is no peer-to-peer path between the two, or if one of them
    ///   has as many peers as it can.
    /// - [`Error::WaiterLive`] while a waiter is queued or running on either, since mapping the
    ///   memory may wait for running kernels. Repeating a grant succeeds even then.
    #[doc(alias("cuMemPoolSetAccess", "cuDeviceCanAccessPeer", "P2P"))]
    pub fn grant_peer_access(self, peer: Self) -> Result<()> {
        let unsupported = |reason| Err(Error::Unsupported { feature: "peer access", reason });
        if peer == self {
            let reason = format!("{self} was named as its own peer. Name the other device");
            return Err(Error::Invalid { what: "grant of peer access", reason });
        }
        if peer.0.source.stand_in != self.0.source.stand_in {
            return unsupported(format!(
                "only one of {self} and {peer} is simulated. Use two GPUs, or two simulators"
            ));
        }
        let current = self.enter()?;
        if !current.is_reachable_from(peer.context())? {
            return unsupported(format!(
                "{peer} has no peer-to-peer path to {self}. Copy through the host, or choose two \
                 devices that `nvidia-smi topo -p2p r` shows as connected"
            ));
        }
        if current.has_pool_access(&self.0.pool, peer.context())? {
            return Ok(());
        }
        // In one order, so that grants in both directions cannot deadlock.
        let [first, second] =
            if self.ordinal() < peer.ordinal() { [self, peer] } else { [peer, self] };
        let call = "granting peer access";
        let grant = || current.grant_pool_access(&self.0.pool, peer.context());
        first.exclude_waiters(call, || second.exclude_waiters(call, grant))
    }
}
