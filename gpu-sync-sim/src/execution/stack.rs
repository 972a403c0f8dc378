//! The local memory and the call stacks of a warp's lanes.

use crate::base::RawBytes;
use crate::base::lanes::Lanes;

/// A call that has not returned.
pub(super) struct Frame {
    /// The index of the call's operation.
    pub(super) call: u32,
    pub(super) function: usize,
    /// The local address of the caller's frame.
    pub(super) caller_frame: u64,
    /// For a recursive call, the function's registers and then its predicates.
    pub(super) saved: Box<[u64]>,
    /// For a recursive call, what it takes of the host's memory.
    pub(super) recursion_bytes: usize,
}

pub(super) struct Stack {
    /// Each lane's local memory, one after another.
    memory: Option<RawBytes>,
    bytes_per_lane: usize,
    lanes: usize,
    /// By lane, once there has been a call.
    frames: Vec<Vec<Frame>>,
}

impl Stack {
    pub(super) fn new(lanes: Lanes) -> Self {
        Self {
            memory: None,
            bytes_per_lane: 0,
            lanes: lanes.count_ones() as usize,
            frames: Vec::new(),
        }
    }

    /// Gives each lane at least so many bytes. Returns `None` if the host is out of memory.
    pub(super) fn reserve(&mut self, bytes: usize) -> Option<()> {
        if bytes <= self.bytes_per_lane {
            return Some(());
        }
        let bytes_per_lane = bytes.max(2 * self.bytes_per_lane).next_multiple_of(32);
        let grown = RawBytes::new(bytes_per_lane * self.lanes)?;
        if let Some(old) = &self.memory {
            for lane in 0..self.lanes {
                // SAFETY: each allocation has its own number of bytes for each of the lanes, and
                // the old number is the smaller.
                unsafe {
                    let source = old.as_ptr().add(lane * self.bytes_per_lane);
                    grown
                        .as_ptr()
                        .add(lane * bytes_per_lane)
                        .copy_from_nonoverlapping(source, self.bytes_per_lane);
                }
            }
        }
        self.memory = Some(grown);
        self.bytes_per_lane = bytes_per_lane;
        Some(())
    }

    /// The first lane's memory, and the bytes that each lane has.
    pub(super) fn memory(&self) -> (*mut u8, usize) {
        (self.memory.as_ref().map_or(std::ptr::null_mut(), RawBytes::as_ptr), self.bytes_per_lane)
    }

    /// Some of one lane's memory, which must have been reserved.
    pub(super) fn bytes(&mut self, lane: usize, start: u64, length: u32) -> &mut [u8] {
        let Some(memory) = &self.memory else { return &mut [] };
        // SAFETY: the allocation has that many initialised bytes. Only this warp's instructions use
        // it otherwise, and none runs while the stack is borrowed.
        let all = unsafe {
            std::slice::from_raw_parts_mut(memory.as_ptr(), self.bytes_per_lane * self.lanes)
        };
        &mut all[lane * self.bytes_per_lane..][start as usize..][..length as usize]
    }

    pub(super) fn frames(&mut self, lane: usize) -> &mut Vec<Frame> {
        self.frames.resize_with(self.lanes, Vec::new);
        &mut self.frames[lane]
    }

    /// The operation of each call that the lane is in.
    pub(super) fn calls(&self, lane: usize) -> impl Iterator<Item = u32> {
        self.frames.get(lane).into_iter().flatten().map(|frame| frame.call)
    }

    pub(super) fn has_frames(&self, lane: usize) -> bool {
        self.frames.get(lane).is_some_and(|frames| !frames.is_empty())
    }
}
