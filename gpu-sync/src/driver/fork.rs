//! Keeps a forked child safe, if a device was open at the fork. The driver's state is of no use in
//! the child, our threads are not there, and the locks that they held are never released.
//!
//! So calls fail in the child, and what it drops is leaked.

use std::ops::Range;

use crate::base::sync::{AtomicBool, Mutex, Ordering, rank};
use crate::error::{Error, Result};

/// It is set while the child has one thread, so it needs no ordering.
static IS_CHILD: AtomicBool = AtomicBool::new(false);
/// The addresses of all our pinned memory.
static PINNED: Mutex<rank::PinnedRanges, Vec<Range<usize>>> = Mutex::new(Vec::new());

#[inline]
pub(crate) fn is_child() -> bool {
    IS_CHILD.load(Ordering::Relaxed)
}

#[inline]
pub(crate) fn check() -> Result<()> {
    if is_child() { Err(Error::Forked) } else { Ok(()) }
}

pub(crate) fn note_pinned(start: usize, bytes: usize) {
    PINNED.lock().push(start..start + bytes);
}

/// Called before the memory is freed.
pub(crate) fn forget_pinned(start: usize) {
    PINNED.lock().retain(|range| range.start != start);
}

/// Called before the driver is first used.
pub(crate) fn install_handlers() -> Result<()> {
    #[cfg(unix)]
    handlers::install()?;
    check()
}

#[cfg(unix)]
#[allow(unsafe_code)]
mod handlers {
    use std::cell::Cell;
    use std::{io, ptr};

    use super::{Error, IS_CHILD, Ordering, PINNED, Range, Result};
    use crate::base::sync::{MutexGuard, OnceLock};

    thread_local! {
        /// Locks `PINNED` across the fork, so that the child sees no half-made change.
        static HELD: Cell<Option<MutexGuard<'static, Vec<Range<usize>>>>> = const { Cell::new(None) };
    }

    pub(super) fn install() -> Result<()> {
        static CODE: OnceLock<i32> = OnceLock::new();
        // SAFETY: the handlers do not unwind, and the child's only stores and makes system calls.
        let install =
            || unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        match *CODE.get_or_init(install) {
            0 => Ok(()),
            code => Err(Error::Unsupported {
                feature: "a fork handler",
                reason: io::Error::from_raw_os_error(code).to_string(),
            }),
        }
    }

    extern "C" fn before() {
        let _ = HELD.try_with(|held| held.set(Some(PINNED.lock())));
    }

    extern "C" fn in_parent() {
        let _ = HELD.try_with(Cell::take);
    }

    /// In the child, pinned memory is either unmapped or shared with the parent's kernels. Some
    /// calls that use it cannot return an error, so it is replaced with private pages of zeros.
    extern "C" fn in_child() {
        IS_CHILD.store(true, Ordering::Relaxed);
        let Ok(Some(pinned)) = HELD.try_with(Cell::take) else { return };
        // SAFETY: `sysconf` takes no pointer, and only reads a setting.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        for Range { start, end } in pinned.iter().cloned() {
            let start = start / page * page;
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let access = libc::PROT_READ | libc::PROT_WRITE;
            // SAFETY: whole pages are pinned, and no plain reference covers pinned memory.
            unsafe {
                libc::mmap(ptr::without_provenance_mut(start), end - start, access, flags, -1, 0)
            };
        }
    }
}
