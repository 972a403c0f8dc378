//! Device memory whose element type is known only at run time.

#![allow(unsafe_code)]

use super::{Argument, Element};
use crate::error::{Error, MemoryKind, Result};
use crate::runtime::completion::Completion;
use crate::runtime::device::Gpu;
use crate::runtime::memory::{self, Slice, SliceMut};
use crate::runtime::stream::Stream;

/// A [`Buffer`](crate::Buffer) whose element type is known only at run time. Its uses are ordered,
/// and it is kept alive, in the same way. `&buffer` converts to an [`Argument`] that is read-only,
/// and `&mut buffer` to one that a kernel may write.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::untyped::{Buffer, Element};
///
/// let mut buffer = Buffer::zeroed(&stream, Element::of::<u16>(), 2)?;
/// buffer.write(&stream, &[1, 0, 2, 0])?;
/// let mut values = [0u16; 2];
/// buffer.read(&stream, gpu_sync::bytemuck::cast_slice_mut(&mut values))?;
/// assert_eq!(values, [1, 2]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Debug)]
pub struct Buffer {
    bytes: memory::Buffer<u8>,
    element: Element,
    len: usize,
}

impl Buffer {
    /// Allocates `len` elements, and zeroes them in stream order.
    ///
    /// # Errors
    ///
    /// As for [`Stream::zeroed`].
    pub fn zeroed(stream: &Stream, element: Element, len: usize) -> Result<Self> {
        Ok(Self { bytes: stream.zeroed(bytes_for(element, len)?)?, element, len })
    }

    /// Makes a buffer of `len` elements that lie at `address`, with no copy.
    ///
    /// # Safety
    ///
    /// As for [`Gpu::adopt`].
    ///
    /// # Errors
    ///
    /// As for [`Gpu::adopt`]. Each launch checks the alignment.
    pub unsafe fn adopt(
        gpu: Gpu,
        address: u64,
        element: Element,
        len: usize,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        // SAFETY: the caller guarantees the same conditions, for the same bytes.
        let bytes = unsafe { gpu.adopt(address, bytes_for(element, len)?, owner) }?;
        Ok(Self { bytes, element, len })
    }

    /// The type of its elements.
    pub fn element(&self) -> Element {
        self.element
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its bytes, for the typed API.
    pub fn as_bytes(&self) -> &memory::Buffer<u8> {
        &self.bytes
    }

    /// Queues a copy of `bytes` into it.
    ///
    /// # Errors
    ///
    /// As for [`Stream::write`], where lengths are in bytes.
    pub fn write(&mut self, stream: &Stream, bytes: &[u8]) -> Result<Completion> {
        stream.write(bytes, &mut self.bytes)
    }

    /// Copies it into `bytes`, and waits for that.
    ///
    /// # Errors
    ///
    /// As for [`Stream::read`], where lengths are in bytes.
    pub fn read(&self, stream: &Stream, bytes: &mut [u8]) -> Result<()> {
        stream.read(&self.bytes, bytes)
    }

    /// Its bytes, to be written, for a caller that cannot prove that it has the only reference.
    ///
    /// # Safety
    ///
    /// No call on another thread uses the buffer while the result is in use.
    pub unsafe fn as_bytes_mut_unchecked(&self) -> SliceMut<'_, u8> {
        SliceMut(Slice::from(&self.bytes))
    }

    /// An argument that a kernel may write, for such a caller.
    ///
    /// # Safety
    ///
    /// If the kernel writes it, as for [`as_bytes_mut_unchecked`](Self::as_bytes_mut_unchecked).
    #[inline]
    pub unsafe fn as_argument_mut_unchecked(&self) -> Argument<'_> {
        self.argument(true)
    }

    #[inline]
    fn argument(&self, is_writable: bool) -> Argument<'_> {
        Argument::memory(Slice::from(&self.bytes).region(), self.len, self.element, is_writable)
    }
}

fn bytes_for(element: Element, len: usize) -> Result<usize> {
    let too_many = Error::OutOfMemory { memory: MemoryKind::Device, bytes: u64::MAX };
    element.size().checked_mul(len).ok_or(too_many)
}

impl<'a> From<&'a Buffer> for Argument<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        buffer.argument(false)
    }
}

impl<'a> From<&'a mut Buffer> for Argument<'a> {
    fn from(buffer: &'a mut Buffer) -> Self {
        buffer.argument(true)
    }
}
