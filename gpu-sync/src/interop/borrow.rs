//! Using the streams and memory of another library, process or device.

#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::base::sync::Arc;
use crate::driver::{CUstream, RawStream};
use crate::error::{Error, Result};
use crate::runtime::device::{Gpu, Owner};
use crate::runtime::memory::{Allocation, Buffer};
use crate::runtime::stream::Stream;

impl Gpu {
    /// Queues work on another library's stream, or on the null stream. `raw` may also be a
    /// `cudaStream_t`.
    ///
    /// The owner may go on using it, and may capture it: see [`Call::record`](crate::Call::record).
    /// To allow for that, each piece of work also costs a query and an event. Borrowing the stream
    /// again gives another handle to the same queue.
    ///
    /// A green context's stream is like a [partition](crate::Partition)'s: its plans are checked
    /// against that context's SMs. Graphs, groups, jobs and services on it make more streams in the
    /// context. The library destroys those before it drops the owner of the context's last borrowed
    /// stream, and never destroys the context. If `owner` is not what keeps the context alive, call
    /// [`reclaim`](Self::reclaim) before you destroy it.
    ///
    /// `owner` is kept until the result has been dropped and its work has ended. It is then
    /// dropped, while no waiter is live, by the next [`synchronize`](Stream::synchronize),
    /// [`reclaim`](Self::reclaim), call that takes an owner, or allocation that runs short of
    /// memory. Its `Drop` may free or unload, but must not call this library.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// // SAFETY: the null stream is always valid, and cannot be captured.
    /// let null_stream = unsafe { gpu.borrow_stream(std::ptr::null_mut(), ()) }?;
    /// let x = null_stream.upload(&[1, 2, 3])?;
    /// assert_eq!(null_stream.download(&x)?, [1, 2, 3]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// The stream, and its green context if it has one, are valid for as long as `owner` exists.
    /// Nobody begins to capture it during a call that queues work on it.
    ///
    /// CUDA lets a green context be current to only one thread. So no other thread has it current
    /// during this call, or while a group is launched or a graph is updated with a plan of this
    /// stream.
    ///
    /// # Errors
    ///
    /// - [`Error::Invalid`] for the per-thread stream, a stream that is being captured, or one that
    ///   is of neither this device's primary context nor one of its green contexts.
    /// - [`Error::Partition`] for a green context's stream, if the process has loaded a kernel that
    ///   launches kernels.
    #[doc(alias("CU_STREAM_LEGACY", "cudaStream_t", "null stream"))]
    pub unsafe fn borrow_stream(self, raw: CUstream, owner: impl Send + 'static) -> Result<Stream> {
        // SAFETY: the caller guarantees the same conditions.
        unsafe { self.borrow_stream_of(raw, Arc::new(Owner::new(self, owner))) }
    }

    /// # Safety
    ///
    /// As for [`borrow_stream`](Self::borrow_stream).
    pub(crate) unsafe fn borrow_stream_of(
        self,
        raw: CUstream,
        owner: Arc<Owner>,
    ) -> Result<Stream> {
        let invalid =
            |reason: &str| Error::Invalid { what: "borrowed stream", reason: reason.into() };
        // SAFETY: the stream keeps the owner until its work has ended, and makes no call after
        // that.
        let raw = unsafe { RawStream::borrow(raw) };
        let current = self.enter()?;
        if raw.is_per_thread() {
            return Err(invalid("the per-thread stream is another one on each thread"));
        }
        if current.is_captured(&raw)? {
            return Err(invalid("it is being captured. Borrow it before that begins"));
        }
        // This comes first, since a new green context may have the handle of a destroyed one.
        self.collect_with_owners()?;
        // SAFETY: the stream keeps its context valid, and calls on that end before `owner` does.
        let stream_pool = match unsafe { current.green_of(&raw) }? {
            None if current.has_stream(&raw)? => Arc::clone(self.whole_device()),
            None => return Err(invalid(&format!("it is not of the primary context of {self}"))),
            Some(green) => {
                let Some(green) = self.splits().borrow(self, green)? else {
                    return Err(invalid(&format!("its green context is not of {self}")));
                };
                let stream_pool = Arc::clone(&green.stream_pool);
                owner.prepend(green);
                stream_pool
            }
        };
        let level = current.level_of(&raw)?;
        Stream::borrowed(self, &stream_pool, raw, level, owner)
    }

    /// Makes a buffer of `len` elements that lie at `address`, with no copy. That may be any
    /// pointer that this device can use: from `cudaMalloc`, from `cuIpcOpenMemHandle`, or a peer's.
    /// For a peer's [`Buffer`], that peer must first [grant access](Self::grant_peer_access).
    ///
    /// `owner` is kept until the buffer has been dropped and all work on it has ended, and is then
    /// dropped as a [stream's](Self::borrow_stream) is.
    ///
    /// The library orders its own uses of the buffer, but knows of nobody else's. Queue those on a
    /// borrowed stream that the library's go to as well, or within [`lend`](crate::Stream::lend).
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// # let address = Box::leak(Box::new(stream.upload(&[1u32, 2, 3])?)).as_raw();
    /// # stream.synchronize()?;
    /// // SAFETY: `address` holds 3 elements that are never freed, so they need no owner.
    /// let adopted = unsafe { gpu.adopt::<u32>(address, 3, ()) }?;
    /// assert_eq!(stream.download(&adopted)?, [1, 2, 3]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// This device can read and write the elements for as long as `owner` exists. They are
    /// initialised before they are read. No Rust reference covers them while the library uses them.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the address is null or misaligned, or the elements would wrap around.
    #[doc(alias("CUdeviceptr", "from_raw", "cuIpcOpenMemHandle"))]
    pub unsafe fn adopt<T: Pod>(
        self,
        address: u64,
        len: usize,
        owner: impl Send + 'static,
    ) -> Result<Buffer<T>> {
        let owner = Owner::new(self, owner);
        check_range::<T>(address, len)?;
        self.collect_with_owners()?;
        // SAFETY: the caller guarantees that the memory is usable while `owner` exists, and the
        // allocation keeps `owner`.
        Ok(Buffer::new(unsafe { Allocation::adopted(self, address, Some(Box::new(owner))) }, len))
    }
}

fn check_range<T>(address: u64, len: usize) -> Result<()> {
    let bytes = (len as u64).checked_mul(size_of::<T>() as u64);
    let end = bytes
        .filter(|&bytes| bytes <= isize::MAX as u64)
        .and_then(|bytes| address.checked_add(bytes));
    let reason = match end {
        None => format!("{len} elements do not fit after {address:#x}"),
        _ if address == 0 && bytes != Some(0) => "its address is null".into(),
        _ if !address.is_multiple_of(align_of::<T>() as u64) => {
            format!("{address:#x} is not aligned to {} bytes", align_of::<T>())
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid { what: "adopted memory", reason })
}
