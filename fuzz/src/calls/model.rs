//! What each buffer must hold, if a read of it succeeds.

/// All of a buffer's words are equal, so work has one of three effects.
#[derive(Clone, Copy, Debug)]
pub(super) enum Effect {
    Set(usize, u32),
    Add(usize, u32),
    Copy { from: usize, into: usize },
}

/// Each buffer's expected value, or `None` if unknown. An entry outlives its buffer's handle, since
/// a graph may still use the buffer.
#[derive(Debug, Default)]
pub(super) struct Model(Vec<Option<u32>>);

impl Model {
    pub(super) fn add_buffer(&mut self, value: u32) -> usize {
        self.0.push(Some(value));
        self.0.len() - 1
    }

    pub(super) fn value(&self, buffer: usize) -> Option<u32> {
        self.0[buffer]
    }

    pub(super) fn apply(&mut self, effects: &[Effect]) {
        for &effect in effects {
            match effect {
                Effect::Set(buffer, value) => self.0[buffer] = Some(value),
                Effect::Add(buffer, amount) => {
                    self.0[buffer] = self.0[buffer].map(|value| value + amount)
                }
                Effect::Copy { from, into } => self.0[into] = self.0[from],
            }
        }
    }

    /// Marks every value unknown. Once a failure has been acknowledged, half-written output can be
    /// read.
    pub(super) fn forget(&mut self) {
        self.0.fill(None);
    }

    #[track_caller]
    pub(super) fn check(&self, buffer: usize, words: &[u32]) {
        if let Some(expected) = self.value(buffer) {
            assert!(words.iter().all(|&word| word == expected), "{words:?} are not {expected}");
        }
    }
}
