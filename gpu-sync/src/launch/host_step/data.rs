//! The buffers that a host step is given.
//!
//! Its closure works on copies. A step that passes its deadline runs on beside later work, and a
//! reference to the buffer itself would then cover memory that the device writes.

#![allow(unsafe_code)]

use bytemuck::Pod;

use self::sealed::Staged;
use crate::base::sync::Arc;
use crate::error::Result;
use crate::runtime::memory::{self, Allocation, Buffer, Pinned};
use crate::runtime::stream::Access;

/// What a host step can take: `&pinned`, which it sees as `&[T]`; `&mut pinned`, which it sees as
/// `&mut [T]`; or a tuple of up to six of those, which may be empty.
pub trait HostData: sealed::HostData {}

impl<D: sealed::HostData> HostData for D {}

/// What a host step's closure is called with for `D`.
pub type HostView<'a, D> = <<D as sealed::HostData>::Staged as Staged>::View<'a>;

/// A buffer, and the closure's copy of it.
#[derive(Debug)]
pub struct Copied<T, const WRITES: bool> {
    memory: Arc<Allocation>,
    values: Vec<T>,
}

/// A buffer's memory, and how a step uses it. The sealed trait needs a public type for that.
#[derive(Debug)]
pub struct Lent(pub(crate) Arc<Allocation>, pub(crate) Access);

pub(crate) mod sealed {
    use super::{Lent, Result};

    pub trait HostData {
        type Staged: Staged;
        fn stage(self) -> Result<Self::Staged>;
    }

    pub trait Staged: Send + 'static {
        type View<'a>;
        fn list(&self, memory: &mut Vec<Lent>);
        fn view(&mut self) -> Self::View<'_>;
        /// # Safety
        ///
        /// Nothing is writing to the buffers.
        unsafe fn load(&mut self);
        /// # Safety
        ///
        /// Nothing else is using the buffers that it writes.
        unsafe fn store(&self);
    }
}

macro_rules! buffers {
    ($writes:literal, $access:ident $(, $mut:tt)?) => {
        impl<T: Pod + Send> sealed::HostData for &$($mut)? Buffer<T, Pinned> {
            type Staged = Copied<T, $writes>;

            fn stage(self) -> Result<Self::Staged> {
                let memory = Arc::clone(self.slice(..)?.region().allocation);
                Ok(Copied { memory, values: memory::zeroed_vec(self.len())? })
            }
        }

        impl<T: Pod + Send> Staged for Copied<T, $writes> {
            type View<'a> = &'a $($mut)? [T];

            fn list(&self, memory: &mut Vec<Lent>) {
                memory.push(Lent(Arc::clone(&self.memory), Access::$access));
            }

            fn view(&mut self) -> Self::View<'_> {
                &$($mut)? self.values
            }

            unsafe fn load(&mut self) {
                let copy = memory::as_bytes_mut(&mut self.values);
                // SAFETY: the region is the whole of a pinned buffer, which the caller guarantees
                // that nothing is writing.
                unsafe { self.memory.region(0, copy.len()).read_on_host(copy) };
            }

            unsafe fn store(&self) {
                let copy = memory::as_bytes(&self.values);
                if $writes {
                    // SAFETY: the region is the whole of a pinned buffer, which the caller
                    // guarantees that nothing else is using.
                    unsafe { self.memory.region(0, copy.len()).write_on_host(copy) };
                }
            }
        }
    };
}

buffers!(false, Read);
buffers!(true, Write, mut);

macro_rules! tuples {
    ($(($($part:ident $index:tt),*)),*) => {$(
        impl<$($part: sealed::HostData),*> sealed::HostData for ($($part,)*) {
            type Staged = ($($part::Staged,)*);

            fn stage(self) -> Result<Self::Staged> {
                Ok(($(self.$index.stage()?,)*))
            }
        }

        #[allow(unused_variables, unused_unsafe, clippy::unused_unit, reason = "for the empty tuple")]
        impl<$($part: Staged),*> Staged for ($($part,)*) {
            type View<'a> = ($($part::View<'a>,)*);

            fn list(&self, memory: &mut Vec<Lent>) {
                $(self.$index.list(memory);)*
            }

            fn view(&mut self) -> Self::View<'_> {
                ($(self.$index.view(),)*)
            }

            unsafe fn load(&mut self) {
                // SAFETY: the caller guarantees that nothing is writing to any part's buffers.
                unsafe { $(self.$index.load();)* }
            }

            unsafe fn store(&self) {
                // SAFETY: the caller guarantees that nothing else is using any part's buffers.
                unsafe { $(self.$index.store();)* }
            }
        }
    )*};
}

tuples!(
    (),
    (A 0),
    (A 0, B 1),
    (A 0, B 1, C 2),
    (A 0, B 1, C 2, D 3),
    (A 0, B 1, C 2, D 3, E 4),
    (A 0, B 1, C 2, D 3, E 4, F 5)
);
