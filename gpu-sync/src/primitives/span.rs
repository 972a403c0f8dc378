//! Buffers and mapped words as parameters. The device's side is `span.cuh` and `mapped.cuh`.

#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::base::abi::RawSpan;
use crate::base::sync::Arc;
use crate::primitives::endpoint::{Endpoint, EndpointArg};
use crate::primitives::parameter::{Argument, CLayout, Element, Parameter, ParameterType};
use crate::runtime::memory::{Allocation, Input, Mapped, Output, Slice, Word};
use crate::runtime::stream::Access;

/// A parameter that is declared as `&[T]` or `&mut [T]`; or with no length, as `*const T` or `*mut
/// T`.
#[derive(Debug)]
pub struct Span<'a, T, const HAS_LEN: bool, const WRITES: bool>(Slice<'a, T>);

#[allow(missing_docs)]
impl<'a, T: Pod, const HAS_LEN: bool> Span<'a, T, HAS_LEN, false> {
    #[inline]
    pub fn new(input: impl Input<'a, T>) -> Self {
        Self(input.to_read().0)
    }
}

#[allow(missing_docs)]
impl<'a, T: Pod, const HAS_LEN: bool> Span<'a, T, HAS_LEN, true> {
    #[inline]
    pub fn new(output: impl Output<'a, T>) -> Self {
        Self(output.to_write().0)
    }
}

// SAFETY: it sends the address of its slice, with or without the length, and lists that memory.
unsafe impl<'a, T: Pod, const HAS_LEN: bool, const WRITES: bool> Parameter<'a>
    for Span<'a, T, HAS_LEN, WRITES>
{
    fn describe() -> ParameterType {
        let pointer = match (HAS_LEN, WRITES) {
            (true, false) => return ParameterType::new::<RawSpan, T>("&[{}]"),
            (true, true) => return ParameterType::new::<RawSpan, T>("&mut [{}]"),
            (false, false) => ParameterType::opaque::<*const T>(CLayout::POINTER),
            (false, true) => ParameterType::opaque::<*mut T>(CLayout::POINTER),
        };
        ParameterType { pointee: Some(Element::of::<T>()), ..pointer }
    }

    #[inline]
    fn argument(&self) -> Argument<'a, '_> {
        let region = self.0.region();
        let data = region.address();
        let argument = match HAS_LEN {
            true => Argument::sending(RawSpan { data, size: self.0.len() as u64 }),
            false => Argument::sending(data),
        };
        argument.using(region.allocation, if WRITES { Access::Write } else { Access::Read })
    }
}

// SAFETY: it sends the address and the number of its words, and lists their memory.
unsafe impl<'a, T: Word> Parameter<'a> for &'a Mapped<T> {
    fn describe() -> ParameterType {
        ParameterType::new::<RawSpan, T>("Mapped<{}>")
    }

    #[inline]
    fn argument(&self) -> Argument<'a, '_> {
        let region = self.region();
        Argument::sending(RawSpan { data: region.address(), size: self.len() as u64 })
            .sharing(region.allocation, region.allocation)
    }
}

/// Memory whose words kernels share as they please.
impl Endpoint for Arc<Allocation> {
    fn arg(&self) -> EndpointArg {
        EndpointArg::shared_words(self.address())
    }
}
