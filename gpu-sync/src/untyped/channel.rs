//! The host's endpoints of channels.

use super::{Element, Kind, Primitive};
use crate::error::{Error, Result};
use crate::primitives::channel::{Receiver, Sender, untyped_channel};
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait;
use crate::runtime::stream::Stream;

/// A [`HostSender`](crate::HostSender) whose messages are bytes. Clones are handles to the same one.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::untyped::{Element, HostSender, Kernel};
/// use gpu_sync::{Blocks, Deadline, bytemuck};
///
/// let (sender, receiver) = HostSender::channel(&stream, Element::of::<u32>(), 4)?;
/// assert_eq!(sender.send(bytemuck::cast_slice(&[3u32, 4]), Deadline::default())?, 2);
/// drop(sender); // That closes the channel.
///
/// let consume = Kernel::find(kernels.scale.module(), "consume")?;
/// let plan = consume.plan(&stream, Blocks::new(1).threads(1))?;
/// let mut total = stream.zeroed::<u32>(1)?;
/// // SAFETY: the kernel touches only its arguments.
/// unsafe { plan.call(&[(&receiver).into(), (&mut total).into()]) }?.launch()?;
/// assert_eq!(stream.download(&total)?, [7]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct HostSender {
    sender: Sender<u8>,
    element: Element,
}

/// A [`HostReceiver`](crate::HostReceiver) whose messages are bytes. Clones are handles to the same
/// one.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::untyped::{Element, HostReceiver, Kernel};
/// use gpu_sync::{Blocks, Deadline, Error};
///
/// let (sender, receiver) = HostReceiver::channel(&stream, Element::of::<u32>(), 4)?;
/// let produce = Kernel::find(kernels.scale.module(), "produce")?;
/// let plan = produce.plan(&stream, Blocks::new(1).threads(1))?;
/// let values = stream.upload(&[7u32])?;
/// // SAFETY: the kernel touches only its arguments.
/// unsafe { plan.call(&[(&values).into(), (&sender).into()]) }?.launch()?;
///
/// let mut message = [0; 4];
/// assert_eq!(receiver.receive(&mut message, Deadline::default())?, 1);
/// assert_eq!(u32::from_ne_bytes(message), 7);
/// assert_eq!(receiver.receive(&mut message, Deadline::default()), Err(Error::Closed));
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct HostReceiver {
    receiver: Receiver<u8>,
    element: Element,
}

impl HostSender {
    /// Makes a channel from the host, and returns it with the kernels' receiver.
    ///
    /// # Errors
    ///
    /// As for [`Stream::channel_from_host`].
    pub fn channel(stream: &Stream, element: Element, capacity: u32) -> Result<(Self, Primitive)> {
        let (sender, receiver) = untyped_channel(stream, element.size(), capacity, true)?;
        Ok((Self { sender, element }, Primitive::new(Kind::Receiver, element, receiver)))
    }

    /// The type of its messages.
    pub fn element(&self) -> Element {
        self.element
    }

    /// Waits for a free slot, sends as many of the messages as fit, and returns their number.
    ///
    /// # Errors
    ///
    /// As for [`HostSender::send`](crate::HostSender::send), or [`Error::Invalid`] unless the bytes
    /// are one or more whole messages.
    #[track_caller]
    pub fn send(&self, messages: &[u8], deadline: impl Into<Deadline>) -> Result<usize> {
        let len = count(self.element, messages)?;
        let ring = &*self.sender.endpoint.ring;
        host_wait::wait(ring.memory.gpu, deadline.into(), || ring.send_bytes(messages, len))
    }

    /// As [`send`](Self::send), but gives 0 at once if the channel is full.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send), except for [`Error::Expired`].
    pub fn try_send(&self, messages: &[u8]) -> Result<usize> {
        let len = count(self.element, messages)?;
        let ring = &*self.sender.endpoint.ring;
        let sent = host_wait::try_once(ring.memory.gpu, || ring.send_bytes(messages, len))?;
        Ok(sent.unwrap_or(0))
    }
}

impl HostReceiver {
    /// Makes a channel to the host, and returns it after the kernels' sender.
    ///
    /// # Errors
    ///
    /// As for [`Stream::channel_to_host`].
    pub fn channel(stream: &Stream, element: Element, capacity: u32) -> Result<(Primitive, Self)> {
        let (sender, receiver) = untyped_channel(stream, element.size(), capacity, true)?;
        Ok((Primitive::new(Kind::Sender, element, sender), Self { receiver, element }))
    }

    /// The type of its messages.
    pub fn element(&self) -> Element {
        self.element
    }

    /// Waits for a message, fills the start of `messages` with those that have come, and returns
    /// their number.
    ///
    /// # Errors
    ///
    /// As for [`HostReceiver::receive`](crate::HostReceiver::receive), or [`Error::Invalid`] unless
    /// the bytes are one or more whole messages.
    #[track_caller]
    pub fn receive(&self, messages: &mut [u8], deadline: impl Into<Deadline>) -> Result<usize> {
        let len = count(self.element, messages)?;
        let ring = &*self.receiver.endpoint.ring;
        host_wait::wait(ring.memory.gpu, deadline.into(), || ring.receive_bytes(messages, len))
    }

    /// As [`receive`](Self::receive), but gives 0 at once if the channel is empty.
    ///
    /// # Errors
    ///
    /// As for [`receive`](Self::receive), except for [`Error::Expired`].
    pub fn try_receive(&self, messages: &mut [u8]) -> Result<usize> {
        let len = count(self.element, messages)?;
        let ring = &*self.receiver.endpoint.ring;
        let received = host_wait::try_once(ring.memory.gpu, || ring.receive_bytes(messages, len))?;
        Ok(received.unwrap_or(0))
    }
}

fn count(element: Element, messages: &[u8]) -> Result<usize> {
    let bytes = messages.len();
    if bytes > 0 && bytes.is_multiple_of(element.size()) {
        return Ok(bytes / element.size());
    }
    let reason = format!("its {bytes} bytes are not one or more messages of {}", element.size());
    Err(Error::Invalid { what: "batch of messages", reason })
}
