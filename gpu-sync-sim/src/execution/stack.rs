//! Stacks for fibers.
//!
//! A full device has tens of thousands of threads. A guard page for each would exhaust the
//! process's memory mappings, so kernels check their own stack pointer instead, at every step.

use std::io;
use std::num::NonZeroUsize;
use std::rc::Rc;

use corosensei::stack::StackPointer;
use memmap2::{MmapMut, MmapOptions};

/// The stack that a CUDA thread may use.
pub(super) const USABLE_BYTES: usize = 96 << 10;
/// Extra stack for code that does not check the stack pointer: the C library, and the switch to the
/// scheduler.
const HEADROOM_BYTES: usize = 32 << 10;
/// Not a multiple of the page size, so that the tops of stacks fall in different cache sets.
const STRIDE: usize = USABLE_BYTES + HEADROOM_BYTES + 320;
const STACKS_PER_SLAB: usize = 256;
/// Padding below a slab's lowest stack. The stack pointer is checked only after a frame is pushed,
/// and CUDA allows frames of 512 KiB.
const OVERSHOOT_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Stack {
    bottom: NonZeroUsize,
    _slab: Rc<MmapMut>,
}

impl Stack {
    /// A kernel whose stack pointer is below this has overflowed.
    pub(super) fn checked_limit(&self) -> usize {
        self.bottom.get() + HEADROOM_BYTES
    }
}

// SAFETY: the range is aligned, mapped and used by this stack alone. In place of a guard page, a
// kernel reports its own overflow. An overflow can only have corrupted other stacks of the slab,
// and it kills the context, so none of their fibers is resumed.
unsafe impl corosensei::stack::Stack for Stack {
    fn base(&self) -> StackPointer {
        self.bottom.saturating_add(STRIDE)
    }

    fn limit(&self) -> StackPointer {
        self.bottom
    }

    #[cfg(windows)]
    fn teb_fields(&self) -> corosensei::stack::StackTebFields {
        corosensei::stack::StackTebFields {
            StackBase: self.base().get(),
            StackLimit: self.bottom.get(),
            DeallocationStack: self.bottom.get(),
            GuaranteedStackBytes: 0,
        }
    }

    #[cfg(windows)]
    fn update_teb_fields(&mut self, _stack_limit: usize, _guaranteed_stack_bytes: usize) {}
}

/// The stacks not in use. The last one returned is the next one taken, while it is still in cache.
#[derive(Debug, Default)]
pub(super) struct Stacks(Vec<Stack>);

impl Stacks {
    pub(super) fn take(&mut self) -> Option<Stack> {
        if self.0.is_empty() {
            self.add_slab().ok()?;
        }
        self.0.pop()
    }

    pub(super) fn give_back(&mut self, stack: Stack) {
        self.0.push(stack);
    }

    fn add_slab(&mut self) -> io::Result<()> {
        let length = OVERSHOOT_BYTES + STACKS_PER_SLAB * STRIDE;
        let mut slab = MmapOptions::new().len(length).stack().no_reserve_swap().map_anon()?;
        // Most stacks touch one page, so huge pages would waste memory. The call fails only where
        // there are none anyway.
        #[cfg(target_os = "linux")]
        let _ = slab.advise(memmap2::Advice::NoHugePage);
        let first = slab.as_mut_ptr().expose_provenance() + OVERSHOOT_BYTES;
        let slab = Rc::new(slab);
        let bottoms =
            (0..STACKS_PER_SLAB).filter_map(|index| NonZeroUsize::new(first + index * STRIDE));
        self.0.extend(bottoms.map(|bottom| Stack { bottom, _slab: Rc::clone(&slab) }));
        Ok(())
    }
}
