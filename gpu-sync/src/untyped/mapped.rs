//! Words that the host and running kernels share.

use std::fmt;

use super::argument::Erased;
use super::word::{narrow, with_word_type};
use super::{Argument, Element};
use crate::base::sync::Arc;
use crate::error::{Error, Result};
use crate::runtime::device::Gpu;
use crate::runtime::memory::{self, Region};

trait AnyMapped: Erased {
    fn load(&self, index: usize) -> Result<i128>;
    fn store(&self, index: usize, value: i128) -> Result<()>;
    fn region(&self) -> Region<'_>;
}

impl<T: memory::Word> AnyMapped for memory::Mapped<T> {
    fn load(&self, index: usize) -> Result<i128> {
        self.load(index).map(T::widen)
    }

    fn store(&self, index: usize, value: i128) -> Result<()> {
        self.store(index, narrow(value)?)
    }

    fn region(&self) -> Region<'_> {
        self.region()
    }
}

/// [`Mapped`](crate::Mapped) words whose type is known only at run time. A reference converts to an
/// [`Argument`], which also suits a foreign kernel's pointer. Clones are handles to the same words.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::untyped::{Element, Kernel, Mapped};
///
/// let words = Mapped::new(gpu, Element::of::<u32>(), 2)?;
/// let echo = Kernel::find(kernels.scale.module(), "echo")?;
/// let plan = echo.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?;
/// // SAFETY: the kernel touches only its argument.
/// let launch = unsafe { plan.call(&[(&words).into()]) }?.launch()?;
/// words.store(0, 7)?;
/// launch.wait()?;
/// assert_eq!(words.load(1)?, 7);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone)]
pub struct Mapped {
    element: Element,
    len: usize,
    words: Arc<dyn AnyMapped>,
}

impl Mapped {
    /// Allocates `len` words of zero.
    ///
    /// # Errors
    ///
    /// As for [`Gpu::mapped`], or [`Error::Invalid`] if `element` is not an integer of 32 or 64 bits.
    pub fn new(gpu: Gpu, element: Element, len: usize) -> Result<Self> {
        let words: Result<Arc<dyn AnyMapped>> =
            with_word_type!(element, T => Ok(Arc::new(gpu.mapped::<T>(len)?)));
        Ok(Self { element, len, words: words? })
    }

    /// The type of each word.
    pub fn element(&self) -> Element {
        self.element
    }

    /// The number of words.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no words.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Loads a word, with acquire ordering.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] beyond the end.
    pub fn load(&self, index: usize) -> Result<i128> {
        self.words.load(index)
    }

    /// Stores a word, with release ordering.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] beyond the end, or [`Error::Invalid`] if the value is out of range.
    pub fn store(&self, index: usize, value: i128) -> Result<()> {
        self.words.store(index, value)
    }
}

impl<'a> From<&'a Mapped> for Argument<'a> {
    fn from(mapped: &'a Mapped) -> Self {
        Self::mapped(mapped.element, &*mapped.words, mapped.words.region())
    }
}

impl fmt::Debug for Mapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mapped").field("element", &self.element).field("len", &self.len).finish()
    }
}
