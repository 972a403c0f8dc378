//! What decides whether a part of a graph runs. The device's side is `condition.cuh`.

use std::marker::PhantomData;

use crate::primitives::parameter::{Argument, ConditionId, Parameter, ParameterType};

/// What a [`Condition`] holds: `bool` for an `if` or a `while`, and `u32` for a `switch`.
pub trait Choice: sealed::Choice {}

impl Choice for bool {}
impl Choice for u32 {}

mod sealed {
    pub trait Choice: Copy + Into<u32> {
        /// How a condition of this type is declared.
        const KIND: &str;
    }

    impl Choice for bool {
        const KIND: &str = "Condition<bool>";
    }

    impl Choice for u32 {
        const KIND: &str = "Condition<u32>";
    }
}

/// A value that a graph's kernels set, and that one of its conditionals reads.
/// [`GraphBuilder::condition`](crate::GraphBuilder::condition) makes one, and
/// [`while_loop`](crate::GraphBuilder::while_loop) has an example.
#[derive(Debug)]
#[doc(alias = "CUgraphConditionalHandle")]
pub struct Condition<T> {
    pub(crate) id: ConditionId,
    value_type: PhantomData<fn() -> T>,
}

impl<T> Condition<T> {
    pub(crate) fn new(id: ConditionId) -> Self {
        Self { id, value_type: PhantomData }
    }
}

// SAFETY: it sends the driver's handle, which names no memory.
#[allow(unsafe_code)]
unsafe impl<'a, T: Choice> Parameter<'a> for &'a Condition<T> {
    fn describe() -> ParameterType {
        ParameterType::new::<u64, ()>(T::KIND)
    }

    #[inline]
    fn argument(&self) -> Argument<'a, '_> {
        let mut argument = Argument::sending(self.id.handle);
        argument.condition = Some(self.id);
        argument
    }
}
