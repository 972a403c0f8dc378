//! The primitives that only kernels use.

use std::fmt;

use super::argument::Erased;
use super::{Argument, Element, Kind};
use crate::base::sync::Arc;
use crate::error::Result;
use crate::primitives::channel::untyped_channel;
use crate::runtime::stream::Stream;

/// An exchange, a work queue or a kernel's endpoint of a channel. The host does nothing with one but
/// pass it: a reference converts to an [`Argument`]. Clones are handles to the same one.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::Cooperative;
/// use gpu_sync::untyped::{Argument, Element, Kernel, Primitive};
///
/// let rotate = Kernel::find(kernels.scale.module(), "rotate")?;
/// let plan = rotate.plan(&stream, Cooperative::blocks(3).threads(1))?;
/// let cells = Primitive::exchange(&stream, Element::of::<f32>(), 3, 2)?;
/// let mut x = stream.upload(&[1.0f32, 2.0, 3.0])?;
/// // SAFETY: the kernel touches only its arguments.
/// unsafe { plan.call(&[(&cells).into(), Argument::value(&1u32), (&mut x).into()]) }?.launch()?;
/// assert_eq!(stream.download(&x)?, [3.0, 1.0, 2.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone)]
pub struct Primitive {
    kind: Kind,
    element: Element,
    handle: Arc<dyn Erased>,
}

impl Primitive {
    pub(super) fn new(kind: Kind, element: Element, handle: impl Erased + 'static) -> Self {
        Self { kind, element, handle: Arc::new(handle) }
    }

    /// Makes an [`Exchange`](crate::Exchange) of `len` cells. The usual `depth` is 2.
    ///
    /// # Errors
    ///
    /// As for [`Stream::exchange_with_depth`].
    pub fn exchange(stream: &Stream, element: Element, len: usize, depth: u32) -> Result<Self> {
        let cells = stream.exchange_of_size::<u8>(element.size(), len, depth)?;
        Ok(Self::new(Kind::Exchange, element, cells))
    }

    /// Makes a [`WorkQueue`](crate::WorkQueue).
    ///
    /// # Errors
    ///
    /// As for [`Stream::work_queue`].
    pub fn work_queue(stream: &Stream, element: Element, capacity: usize) -> Result<Self> {
        let queue = stream.work_queue_of_size::<u8>(element.size(), capacity)?;
        Ok(Self::new(Kind::WorkQueue, element, queue))
    }

    /// Makes a channel between kernels, and returns its sender and its receiver.
    ///
    /// # Errors
    ///
    /// As for [`Stream::channel`].
    pub fn channel(stream: &Stream, element: Element, capacity: u32) -> Result<(Self, Self)> {
        let (sender, receiver) = untyped_channel(stream, element.size(), capacity, false)?;
        Ok((Self::new(Kind::Sender, element, sender), Self::new(Kind::Receiver, element, receiver)))
    }

    /// The parameter that it suits.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The type of its values.
    pub fn element(&self) -> Element {
        self.element
    }
}

impl<'a> From<&'a Primitive> for Argument<'a> {
    fn from(primitive: &'a Primitive) -> Self {
        Self::primitive(primitive.kind, primitive.element, &*primitive.handle)
    }
}

impl fmt::Debug for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Primitive").field(&self.kind).field(&self.element).finish()
    }
}
