//! The primitive with which all work in the simulator waits for other work.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// A flag that fires once, stays fired, and records when. Clones share the flag.
#[derive(Clone, Debug, Default)]
pub(crate) struct Latch(Arc<OnceLock<Instant>>);

impl Latch {
    pub(crate) fn fired() -> Self {
        Self(Arc::new(Instant::now().into()))
    }

    pub(crate) fn fire(&self) {
        self.0.get_or_init(Instant::now);
    }

    pub(crate) fn has_fired(&self) -> bool {
        self.fired_at().is_some()
    }

    pub(crate) fn fired_at(&self) -> Option<Instant> {
        self.0.get().copied()
    }
}
