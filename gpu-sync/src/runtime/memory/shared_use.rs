//! Memory that is used again and again with no borrow: by a graph, a pointer table or a tensor map.

use super::Allocation;
use crate::base::sync::Arc;
use crate::driver::fork;
use crate::runtime::stream::Access;

/// While this exists, each use of the memory takes the replay lock, since a borrow does not keep
/// other threads' uses out.
#[derive(Debug)]
pub(crate) struct SharedUse {
    pub(crate) memory: Arc<Allocation>,
    pub(crate) access: Access,
}

impl SharedUse {
    /// The caller has the borrow that allows `access`, or another `SharedUse` of the memory.
    pub(crate) fn new(memory: &Arc<Allocation>, access: Access) -> Self {
        memory.uses.enter_graph();
        Self { memory: Arc::clone(memory), access }
    }
}

impl Drop for SharedUse {
    fn drop(&mut self) {
        if !fork::is_child() {
            self.memory.uses.leave_graph();
        }
    }
}
