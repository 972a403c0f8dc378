//! The things that a sequence has made, and may pick from.

use gpu_sync::{Buffer, Pinned, Slice, SliceMut};

/// Why a call was not made, or did not succeed. Neither is a fault.
pub(super) enum Skip {
    NothingToPick,
    Failed(gpu_sync::Error),
}

impl From<gpu_sync::Error> for Skip {
    fn from(error: gpu_sync::Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) type CallResult<T = ()> = Result<T, Skip>;

pub(super) struct Pool<T>(pub(super) Vec<T>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Pool<T> {
    fn index(&self, choice: u8) -> CallResult<usize> {
        usize::from(choice).checked_rem(self.0.len()).ok_or(Skip::NothingToPick)
    }

    pub(super) fn pick(&mut self, choice: u8) -> CallResult<&mut T> {
        self.index(choice).map(|index| &mut self.0[index])
    }

    pub(super) fn pick_two(&mut self, first: u8, second: u8) -> CallResult<[&mut T; 2]> {
        let indices = [self.index(first)?, self.index(second)?];
        self.0.get_disjoint_mut(indices).map_err(|_| Skip::NothingToPick)
    }

    pub(super) fn take(&mut self, choice: u8) -> CallResult<T> {
        self.index(choice).map(|index| self.0.remove(index))
    }
}

pub(super) enum Memory {
    OnDevice(Buffer<u32>),
    Pinned(Buffer<u32, Pinned>),
}

pub(super) struct Words {
    /// Its index in the model.
    pub(super) index: usize,
    pub(super) memory: Memory,
}

impl Words {
    pub(super) fn all(&self) -> Slice<'_, u32> {
        match &self.memory {
            Memory::OnDevice(buffer) => buffer.into(),
            Memory::Pinned(buffer) => buffer.into(),
        }
    }

    pub(super) fn all_mut(&mut self) -> SliceMut<'_, u32> {
        match &mut self.memory {
            Memory::OnDevice(buffer) => buffer.into(),
            Memory::Pinned(buffer) => buffer.into(),
        }
    }

    pub(super) fn pinned(&mut self) -> CallResult<&mut Buffer<u32, Pinned>> {
        match &mut self.memory {
            Memory::Pinned(buffer) => Ok(buffer),
            Memory::OnDevice(_) => Err(Skip::NothingToPick),
        }
    }
}
