//! Memory that another library, process or device has allocated.

#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::error::{Error, Result};
use crate::runtime::device::{Gpu, Owner};
use crate::runtime::memory::{Allocation, Buffer};

impl Gpu {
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
        // SAFETY: the caller's promise is the same.
        Ok(Buffer::new(unsafe { Allocation::adopted(self, address, Some(Box::new(owner))) }, len))
    }
}

fn check_range<T>(address: u64, len: usize) -> Result<()> {
    let bytes = (len as u64).checked_mul(size_of::<T>() as u64);
    let reason = match bytes.filter(|&it| it <= isize::MAX as u64).map(|it| address.checked_add(it))
    {
        None | Some(None) => format!("{len} elements do not fit after {address:#x}"),
        _ if address == 0 && bytes != Some(0) => "its address is null".into(),
        _ if !address.is_multiple_of(align_of::<T>() as u64) => {
            format!("{address:#x} is not aligned to {} bytes", align_of::<T>())
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid { what: "adopted memory", reason })
}
