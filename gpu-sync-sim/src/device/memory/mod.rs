//! Memory, and the operations on it that run no kernel.
//!
//! [`allocator`] takes memory from the host's heap and registers it in the address space, which all
//! devices share. A [`transfer`] or a [`mem_op`] looks its addresses up there when it runs, and
//! faults if they are freed or lack peer access. A [`pool`] only counts bytes.

mod allocator;
mod mem_op;
mod pool;
mod transfer;

pub(crate) use self::allocator::Allocator;
pub(crate) use self::mem_op::{MemOp, MemOpBatch, MemOpOperands};
pub(crate) use self::pool::Pool;
pub(crate) use self::transfer::{Transfer, TransferSource};
