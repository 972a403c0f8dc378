//! Raw memory for kernels to use.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

/// Fills memory that nobody has written yet.
pub(crate) const UNWRITTEN: u8 = 0xa5;
/// Fills memory that has been freed.
pub(crate) const FREED: u8 = 0xdd;

/// An allocation aligned as the driver's are. Kernels write to it, so it lends no references.
#[derive(Debug)]
pub(crate) struct RawBytes {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its allocation, and a shared reference to it yields only a raw pointer.
unsafe impl Send for RawBytes {}
// SAFETY: as above.
unsafe impl Sync for RawBytes {}

impl RawBytes {
    const ALIGNMENT: usize = 256;
    const LARGEST_PAGE: usize = 64 << 10;

    /// At least one byte of [`UNWRITTEN`], or `None` if the host has no room.
    pub(crate) fn new(length: usize) -> Option<Self> {
        Self::aligned(length, Self::ALIGNMENT)
    }

    /// The same, sharing no page with other memory, as the driver's pinned memory shares none with
    /// the heap.
    pub(crate) fn in_own_pages(length: usize) -> Option<Self> {
        Self::aligned(length, Self::LARGEST_PAGE)
    }

    fn aligned(length: usize, alignment: usize) -> Option<Self> {
        let layout = Layout::from_size_align(length.max(1), alignment).ok()?.pad_to_align();
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
        // SAFETY: that is exactly the allocation.
        unsafe { start.write_bytes(UNWRITTEN, layout.size()) };
        Some(Self { start, layout })
    }

    /// # Safety
    ///
    /// `source` is readable for `length` bytes.
    pub(crate) unsafe fn copy_of(source: *const u8, length: usize) -> Option<Self> {
        let bytes = Self::new(length)?;
        // SAFETY: the caller vouches for the source, and the new allocation is long enough.
        unsafe { bytes.as_ptr().copy_from_nonoverlapping(source, length) };
        Some(bytes)
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for RawBytes {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.as_ptr(), self.layout) };
    }
}
