//! The primitive with which all work in the simulator waits for other work.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::causality::Clock;

/// A flag that fires once and stays fired. It records when, and what happened before. Clones share
/// the flag.
#[derive(Clone, Debug, Default)]
pub(crate) struct Latch(Arc<OnceLock<(Instant, Clock)>>);

impl Latch {
    pub(crate) fn fired() -> Self {
        Self(Arc::new((Instant::now(), Clock::default()).into()))
    }

    pub(crate) fn fire(&self, clock: Clock) {
        self.0.get_or_init(|| (Instant::now(), clock));
    }

    pub(crate) fn has_fired(&self) -> bool {
        self.0.get().is_some()
    }

    pub(crate) fn fired_at(&self) -> Option<Instant> {
        self.0.get().map(|&(time, _)| time)
    }

    /// What happened before it fired, if it has.
    pub(crate) fn clock(&self) -> Option<&Clock> {
        self.0.get().map(|(_, clock)| clock)
    }

    /// Returns whether it has fired. If so, whoever has `clock` now comes after it.
    pub(crate) fn acquire(&self, clock: &mut Clock) -> bool {
        self.clock().inspect(|before| clock.merge(before)).is_some()
    }
}
