//! Memory through which running foreign kernels communicate with each other, or with the host.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::error::Result;
use crate::primitives::parameter::{
    Argument, CLayout, Element, PackedArguments, Parameter, ParameterType, Pointers,
};
use crate::runtime::memory::{Buffer, Mapped, Region, Slice, Word, resolve};

/// A bare pointer to words that kernels spin on, set or update while they run, such as a
/// `volatile int*`. `&mapped` converts to one, and so does `&buffer` if it is on the device.
///
/// Kernels that take it follow the buffer's earlier writes, and later writes follow them. But they
/// are not ordered with each other, or with reads, so one can wait while another sets a flag.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open_foreign()?;
/// let flags = stream.zeroed::<i32>(2)?;
/// let second = gpu_sync::Volatile::from(&flags).offset(1)?;
/// let release = kernels.release.plan(&stream, gpu_sync::Blocks::new(1).threads(1))?;
/// // SAFETY: `second` points at an element.
/// unsafe { release.launch(second) }?.wait()?;
/// assert_eq!(stream.download(&flags)?, [0, 1]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Volatile<'a, T> {
    region: Region<'a>,
    element_type: PhantomData<fn() -> T>,
}

impl<'a, T: Pod> Volatile<'a, T> {
    /// The pointer that is `elements` further on.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) beyond the end.
    pub fn offset(self, elements: usize) -> Result<Self> {
        let len = self.region.bytes.checked_div(size_of::<T>()).unwrap_or(usize::MAX);
        let rest = resolve(elements.., len)?;
        let region = self.region.part(elements * size_of::<T>(), rest.len() * size_of::<T>());
        Ok(Self { region, ..self })
    }
}

impl<'a, T: Word> From<&'a Mapped<T>> for Volatile<'a, T> {
    fn from(words: &'a Mapped<T>) -> Self {
        Self { region: words.region(), element_type: PhantomData }
    }
}

/// A pinned buffer does not convert, since the host could be reading it with plain loads.
impl<'a, T: Pod> From<&'a Buffer<T>> for Volatile<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self { region: Slice::from(buffer).region(), element_type: PhantomData }
    }
}

// SAFETY: `pack` writes one pointer, as `layout` says, and records the use of its memory.
unsafe impl<'a, T: Pod> Pointers<'a> for Volatile<'a, T> {
    fn layout() -> CLayout {
        let mut layout = CLayout::POINTER;
        layout.is_volatile = true;
        layout
    }

    fn pack(&self, offset: usize, packed: &mut PackedArguments<'a>) {
        VolatilePointer(*self).argument().pack(offset, packed);
    }
}

/// A [`Volatile`] that is a parameter of its own, so that loading can check what it points at.
#[derive(Debug)]
pub struct VolatilePointer<'a, T>(pub Volatile<'a, T>);

// SAFETY: `argument` sends one pointer, as `describe` says, and records the use of its memory.
unsafe impl<'a, T: Pod> Parameter<'a> for VolatilePointer<'a, T> {
    fn describe() -> ParameterType {
        let pointer = ParameterType::opaque::<*mut T>(Volatile::<T>::layout());
        ParameterType { pointee: Some(Element::of::<T>()), ..pointer }
    }

    #[inline]
    fn argument(&self) -> Argument<'a, '_> {
        let region = self.0.region;
        // The kernel brings its own fences, so there is no scope of ours to check.
        Argument::sending(region.address()).sharing(region.allocation, region.allocation)
    }
}
