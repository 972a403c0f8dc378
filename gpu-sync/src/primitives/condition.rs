//! What decides whether a part of a graph runs. The device's side is `condition.cuh`.

use std::marker::PhantomData;

/// What a [`Condition`] holds: `bool` for an `if` or a `while`, and `u32` for a `switch`.
pub trait Choice: sealed::Choice {}

impl Choice for bool {}
impl Choice for u32 {}

mod sealed {
    pub trait Choice: Copy + Into<u32> {
        /// What the image records of it.
        type Recorded: bytemuck::Pod;
    }

    impl Choice for bool {
        type Recorded = u8;
    }

    impl Choice for u32 {
        type Recorded = u32;
    }
}

/// A value that a graph's kernels set, and one of its conditionals reads. See
/// [`GraphBuilder::condition`](crate::GraphBuilder::condition).
#[derive(Debug)]
#[doc(alias = "CUgraphConditionalHandle")]
pub struct Condition<T> {
    pub(crate) id: ConditionId,
    holds: PhantomData<fn() -> T>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConditionId {
    pub(crate) graph: u64,
    pub(crate) handle: u64,
}

impl<T> Condition<T> {
    pub(crate) fn new(id: ConditionId) -> Self {
        Self { id, holds: PhantomData }
    }
}
