//! Allocation, copies and fills.

use std::ptr::{self, NonNull};

use gpu_sync_sys::driver::{
    CU_MEMHOSTALLOC_DEVICEMAP, CUmemAllocationType, CUmemLocation, CUmemLocationType,
    CUmemPool_attribute, CUmemPoolProps_v1, CUmemoryPool, CUmemorytype, CUpointer_attribute,
    CUresult,
};

use super::{Context, Current, RawStream, none_if_invalid, none_on, output};
use crate::error::{Error, MemoryKind, Result};

/// An address that the device can use. Pinned memory has the same one on the host.
pub(crate) type Address = u64;

#[derive(Debug)]
pub(crate) struct RawPool(pub(super) CUmemoryPool);

// SAFETY: the driver locks a pool for each call on it, from whichever thread.
unsafe impl Send for RawPool {}
// SAFETY: that lock also serialises calls that threads make through a shared reference.
unsafe impl Sync for RawPool {}

/// What the driver can fill memory with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pattern {
    Byte(u8),
    Half(u16),
    Word(u32),
}

const OUT_OF_MEMORY: CUresult = CUresult::CUDA_ERROR_OUT_OF_MEMORY;

pub(super) fn location_of(context: &Context) -> CUmemLocation {
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: context.device }
}

impl Current<'_> {
    /// Makes a pool of our own, so that these settings touch nobody else's.
    pub(crate) fn create_pool(&self) -> Result<RawPool> {
        let properties = CUmemPoolProps_v1 {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: location_of(self.context),
            ..Default::default()
        };
        // SAFETY: `pool` is writable.
        let pool =
            RawPool(output(|pool| unsafe { call!(self, cuMemPoolCreate(pool, &properties)) })?);
        match self.configure(&pool) {
            Ok(()) => Ok(pool),
            Err(error) => self.destroy_pool(pool).and(Err(error)),
        }
    }

    fn configure(&self, pool: &RawPool) -> Result<()> {
        // To reuse memory, the driver may otherwise make one stream wait for another's waiter.
        let key = CUmemPool_attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
        // SAFETY: this attribute is an `int`.
        unsafe {
            call!(self, cuMemPoolSetAttribute(pool.0, key, ptr::from_mut(&mut 0i32).cast()))
        }?;
        // By default a pool frees memory at any synchronisation, which could stall a waiter.
        let key = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        let mut never = u64::MAX;
        // SAFETY: this attribute is a `cuuint64_t`.
        unsafe { call!(self, cuMemPoolSetAttribute(pool.0, key, (&raw mut never).cast())) }
    }

    pub(crate) fn destroy_pool(&self, pool: RawPool) -> Result<()> {
        // SAFETY: the handle is valid, and this was the only copy.
        unsafe { call!(self, cuMemPoolDestroy(pool.0)) }
    }

    /// The bytes that the pool holds, in use or not.
    pub(crate) fn pool_size(&self, pool: &RawPool) -> Result<u64> {
        let key = CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
        let mut bytes = 0u64;
        // SAFETY: this attribute is a `cuuint64_t`.
        unsafe { call!(self, cuMemPoolGetAttribute(pool.0, key, (&raw mut bytes).cast())) }?;
        Ok(bytes)
    }

    /// The ordinal of the device whose own memory that is, or `None` for pinned memory.
    pub(crate) fn device_at(&self, address: Address) -> Result<Option<u32>> {
        let read = |key| {
            let mut value = 0u32;
            // SAFETY: both attributes below have 32 bits.
            let status = unsafe {
                call!(self, cuPointerGetAttribute((&raw mut value).cast(), key, address))
            };
            none_if_invalid(status.map(|()| value))
        };
        match read(CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE)?.map(CUmemorytype) {
            Some(CUmemorytype::CU_MEMORYTYPE_DEVICE) => {
                read(CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            }
            Some(_) => Ok(None),
            None => {
                let reason = format!("{address:#x} is neither device memory nor pinned");
                Err(Error::Invalid { what: "address", reason })
            }
        }
    }

    /// Gives the pool's unused memory back. A synchronising call.
    pub(crate) fn trim(&self, pool: &RawPool) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { call!(self, cuMemPoolTrimTo(pool.0, 0)) }
    }

    /// The memory exists once `stream` reaches this point.
    pub(crate) fn allocate(
        &self,
        pool: &RawPool,
        bytes: usize,
        stream: &RawStream,
    ) -> Result<Address> {
        // SAFETY: the handles are valid, and `address` is writable.
        let address = output(|address| unsafe {
            call!(self, cuMemAllocFromPoolAsync(address, bytes, pool.0, stream.0))
        });
        none_on(OUT_OF_MEMORY, address)?
            .ok_or(Error::OutOfMemory { memory: MemoryKind::Device, bytes: bytes as u64 })
    }

    /// # Safety
    ///
    /// `address` came from [`allocate`](Self::allocate). That call and every use have ended, or
    /// are ahead in `stream`.
    pub(crate) unsafe fn free(&self, address: Address, stream: &RawStream) -> Result<()> {
        // SAFETY: the caller guarantees that the address is allocated, and that each use precedes
        // this.
        unsafe { call!(self, cuMemFreeAsync(address, stream.0)) }
    }

    /// The memory is aligned to at least 256 bytes, and not initialised.
    pub(crate) fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>> {
        // SAFETY: `memory` is writable.
        let memory = output(|memory| unsafe {
            call!(self, cuMemHostAlloc(memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP))
        });
        none_on(OUT_OF_MEMORY, memory)?
            .and_then(|memory| NonNull::new(memory.cast()))
            .ok_or(Error::OutOfMemory { memory: MemoryKind::Pinned, bytes: bytes as u64 })
    }

    /// A synchronising call.
    ///
    /// # Safety
    ///
    /// `memory` came from [`allocate_pinned`](Self::allocate_pinned), and nothing uses it.
    pub(crate) unsafe fn free_pinned(&self, memory: NonNull<u8>) -> Result<()> {
        // SAFETY: the caller guarantees that this is a pinned allocation which nothing uses.
        unsafe { call!(self, cuMemFreeHost(memory.as_ptr().cast())) }
    }

    /// Blocks until the stream is idle if both ranges are in host memory.
    ///
    /// # Safety
    ///
    /// Both ranges are device or pinned memory, and stay allocated until the copy has ended. No
    /// Rust reference covers the target meanwhile.
    pub(crate) unsafe fn copy(
        &self,
        source: Address,
        target: Address,
        bytes: usize,
        stream: &RawStream,
    ) -> Result<()> {
        // SAFETY: the caller keeps both ranges allocated, and the target unborrowed, for the copy.
        unsafe { call!(self, cuMemcpyAsync(target, source, bytes, stream.0)) }
    }

    /// # Safety
    ///
    /// The range is device or pinned memory, is aligned for the pattern, and stays allocated until
    /// the fill has ended. No Rust reference covers it meanwhile.
    pub(crate) unsafe fn fill(
        &self,
        target: Address,
        bytes: usize,
        pattern: Pattern,
        stream: &RawStream,
    ) -> Result<()> {
        let stream = stream.0;
        // SAFETY: the caller keeps the aligned range allocated and unborrowed, and no count exceeds
        // it.
        unsafe {
            match pattern {
                Pattern::Byte(value) => call!(self, cuMemsetD8Async(target, value, bytes, stream)),
                Pattern::Half(value) => {
                    call!(self, cuMemsetD16Async(target, value, bytes / 2, stream))
                }
                Pattern::Word(value) => {
                    call!(self, cuMemsetD32Async(target, value, bytes / 4, stream))
                }
            }
        }
    }
}
