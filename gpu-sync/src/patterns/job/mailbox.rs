//! The memory through which the host and a job's blocks communicate, with no driver call. Each of
//! the job's streams has one. The device's side is `detail/generation.cuh`.

use std::mem::offset_of;

use super::budget::Generation;
use crate::base::abi::{self, MailboxRecord};
use crate::base::sync::{Arc, Ordering};
use crate::error::Result;
use crate::runtime::memory::Allocation;
use crate::runtime::stream::Stream;

/// The index of the word that holds block 0's status.
const FIRST_STATUS: usize = size_of::<MailboxRecord>() / 8;

pub(super) struct JobMailbox {
    pub(super) memory: Arc<Allocation>,
    capacity: usize,
}

/// The word in which a block tells the host where it runs. The next generation's block with the
/// same index overwrites it. `abi::MailboxRecord` gives the format.
#[derive(Clone, Copy)]
struct BlockStatus(u64);

impl BlockStatus {
    fn generation(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn sm(self) -> Option<u16> {
        self.sm_rank().map(|_| (self.0 >> 16) as u16)
    }

    /// `None` once the block has exited.
    fn sm_rank(self) -> Option<u32> {
        u32::from(self.0 as u16).checked_sub(1)
    }
}

impl JobMailbox {
    pub(super) fn new(stream: &Stream, capacity: u32) -> Result<Self> {
        let capacity = capacity as usize;
        let host_bytes = 8 * (FIRST_STATUS + capacity);
        let state_bytes = size_of::<abi::GenerationState>();
        Ok(Self { memory: Allocation::with_host_part(stream, state_bytes, host_bytes)?, capacity })
    }

    /// Publishes a generation's budget. Blocks that are launched afterwards see it.
    pub(super) fn post(&self, generation: Generation) {
        let budget = self.memory.host_word(offset_of!(MailboxRecord, budget));
        budget.store(generation.budget_word(), Ordering::SeqCst);
    }

    /// The whole job's completed items, as a block on this stream last reported them. The load
    /// acquires, so that a later check for a failure cannot move ahead of it.
    pub(super) fn items_done(&self) -> u64 {
        self.memory.host_word(offset_of!(MailboxRecord, items_done)).load(Ordering::Acquire)
    }

    /// The SM of each live block.
    pub(super) fn live_blocks(&self) -> impl Iterator<Item = u16> {
        self.statuses().filter_map(BlockStatus::sm)
    }

    /// Whether every block that is over the budget has exited, and no such block is yet to start.
    pub(super) fn has_only(&self, generation: Generation) -> bool {
        (0..).zip(self.statuses()).all(|(block, status)| {
            let is_current = status.generation() == generation.number;
            match status.sm_rank() {
                Some(rank) => is_current && generation.allows(block, Some(rank)),
                None => {
                    is_current || block >= generation.launched || generation.allows(block, None)
                }
            }
        })
    }

    fn statuses(&self) -> impl Iterator<Item = BlockStatus> {
        let words = self.memory.host_words(FIRST_STATUS..FIRST_STATUS + self.capacity);
        // Acquire: the last block to exit publishes the generation's progress before its status.
        words.iter().map(|word| BlockStatus(word.load(Ordering::Acquire)))
    }
}
