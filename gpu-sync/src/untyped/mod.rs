//! Kernels whose parameters are known only at run time. This is what bindings to other languages
//! are built on, and it suits any program that loads kernels which it was not compiled with.
//!
//! A [`Kernel`] takes its parameters from the image, and each launch checks its [`Argument`]s
//! against them. Plans, admission, deadlines and reports are those of a declared kernel.
//!
//! ```
//! # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
//! # let module = kernels.scale.module();
//! use gpu_sync::Blocks;
//! use gpu_sync::untyped::{Argument, Kernel};
//!
//! let scale = Kernel::find(module, "scale")?.plan(&stream, Blocks::new(1).threads(32))?;
//! let mut x = stream.upload(&[1.0f32, 2.0])?;
//! // SAFETY: `scale` touches only its span.
//! unsafe { scale.call(&[Argument::value(&3.0f32), (&mut x).into()]) }?.launch()?;
//! assert_eq!(stream.download(&x)?, [3.0, 6.0]);
//!
//! // SAFETY: as above.
//! let error = unsafe { scale.call(&[Argument::value(&3), (&mut x).into()]) }.unwrap_err();
//! assert!(error.to_string().ends_with("`argument 1` is int32_t, but the kernel takes float"));
//! # Ok::<(), gpu_sync::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Find a kernel, and see its parameters | [`Kernel`], [`Parameter`] |
//! | Launch it, alone or in a [`Group`](crate::Group) or a graph | [`Plan::call`] |
//! | Start a job or a service | [`Plan::start_job`], [`Plan::start_service`] |
//! | Pass another library's memory, at no cost | [`Argument::borrowed`] |
//! | Launch on another library's stream, even while it is being captured | [`ForeignStream`] |
//! | Make things whose element type is known only at run time | [`Buffer`], [`Primitive`], [`Word`], [`Mapped`] |
//! | Report another language's source lines, and answer its Ctrl-C | [`FrontEnd`] |
//!
//! Signals have no element type, so the usual [`Notifier`](crate::Notifier),
//! [`Listener`](crate::Listener) and [`LaunchSignals`](crate::LaunchSignals) serve here too.

mod argument;
mod buffer;
mod channel;
mod foreign_stream;
pub(crate) mod handle;
mod inference;
mod kernel;
mod mapped;
mod parameter;
mod plan;
mod primitive;
mod service;
mod word;

pub use self::argument::Argument;
pub use self::buffer::Buffer;
pub use self::channel::{HostReceiver, HostSender};
pub use self::foreign_stream::ForeignStream;
pub use self::kernel::{Behaviour, Kernel};
pub use self::mapped::Mapped;
pub use self::parameter::{Class, Kind, Parameter};
pub use self::plan::Plan;
pub use self::primitive::Primitive;
pub use self::service::Service;
pub use self::word::{Operation, Word};
use crate::error::Result;
pub use crate::error::front_end::FrontEnd;
pub use crate::primitives::parameter::Element;
use crate::runtime::device::Gpu;
use crate::runtime::partition::Partition;

/// As [`Gpu::partition`], for any number of sizes. The last partition has the remaining SMs.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let partitions = gpu_sync::untyped::partition(gpu, &[2])?;
/// assert_eq!(partitions[0].sms() + partitions[1].sms(), gpu.limits().sms());
/// # Ok::<(), gpu_sync::Error>(())
/// ```
///
/// # Errors
///
/// As for [`Gpu::partition`].
pub fn partition(gpu: Gpu, sizes: &[u32]) -> Result<Vec<Partition>> {
    Partition::split_all(gpu, sizes)
}

/// The ordinal of the device whose memory is at `address`, or `None` if it is pinned host memory.
/// `gpu` is any device of that driver.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::untyped::device_at;
///
/// let x = stream.zeroed::<u32>(4)?;
/// stream.synchronize()?;
/// assert_eq!(device_at(gpu, x.as_raw())?, Some(gpu.ordinal()));
/// assert!(device_at(gpu, (&raw const x).addr() as u64).is_err());
/// # Ok::<(), gpu_sync::Error>(())
/// ```
///
/// # Errors
///
/// [`Error::Invalid`](crate::Error::Invalid) for any other address, such as one of pageable memory, or
/// [`Error::ContextLost`](crate::Error::ContextLost).
#[doc(alias = "cuPointerGetAttribute")]
pub fn device_at(gpu: Gpu, address: u64) -> Result<Option<u32>> {
    gpu.enter()?.device_at(address)
}
