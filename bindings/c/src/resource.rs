//! What the library makes for kernels to take.

use std::mem::MaybeUninit;

use gpu_sync::untyped::{Argument, Buffer, HostReceiver, HostSender, Mapped, Primitive, Word};
use gpu_sync::{LaunchSignals, Listener, Notifier, Pinned};

use crate::argument::gpu_sync_element;
use crate::boundary::{self, Result, create, invalid};
use crate::report::gpu_sync_status;
use crate::stream::gpu_sync_stream;

/// A buffer, an endpoint, a shared word or another primitive. A launch passes it as
/// GPU_SYNC_ARGUMENT_KIND_RESOURCE. The library keeps it until that work has ended, and orders a
/// buffer's uses across streams.
pub enum gpu_sync_resource {
    Buffer(Buffer),
    Notifier(Notifier),
    Listener(Listener),
    HostNotifier(Notifier<Pinned>),
    HostListener(Listener<Pinned>),
    LaunchSignals(LaunchSignals),
    HostSender(HostSender),
    HostReceiver(HostReceiver),
    Primitive(Primitive),
    Word(Word),
    Mapped(Mapped),
}

/// Defines a method for each variant, which fails for any other.
macro_rules! accessors {
    ($($method:ident: $variant:ident($type:ty) $what:literal;)*) => {
        impl gpu_sync_resource {$(
            pub(crate) fn $method(&self) -> Result<&$type> {
                match self {
                    Self::$variant(inner) => Ok(inner),
                    _ => Err(invalid(concat!("the resource is not ", $what))),
                }
            }
        )*}
    };
}

accessors! {
    buffer: Buffer(Buffer) "a buffer";
    notifier: Notifier(Notifier) "the notifier of signals that only kernels use";
    host_notifier: HostNotifier(Notifier<Pinned>) "the notifier of signals that the host can use";
    host_listener: HostListener(Listener<Pinned>) "the listener of signals that the host can use";
    host_sender: HostSender(HostSender) "the sender of a channel from the host";
    host_receiver: HostReceiver(HostReceiver) "the receiver of a channel to the host";
    word: Word(Word) "a shared word";
    mapped: Mapped(Mapped) "mapped words";
}

impl gpu_sync_resource {
    /// `None` if only the host can use it.
    #[inline]
    pub(crate) fn argument(&self) -> Option<Argument<'_>> {
        Some(match self {
            // SAFETY: by the contract, no other thread's call has a buffer that the kernel writes.
            Self::Buffer(buffer) => unsafe { buffer.as_argument_mut_unchecked() },
            Self::Notifier(notifier) => notifier.into(),
            Self::Listener(listener) => listener.into(),
            Self::HostNotifier(notifier) => notifier.into(),
            Self::HostListener(listener) => listener.into(),
            Self::LaunchSignals(signals) => signals.into(),
            Self::Primitive(primitive) => primitive.into(),
            Self::Word(word) => word.into(),
            Self::Mapped(words) => words.into(),
            Self::HostSender(_) | Self::HostReceiver(_) => return None,
        })
    }
}

/// Makes an `Exchange<T>` of `cells` cells. With a `depth` of 0, it has the usual two sets of them.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_exchange_create(
    stream: Option<&gpu_sync_stream>,
    element: gpu_sync_element,
    cells: usize,
    depth: u32,
    result: Option<&mut MaybeUninit<Box<gpu_sync_resource>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(stream);
        let depth = if depth == 0 { 2 } else { depth };
        Ok(gpu_sync_resource::Primitive(Primitive::exchange(
            &stream.stream,
            element.convert()?,
            cells,
            depth,
        )?))
    })
}

/// Makes a `WorkQueue<T>`.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_work_queue_create(
    stream: Option<&gpu_sync_stream>,
    element: gpu_sync_element,
    capacity: usize,
    result: Option<&mut MaybeUninit<Box<gpu_sync_resource>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(stream);
        Ok(gpu_sync_resource::Primitive(Primitive::work_queue(
            &stream.stream,
            element.convert()?,
            capacity,
        )?))
    })
}

/// Destroying the host's endpoint of a channel closes that. Once a notifier has gone, and the work
/// that took it has ended, a wait for its signals fails within a second.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_resource_destroy(resource: Option<Box<gpu_sync_resource>>) {
    boundary::destroy(resource);
}
