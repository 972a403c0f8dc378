//! Bounded queues of messages. The device's side is `channel.cuh`, and `detail/ring.cuh` explains
//! the protocol.

mod host;
mod ring;

use bytemuck::Pod;

use self::ring::{EndpointState, Ring};
use crate::base::abi::RawChannel;
use crate::base::sync::Arc;
use crate::error::Result;
use crate::primitives::endpoint::endpoint_type;
use crate::primitives::parameter::{Argument, Parameter, ParameterType};
use crate::runtime::stream::Stream;

endpoint_type! {
    /// The endpoint of a channel through which kernels send. A kernel that takes it is a
    /// [waiter](crate#waiters).
    ///
    /// The channel closes once every clone has been dropped, and the work that took one has
    /// succeeded. Messages already sent still arrive. A group ends as a whole, so a member that
    /// sends to another must call `close` itself.
    ///
    /// [`Stream::channel_to_host`] has an example.
    Sender<T> { endpoint: EndpointState }, capacity
}

endpoint_type! {
    /// The endpoint of a channel through which kernels receive. A kernel that takes it is a
    /// [waiter](crate#waiters).
    ///
    /// Once every clone has been dropped, and the work that took one has succeeded, a sender that
    /// has to wait finds the channel closed.
    ///
    /// [`Stream::channel_from_host`] has an example.
    Receiver<T> { endpoint: EndpointState }, capacity
}

endpoint_type! {
    /// The endpoint of a channel through which host threads send. Dropping every clone closes the
    /// channel. Messages already sent still arrive.
    ///
    /// [`Stream::channel_from_host`] has an example.
    HostSender<T> { endpoint: EndpointState }, capacity
}

endpoint_type! {
    /// The endpoint of a channel through which host threads receive. After every clone has been
    /// dropped, a sender that has to wait finds the channel closed.
    ///
    /// [`Stream::channel_to_host`] has an example.
    HostReceiver<T> { endpoint: EndpointState }, capacity
}

macro_rules! capacity {
    ($($name:ident),*) => {$(
        impl<T> $name<T> {
            /// The most messages that the channel holds.
            pub fn capacity(&self) -> u32 {
                self.endpoint.ring.capacity
            }
        }
    )*};
}

capacity!(Sender, Receiver, HostSender, HostReceiver);

macro_rules! parameters {
    ($($name:ident),*) => {$(
        // SAFETY: it sends a `RawChannel`, and lists the ring's memory.
        #[allow(unsafe_code)]
        unsafe impl<'a, T: Pod> Parameter<'a> for &'a $name<T> {
            fn describe() -> ParameterType {
                ParameterType::new::<RawChannel, T>(concat!(stringify!($name), "<{}>"))
            }

            #[inline]
            fn argument(&self) -> Argument<'a, '_> {
                let ring = &*self.endpoint.ring;
                Argument::sending(ring.raw()).sharing(&ring.memory, &self.endpoint)
            }
        }
    )*};
}

parameters!(Sender, Receiver);

/// Each kind of channel holds `capacity` messages, and work on any stream can use it.
impl Stream {
    /// Makes a channel from kernels to kernels, in device memory.
    ///
    /// The kernels must run at the same time, so launch them as a [`Group`](crate::Group), which
    /// has an example.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`](crate::Error::Invalid) for a capacity of 0 or over 2³⁰, or
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn channel<T: Pod>(&self, capacity: u32) -> Result<(Sender<T>, Receiver<T>)> {
        let [sender, receiver] = Ring::open(self, size_of::<T>(), capacity, false)?;
        Ok((Sender::new(sender), Receiver::new(receiver)))
    }

    /// Makes a channel from the host to kernels, in host memory.
    ///
    /// ```cpp
    /// __device__ void consume(Receiver<uint32_t> in, Span<uint32_t> total) {
    ///   if (thread_rank() != 0) return;
    ///   for (uint32_t value; in.thread_receive(value);) atomicAdd(&total[0], value);
    /// }
    /// ```
    ///
    /// ```
    /// # use gpu_sync::{Blocks, Deadline};
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (sender, receiver) = stream.channel_from_host::<u32>(2)?;
    /// let mut total = stream.zeroed::<u32>(1)?;
    /// let consume = kernels.consume.plan(&stream, Blocks::new(1).threads(32))?;
    /// consume.launch(&receiver, &mut total)?;
    /// for value in 1..=4 {
    ///     sender.send(&value, Deadline::default())?;
    /// }
    /// drop(sender); // Closes the channel, which ends the kernel's loop.
    /// assert_eq!(stream.download(&total)?, [10]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`channel`](Self::channel).
    pub fn channel_from_host<T: Pod>(&self, capacity: u32) -> Result<(HostSender<T>, Receiver<T>)> {
        let [sender, receiver] = Ring::open(self, size_of::<T>(), capacity, true)?;
        Ok((HostSender::new(sender), Receiver::new(receiver)))
    }

    /// Makes a channel from kernels to the host, in host memory.
    ///
    /// ```cpp
    /// __device__ void produce(Span<const uint32_t> values, Sender<uint32_t> out) {
    ///   if (!is_first_thread()) return;
    ///   for (uint32_t value : values) {
    ///     if (!out.thread_send(value)) return;
    ///   }
    ///   out.close();
    /// }
    /// ```
    ///
    /// ```
    /// # use gpu_sync::{Blocks, Deadline, Error};
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (sender, receiver) = stream.channel_to_host::<u32>(2)?;
    /// let values = stream.upload(&[7, 8])?;
    /// kernels.produce.plan(&stream, Blocks::new(1).threads(32))?.launch(&values, &sender)?;
    /// assert_eq!(receiver.receive(Deadline::default())?, 7);
    /// assert_eq!(receiver.receive(Deadline::default())?, 8);
    /// assert_eq!(receiver.receive(Deadline::default()), Err(Error::Closed));
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`channel`](Self::channel).
    pub fn channel_to_host<T: Pod>(&self, capacity: u32) -> Result<(Sender<T>, HostReceiver<T>)> {
        let [sender, receiver] = Ring::open(self, size_of::<T>(), capacity, true)?;
        Ok((Sender::new(sender), HostReceiver::new(receiver)))
    }
}

/// The endpoints of a channel whose messages have a size that is known only at run time.
pub(crate) fn untyped_channel(
    stream: &Stream,
    message_size: usize,
    capacity: u32,
    is_in_host_memory: bool,
) -> Result<(Sender<u8>, Receiver<u8>)> {
    let [sender, receiver] = Ring::open(stream, message_size, capacity, is_in_host_memory)?;
    Ok((Sender::new(sender), Receiver::new(receiver)))
}
