//! The barriers of blocks and clusters, and mbarriers.

use gpu_sync_ptx::{Semantics, Type};

use super::{Decoded, Decoder, Undecoded};
use crate::program::operation::{
    Barrier, BarrierAction, CollectiveKind, Kind, Mbarrier, MbarrierAction,
};

impl Decoder<'_, '_> {
    pub(super) fn barrier(&mut self) -> Decoded {
        self.modifiers.take("aligned");
        let is_cluster = self.modifiers.scope() == Some(gpu_sync_ptx::Scope::Cluster);
        let is_warp = self.modifiers.take("warp");
        let action = self.modifiers.required(&["sync", "arrive", "red", "wait"])?;
        let releases = self.modifiers.semantics() != Some(Semantics::Relaxed);
        let (action, first) = match action {
            "sync" if is_warp => return self.among_members(0, CollectiveKind::Sync),
            "arrive" if is_cluster => return Ok(Kind::ClusterArrive(releases)),
            "wait" if is_cluster => return Ok(Kind::ClusterWait),
            "sync" => (BarrierAction::Sync, 0),
            "arrive" => (BarrierAction::Arrive, 0),
            "red" => (self.barrier_reduction()?, 1),
            _ => return Err(Undecoded::Form),
        };
        let ids = self.immediate(first).map_or(16, |id| id.clamp(0, 15) as u32 + 1);
        self.output.barriers = self.output.barriers.max(ids);
        let has_count = self.operand_count() == 2 + 2 * first;
        Ok(Kind::Barrier(Box::new(Barrier {
            id: self.source(first, Type::U32)?,
            threads: has_count.then(|| self.source(first + 1, Type::U32)).transpose()?,
            action,
        })))
    }

    fn barrier_reduction(&mut self) -> Decoded<BarrierAction> {
        self.modifiers.next_type()?;
        let operation = self.modifiers.required(&["popc", "and", "or"])?;
        let vote = self.predicate(self.operand_count().saturating_sub(1))?;
        Ok(match operation {
            "popc" => BarrierAction::Count(self.target(0)?, vote),
            "and" => BarrierAction::All(self.target_predicate()?, vote),
            _ => BarrierAction::Any(self.target_predicate()?, vote),
        })
    }

    pub(super) fn mbarrier(&mut self) -> Decoded {
        let space = self.modifiers.space();
        let is_ordered = self.modifiers.semantics() != Some(Semantics::Relaxed);
        // Common code uses the default, the block's scope, even across a cluster.
        self.modifiers.scope();
        self.modifiers.next_type()?;
        let verbs = [
            "init",
            "inval",
            "arrive",
            "arrive_drop",
            "expect_tx",
            "complete_tx",
            "test_wait",
            "try_wait",
        ];
        let (action, address) = match self.modifiers.required(&verbs)? {
            "init" => (MbarrierAction::Init(self.source(1, Type::U32)?), 0),
            "inval" => (MbarrierAction::Invalidate, 0),
            "expect_tx" => {
                (MbarrierAction::Expect { bytes: self.source(1, Type::U32)?, sign: 1 }, 0)
            }
            "complete_tx" => {
                (MbarrierAction::Expect { bytes: self.source(1, Type::U32)?, sign: -1 }, 0)
            }
            verb @ ("arrive" | "arrive_drop") => {
                self.modifiers.take("noComplete");
                let (count, bytes) = match self.modifiers.take("expect_tx") {
                    true => (self.constant(1), self.source(2, Type::U32)?),
                    false => (self.source_or(2, 1)?, self.constant(0)),
                };
                let drops = verb == "arrive_drop";
                (
                    MbarrierAction::Arrive {
                        state: self.target(0)?,
                        count,
                        bytes,
                        drops,
                        releases: is_ordered,
                    },
                    1,
                )
            }
            _ => {
                let test = MbarrierAction::Test {
                    is_parity: self.modifiers.take("parity"),
                    target: self.target_predicate()?,
                    phase: self.source(2, Type::B64)?,
                    acquires: is_ordered,
                    poll: self.new_poll(),
                };
                (test, 1)
            }
        };
        Ok(Kind::Mbarrier(Box::new(Mbarrier { address: self.address(address, space)?, action })))
    }
}
