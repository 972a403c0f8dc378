//! A launch's copy of its parameters.

use crate::base::RawBytes;
use crate::program::{PARAMETER_BASE, Program};

/// The bytes start as far into their allocation as they do into a GPU's constant bank, so that each
/// parameter is as well aligned.
#[derive(Debug)]
pub(crate) struct Parameters {
    memory: RawBytes,
    bytes: u32,
}

const PADDING: usize = PARAMETER_BASE as usize % 256;

impl Parameters {
    /// Has `fill` write each of the program's parameters, given its index. Returns `None` if the
    /// host is out of memory.
    pub(crate) fn new<E>(
        program: &Program,
        mut fill: impl FnMut(usize, &mut [u8]) -> Result<(), E>,
    ) -> Option<Result<Self, E>> {
        let bytes = program.parameter_bytes();
        let parameters = Self { memory: RawBytes::new(PADDING + bytes as usize)?, bytes };
        // SAFETY: the allocation is initialised and that long, and nothing else refers to it yet.
        let all = unsafe { std::slice::from_raw_parts_mut(parameters.as_ptr(), bytes as usize) };
        let mut ranges = program.parameters.iter().enumerate();
        Some(
            ranges
                .try_for_each(|(index, range)| {
                    fill(index, &mut all[range.start as usize..range.end as usize])
                })
                .map(|()| parameters),
        )
    }

    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.memory.as_ptr().wrapping_add(PADDING)
    }

    pub(super) fn bytes(&self) -> u32 {
        self.bytes
    }

    /// Each aligned word that could be a pointer, with its offset.
    pub(super) fn words(&self) -> impl Iterator<Item = (u32, u64)> {
        // SAFETY: the allocation is initialised and that long, and kernels only read it.
        let all = unsafe { std::slice::from_raw_parts(self.as_ptr(), self.bytes as usize) };
        (0..).step_by(8).zip(all.as_chunks().0.iter().copied().map(u64::from_le_bytes))
    }
}
