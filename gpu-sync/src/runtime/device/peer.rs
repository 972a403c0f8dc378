//! Letting another device use this one's buffers.

use super::Gpu;
use crate::base::sync::rank;
use crate::error::{Error, Result};

/// See [`Gpu::grant_peer_access`].
pub(super) fn grant_access(owner: Gpu, peer: Gpu) -> Result<()> {
    let unsupported = |reason| Err(Error::Unsupported { feature: "peer access", reason });
    if peer == owner {
        let reason = format!("{owner} was named as its own peer. Name the other device");
        return Err(Error::Invalid { what: "grant of peer access", reason });
    }
    if peer.0.source.stand_in != owner.0.source.stand_in {
        return unsupported(format!(
            "only one of {owner} and {peer} is simulated. Use two GPUs, or two simulators"
        ));
    }
    let current = owner.enter()?;
    if !current.is_reachable_from(peer.context())? {
        return unsupported(format!(
            "{peer} has no peer-to-peer path to {owner}. Copy through the host, or choose two \
                 devices that `nvidia-smi topo -p2p r` shows as connected"
        ));
    }
    if current.has_pool_access(&owner.0.pool, peer.context())? {
        return Ok(());
    }
    // The two devices are always locked in one order, so that opposite grants cannot deadlock.
    let (first, second) =
        if owner.ordinal() < peer.ordinal() { (owner, peer) } else { (peer, owner) };
    let call = "granting peer access";
    let grant = || current.grant_pool_access(&owner.0.pool, peer.context());
    let with_second = || rank::unchecked(|| second.admission().sync_call(call, grant));
    first.admission().sync_call(call, with_second)
}
