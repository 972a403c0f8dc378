//! Memory through which running foreign kernels communicate with each other, or with the host.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::error::{Error, Result};
use crate::primitives::parameter::{
    Argument, CLayout, Element, PackedArguments, Parameter, ParameterType, Pointers,
};
use crate::runtime::completion::Completion;
use crate::runtime::memory::{Buffer, Mapped, Region, Slice, Word, as_bytes, resolve};
use crate::runtime::stream::{Access, Stream};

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
        let rest = resolve(elements.., self.len())?;
        let region = self.region.part(elements * size_of::<T>(), rest.len() * size_of::<T>());
        Ok(Self { region, ..self })
    }

    /// The elements from here to the end of the memory.
    fn len(self) -> usize {
        self.region.bytes.checked_div(size_of::<T>()).unwrap_or(usize::MAX)
    }

    /// The first elements, if `stream` can copy into them.
    fn first(self, stream: &Stream, elements: usize) -> Result<Region<'a>> {
        stream.gpu().check_owns("buffer", self.region.allocation.gpu)?;
        if self.region.host_start().is_some() {
            let reason =
                "its target is mapped words, which the host may be reading. Store to them directly";
            return Err(Error::Invalid { what: "copy", reason: reason.into() });
        }
        resolve(..elements, self.len()).map(|_| self.region.part(0, elements * size_of::<T>()))
    }
}

/// Copies into the buffer of a running kernel. An ordinary copy would wait for that kernel to end.
impl Stream {
    /// Queues a copy of `values` to where `target` points, which does not wait for the kernels that
    /// read the buffer: those that take it as `&[T]` or as a [`Volatile`], jobs and services too.
    ///
    /// It follows earlier writes, and all later uses follow it. So launch the kernel first. To tell
    /// the kernel that the values have arrived, raise a signal behind the copy.
    ///
    /// ```
    /// # use gpu_sync::Blocks;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (notifier, ready) = stream.host_signals(1)?;
    /// let input = stream.zeroed::<f32>(2)?;
    /// let mut output = stream.zeroed(2)?;
    /// let copy_when_ready = kernels.copy_when_ready.plan(&stream, Blocks::new(1).threads(32))?;
    /// copy_when_ready.launch(&ready, &input, &mut output)?;
    ///
    /// let copies = gpu.stream()?;
    /// copies.write_volatile(&[1.0, 2.0], &input)?;
    /// copies.notify(&notifier, 0, 1)?;
    /// assert_eq!(stream.download(&output)?, [1.0, 2.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::OutOfRange`] if the values do not fit after `target`.
    /// - [`Error::Invalid`] for [`Mapped`] words, which the host can store to directly.
    /// - [`Error::InUse`] if a job or a service writes the buffer, or a plan has it bound.
    /// - [`Error::WrongDevice`] for another device's memory.
    pub fn write_volatile<'a, T: Pod>(
        &self,
        values: &[T],
        target: impl Into<Volatile<'a, T>>,
    ) -> Result<Completion> {
        let target = target.into().first(self, values.len())?;
        self.write_region(as_bytes(values), target, Access::VolatileWrite)
    }

    /// As [`write_volatile`](Self::write_volatile), from a buffer that is on the device or pinned.
    ///
    /// # Errors
    ///
    /// As for [`write_volatile`](Self::write_volatile), or [`Error::Invalid`] if the two overlap.
    pub fn copy_volatile<'a, T: Pod>(
        &self,
        source: impl Into<Slice<'a, T>>,
        target: impl Into<Volatile<'a, T>>,
    ) -> Result<Completion> {
        let source = source.into();
        let target = target.into().first(self, source.len())?;
        self.copy_region(self.checked_region(source)?, target, Access::VolatileWrite)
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
