//! Bounded queues of messages.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use gpu_sync::untyped::{self, HostReceiver, HostSender};
use strum::FromRepr;

use crate::argument::gpu_sync_element;
use crate::boundary::{self, give, guard};
use crate::report::gpu_sync_status;
use crate::resource::gpu_sync_resource::{self, Primitive};
use crate::stream::gpu_sync_stream;
use crate::time::gpu_sync_deadline;

#[derive(Clone, Copy, FromRepr)]
#[repr(C)]
pub enum gpu_sync_direction {
    BetweenKernels = 0,
    FromHost = 1,
    ToHost = 2,
}

/// Makes a channel, and gives its endpoints. A kernel's is a `Sender<T>` or a `Receiver<T>`.
/// `direction` is a `gpu_sync_direction`.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_channel_create(
    stream: Option<&gpu_sync_stream>,
    direction: u32,
    element: gpu_sync_element,
    capacity: u32,
    sender: Option<&mut MaybeUninit<Box<gpu_sync_resource>>>,
    receiver: Option<&mut MaybeUninit<Box<gpu_sync_resource>>>,
) -> gpu_sync_status {
    guard(|| {
        require!(stream, sender, receiver);
        let stream = &stream.stream;
        let element = element.convert()?;
        let made = match variant!(gpu_sync_direction, direction)? {
            gpu_sync_direction::BetweenKernels => {
                untyped::Primitive::channel(stream, element, capacity)
                    .map(|ends| (Primitive(ends.0), Primitive(ends.1)))
            }
            gpu_sync_direction::FromHost => HostSender::channel(stream, element, capacity)
                .map(|ends| (gpu_sync_resource::HostSender(ends.0), Primitive(ends.1))),
            gpu_sync_direction::ToHost => HostReceiver::channel(stream, element, capacity)
                .map(|ends| (Primitive(ends.0), gpu_sync_resource::HostReceiver(ends.1))),
        }?;
        sender.write(Box::new(made.0));
        receiver.write(Box::new(made.1));
        Ok(())
    })
}

/// Waits for a free slot, sends as many of the messages as fit, and gives their number. With a null
/// `deadline` it does not wait, and may give 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_channel_send(
    sender: Option<&gpu_sync_resource>,
    messages: *const c_void,
    bytes: usize,
    deadline: Option<&gpu_sync_deadline>,
    result: Option<&mut MaybeUninit<usize>>,
) -> gpu_sync_status {
    give(result, || {
        require!(sender);
        let sender = sender.host_sender()?;
        // SAFETY: by the contract, there are that many bytes, and the deadline's file is null or a
        // string.
        unsafe {
            let messages = boundary::array("messages", messages.cast(), bytes)?;
            match deadline {
                None => Ok(sender.try_send(messages)?),
                Some(deadline) => deadline.apply(|deadline| Ok(sender.send(messages, deadline)?)),
            }
        }
    })
}

/// Waits for a message, fills the start of `messages` with those that have come, and gives their
/// number. With a null `deadline` it does not wait, and may give 0. After the last message, it
/// returns GPU_SYNC_STATUS_CLOSED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_channel_receive(
    receiver: Option<&gpu_sync_resource>,
    messages: *mut c_void,
    bytes: usize,
    deadline: Option<&gpu_sync_deadline>,
    result: Option<&mut MaybeUninit<usize>>,
) -> gpu_sync_status {
    give(result, || {
        require!(receiver);
        let receiver = receiver.host_receiver()?;
        // SAFETY: by the contract, there are that many bytes, and the deadline's file is null or a
        // string.
        unsafe {
            let messages = boundary::bytes_mut("messages", messages, bytes)?;
            match deadline {
                None => Ok(receiver.try_receive(messages)?),
                Some(deadline) => {
                    deadline.apply(|deadline| Ok(receiver.receive(messages, deadline)?))
                }
            }
        }
    })
}
