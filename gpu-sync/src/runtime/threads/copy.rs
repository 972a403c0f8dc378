//! Copying host memory on several threads. One core copies at a fraction of the speed of the bus.

#![allow(unsafe_code)]

use std::convert::Infallible;
use std::num::NonZero;
use std::thread;

use super::Workers;
use crate::base::backoff;
use crate::base::sync::{Arc, AtomicU64, OnceLock, Ordering};

/// The bytes that a thread takes at a time. Waking one takes about as long as copying so many.
const PIECE: usize = 256 << 10;
/// A copy gets one helper for each of so many pieces, within the limits below.
const PIECES_PER_HELPER: usize = 4;
const MAX_HELPERS: usize = 3;
const CORES_PER_HELPER: usize = 4;

struct SharedCopy {
    source: *const u8,
    target: *mut u8,
    bytes: usize,
    /// The pieces that threads have taken, and those that they have finished.
    taken: AtomicU64,
    finished: AtomicU64,
}

// SAFETY: a thread follows the pointers only within a piece that it alone has taken, and
// `copy_bytes` keeps them valid until every piece is finished.
unsafe impl Send for SharedCopy {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedCopy {}

impl SharedCopy {
    fn pieces(&self) -> u64 {
        self.bytes.div_ceil(PIECE) as u64
    }

    fn help(&self) {
        let take = || {
            Some(self.taken.fetch_add(1, Ordering::Relaxed)).filter(|&piece| piece < self.pieces())
        };
        while let Some(piece) = take() {
            let start = piece as usize * PIECE;
            let bytes = PIECE.min(self.bytes - start);
            // SAFETY: the piece is within both ranges and is this thread's alone. It is not finished,
            // so the ranges are still valid.
            unsafe {
                self.target.add(start).copy_from_nonoverlapping(self.source.add(start), bytes)
            };
            self.finished.fetch_add(1, Ordering::Release);
        }
    }
}

/// As [`std::ptr::copy_nonoverlapping`]. The caller does all the work that no helper comes in time
/// for, so this never waits for a thread to start.
///
/// # Safety
///
/// As for that function.
#[inline]
pub(crate) unsafe fn copy_bytes(source: *const u8, target: *mut u8, bytes: usize) {
    match bytes / (PIECE * PIECES_PER_HELPER) {
        // SAFETY: the caller guarantees that both ranges are valid, and apart.
        0 => unsafe { target.copy_from_nonoverlapping(source, bytes) },
        helpers => {
            let copy = SharedCopy { source, target, bytes, taken: 0.into(), finished: 0.into() };
            copy_with_helpers(Arc::new(copy), helpers);
        }
    }
}

fn copy_with_helpers(copy: Arc<SharedCopy>, helpers: usize) {
    static CORES: OnceLock<usize> = OnceLock::new();
    let cores = *CORES.get_or_init(|| thread::available_parallelism().map_or(1, NonZero::get));
    for _ in 0..helpers.min(MAX_HELPERS).min(cores / CORES_PER_HELPER) {
        let copy = Arc::clone(&copy);
        if let Ok(workers) = Workers::for_optional_tasks() {
            workers.run(move || copy.help());
        }
    }
    copy.help();
    let is_finished =
        || Ok::<_, Infallible>(copy.finished.load(Ordering::Acquire) == copy.pieces());
    let Ok(()) = backoff::wait_until(is_finished);
}
