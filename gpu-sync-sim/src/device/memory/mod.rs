//! Memory.

mod address_space;
mod allocator;
mod mem_op;
mod peer_access;
mod pool;
mod transfer;

pub(crate) use self::address_space::{Owner, Region};
pub(crate) use self::allocator::Memory;
pub(crate) use self::mem_op::{Batch, ValueOperation, WordValue};
pub(crate) use self::peer_access::Grant;
pub(crate) use self::pool::Pool;
pub(crate) use self::transfer::{Source, Transfer};
