//! Streams.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::panic;
use std::sync::Arc;

use gpu_sync::untyped::ForeignStream;
use gpu_sync::{Priority, Stream};

use crate::boundary::{self, create, give, guard};
use crate::completion::{gpu_sync_completion, offer_completion};
use crate::device::{gpu_sync_device, gpu_sync_partition};
use crate::owner::gpu_sync_owner;
use crate::report::gpu_sync_status;
use crate::time::gpu_sync_deadline;

/// cbindgen:ignore
type RawStream = c_void;

/// A queue of work that runs in order. Its first failure fails all later work, until it is
/// acknowledged.
#[derive(Clone)]
pub struct gpu_sync_stream {
    pub(crate) stream: Stream,
    /// Set if it is borrowed, since its owner may then capture it.
    pub(crate) foreign: Option<Arc<ForeignStream>>,
}

impl From<Stream> for gpu_sync_stream {
    fn from(stream: Stream) -> Self {
        Self { stream, foreign: None }
    }
}

/// Makes a stream. `priority` is the number of levels above normal.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_stream_create(
    device: Option<&gpu_sync_device>,
    priority: u32,
    result: Option<&mut MaybeUninit<Box<gpu_sync_stream>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(device);
        Ok(device.gpu.stream_with_priority(Priority::raised_by(priority))?.into())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_stream_create_in_partition(
    partition: Option<&gpu_sync_partition>,
    priority: u32,
    result: Option<&mut MaybeUninit<Box<gpu_sync_stream>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(partition);
        Ok(partition.0.stream_with_priority(Priority::raised_by(priority))?.into())
    })
}

/// Queues work on a stream of yours, or with a null `raw` on the null stream. It must not be being
/// captured.
///
/// The library uses `raw` until it releases `owner`. That is at a `gpu_sync_stream_synchronize` or
/// a `gpu_sync_device_reclaim`, once the stream's work has ended and all that was made from it has
/// been destroyed. The owner's `release` may destroy `raw`, but must not call this library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_stream_borrow(
    device: Option<&gpu_sync_device>,
    raw: *mut RawStream,
    owner: gpu_sync_owner,
    result: Option<&mut MaybeUninit<Box<gpu_sync_stream>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(device);
        // SAFETY: this function's documentation has the caller keep it valid while `owner` exists.
        let foreign = unsafe { ForeignStream::new(device.gpu, raw.cast(), owner) };
        Ok(gpu_sync_stream { stream: foreign.stream()?.clone(), foreign: Some(Arc::new(foreign)) })
    })
}

/// Gives its `cudaStream_t`, for work of your own. Only a borrowed stream may be captured.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_stream_raw(
    stream: Option<&gpu_sync_stream>,
    result: Option<&mut MaybeUninit<*mut RawStream>>,
) -> gpu_sync_status {
    give(result, || {
        require!(stream);
        Ok(stream.stream.as_raw().cast())
    })
}

/// Gives the number of SMs that its kernels can use.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_stream_sms(
    stream: Option<&gpu_sync_stream>,
    result: Option<&mut MaybeUninit<u32>>,
) -> gpu_sync_status {
    give(result, || {
        require!(stream);
        Ok(stream.stream.sms())
    })
}

/// Waits for all its work, yours too, and returns its failure.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_stream_synchronize(stream: Option<&gpu_sync_stream>) -> gpu_sync_status {
    guard(|| {
        require!(stream);
        Ok(stream.stream.synchronize()?)
    })
}

/// Returns its failure so far. It does not wait, and makes no driver call.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_stream_status(stream: Option<&gpu_sync_stream>) -> gpu_sync_status {
    guard(|| {
        require!(stream);
        Ok(stream.stream.status()?)
    })
}

/// Waits for its work, and makes it usable again after a failure. It does not return that failure.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_stream_acknowledge(stream: Option<&gpu_sync_stream>) -> gpu_sync_status {
    guard(|| {
        require!(stream);
        Ok(stream.stream.acknowledge().map(drop)?)
    })
}

/// Gives a completion for all the work that is queued on it so far, yours too.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_stream_completion(
    stream: Option<&gpu_sync_stream>,
    result: Option<&mut MaybeUninit<Box<gpu_sync_completion>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(stream);
        Ok(gpu_sync_completion(stream.stream.lend(|_| Ok::<_, gpu_sync::Error>(()))?))
    })
}

/// Makes its later work wait for `work`, and fail if that does.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_stream_after(
    stream: Option<&gpu_sync_stream>,
    work: Option<&gpu_sync_completion>,
) -> gpu_sync_status {
    guard(|| {
        require!(stream, work);
        Ok(stream.stream.after(&work.0)?)
    })
}

/// Queues a host step: `step(owner.data)` runs on a thread of the library's, once the work ahead
/// has succeeded. Later work on this stream waits for it, and no other stream does. It may block,
/// and may call CUDA. It must not throw.
///
/// It returns null, or else a message that fails the stream. Past its deadline the stream fails
/// too, and goes on while the step still runs. `completion` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_stream_host_step(
    stream: Option<&gpu_sync_stream>,
    step: Option<unsafe extern "C" fn(data: *mut c_void) -> *const c_char>,
    owner: gpu_sync_owner,
    deadline: gpu_sync_deadline,
    completion: Option<&mut MaybeUninit<Box<gpu_sync_completion>>>,
) -> gpu_sync_status {
    guard(|| {
        require!(stream, step);
        let run = move |()| {
            // SAFETY: the caller gave the two together.
            let message = unsafe { step(owner.data()) };
            if !message.is_null() {
                // SAFETY: a step that fails returns a string.
                let message = unsafe { CStr::from_ptr(message) };
                // That is how a step fails. Unlike `panic!`, this prints nothing.
                panic::resume_unwind(Box::new(message.to_string_lossy().into_owned()));
            }
        };
        // SAFETY: by the contract, its file is null or a string.
        let queued =
            unsafe { deadline.apply(|deadline| Ok(stream.stream.host_step((), deadline, run)?)) }?;
        offer_completion(completion, queued);
        Ok(())
    })
}

/// Its work goes on.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_stream_destroy(stream: Option<Box<gpu_sync_stream>>) {
    boundary::destroy(stream);
}
