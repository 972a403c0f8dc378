//! Memory.

mod address_space;
mod allocator;
mod mem_op;
mod peer_access;
mod pool;
mod transfer;

pub(crate) use self::address_space::{MemoryKind, Region};
pub(crate) use self::allocator::Allocator;
pub(crate) use self::mem_op::{MemOp, MemOpBatch, MemOpOperands};
pub(crate) use self::peer_access::Grant;
pub(crate) use self::pool::Pool;
pub(crate) use self::transfer::{Transfer, TransferSource};
