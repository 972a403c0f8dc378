//! Raw memory for kernels to use.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

/// The poison byte that fills new memory, so that an uninitialised read gives a wrong answer.
pub(crate) const UNWRITTEN: u8 = 0xa5;
/// The poison byte that fills freed memory.
pub(crate) const FREED: u8 = 0xdd;

/// A heap allocation with the alignment that the driver guarantees. Kernels write to it at any
/// time, so it hands out raw pointers and no references.
#[derive(Debug)]
pub(crate) struct RawBytes {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: `RawBytes` owns its allocation, which any thread may free.
unsafe impl Send for RawBytes {}
// SAFETY: `&RawBytes` yields only a raw pointer, and never reads or writes through it.
unsafe impl Sync for RawBytes {}

impl RawBytes {
    const ALIGNMENT: usize = 256;
    const LARGEST_PAGE: usize = 64 << 10;

    /// Allocates at least one byte, filled with [`UNWRITTEN`]. Returns `None` if the host is out of
    /// memory.
    pub(crate) fn new(length: usize) -> Option<Self> {
        Self::aligned(length, Self::ALIGNMENT)
    }

    /// Like [`Self::new`], but shares no page with other memory, as the driver's pinned memory
    /// shares none with the heap.
    pub(crate) fn in_own_pages(length: usize) -> Option<Self> {
        Self::aligned(length, Self::LARGEST_PAGE)
    }

    /// Like [`Self::new`], with at least that alignment.
    pub(crate) fn aligned(length: usize, alignment: usize) -> Option<Self> {
        let layout = Layout::from_size_align(length.max(1), alignment.max(Self::ALIGNMENT))
            .ok()?
            .pad_to_align();
        // SAFETY: the layout's size is at least 1.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
        // SAFETY: `start` was just allocated with `layout.size()` bytes.
        unsafe { start.write_bytes(UNWRITTEN, layout.size()) };
        Some(Self { start, layout })
    }

    /// # Safety
    ///
    /// `source` is readable for `length` bytes.
    pub(crate) unsafe fn copy_of(source: *const u8, length: usize) -> Option<Self> {
        let bytes = Self::new(length)?;
        // SAFETY: `source` is readable for `length` bytes, and `bytes` is a new allocation of at
        // least that length.
        unsafe { bytes.as_ptr().copy_from_nonoverlapping(source, length) };
        Some(bytes)
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for RawBytes {
    fn drop(&mut self) {
        // SAFETY: `aligned` allocated the pointer with this layout, and only `drop` frees it.
        unsafe { alloc::dealloc(self.as_ptr(), self.layout) };
    }
}
