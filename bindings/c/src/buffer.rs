//! Device memory whose uses the library orders.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use gpu_sync::untyped::Buffer;

use crate::argument::gpu_sync_element;
use crate::boundary::{self, Result, create, give, guard, invalid};
use crate::device::gpu_sync_device;
use crate::owner::gpu_sync_owner;
use crate::report::gpu_sync_status;
use crate::resource::gpu_sync_resource;
use crate::stream::gpu_sync_stream;

/// Those bytes of a buffer that has `size` bytes.
fn range(offset: usize, bytes: usize, size: usize) -> Result<Range<usize>> {
    match offset.saturating_add(bytes) {
        end if end <= size => Ok(offset..end),
        end => {
            Err(invalid(format_args!("bytes {offset}..{end} are not within a buffer of {size}")))
        }
    }
}

/// Allocates `length` elements, and zeroes them in stream order. Unlike `cudaFree`, destroying them
/// never waits for a kernel.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_buffer_create(
    stream: Option<&gpu_sync_stream>,
    element: gpu_sync_element,
    length: usize,
    result: Option<&mut MaybeUninit<Box<gpu_sync_resource>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(stream);
        Ok(gpu_sync_resource::Buffer(Buffer::zeroed(&stream.stream, element.convert()?, length)?))
    })
}

/// Makes a buffer of your own device memory, with no copy. `owner` is released as a borrowed
/// stream's is, at a time when `cudaFree` can stall no kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_buffer_adopt(
    device: Option<&gpu_sync_device>,
    data: *mut c_void,
    element: gpu_sync_element,
    length: usize,
    owner: gpu_sync_owner,
    result: Option<&mut MaybeUninit<Box<gpu_sync_resource>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(device);
        let address = data.expose_provenance() as u64;
        // SAFETY: the caller keeps the memory usable until `owner` is released.
        let buffer =
            unsafe { Buffer::adopt(device.gpu, address, element.convert()?, length, owner) }?;
        Ok(gpu_sync_resource::Buffer(buffer))
    })
}

/// Gives its device pointer. The library neither orders the uses of that, nor keeps the buffer for
/// them.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_buffer_data(
    buffer: Option<&gpu_sync_resource>,
    result: Option<&mut MaybeUninit<*mut c_void>>,
) -> gpu_sync_status {
    give(result, || {
        require!(buffer);
        Ok(ptr::with_exposed_provenance_mut(buffer.buffer()?.as_bytes().as_raw() as usize))
    })
}

/// Queues a copy from the host to byte `offset` of the buffer. `source` can be reused at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_buffer_write(
    stream: Option<&gpu_sync_stream>,
    buffer: Option<&gpu_sync_resource>,
    offset: usize,
    source: *const c_void,
    bytes: usize,
) -> gpu_sync_status {
    guard(|| {
        require!(stream, buffer);
        // SAFETY: by the contract, the source has that many bytes, and no other call has the
        // buffer.
        let (source, target) = unsafe {
            (
                boundary::array("source", source.cast(), bytes)?,
                buffer.buffer()?.as_bytes_mut_unchecked(),
            )
        };
        let range = range(offset, bytes, target.len())?;
        Ok(stream.stream.write(source, target.slice(range)?).map(drop)?)
    })
}

/// Copies from byte `offset` of the buffer to the host, and waits for that. It fails if the work
/// that wrote the buffer did.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_buffer_read(
    stream: Option<&gpu_sync_stream>,
    buffer: Option<&gpu_sync_resource>,
    offset: usize,
    target: *mut c_void,
    bytes: usize,
) -> gpu_sync_status {
    guard(|| {
        require!(stream, buffer);
        let source = buffer.buffer()?.as_bytes();
        let source = source.slice(range(offset, bytes, source.len())?)?;
        // SAFETY: by the contract, the target has that many bytes.
        Ok(stream.stream.read(source, unsafe { boundary::bytes_mut("target", target, bytes) }?)?)
    })
}
