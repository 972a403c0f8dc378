//! Sharing Cargo's limit on parallel jobs.

use std::iter;
use std::sync::LazyLock;

use jobserver::{Acquired, Client};

#[allow(unsafe_code)]
// SAFETY: Cargo opens the descriptors that it names for a build script, and only code that owned
// them could have closed them.
static JOBSERVER: LazyLock<Option<Client>> = LazyLock::new(|| unsafe { Client::from_env() });

/// The right to run some threads. Dropping it lets Cargo start other work.
#[derive(Debug)]
pub(crate) struct Slots(Vec<Acquired>);

impl Slots {
    /// Takes the build script's own slot, and as many idle ones as make `wanted`. It never waits.
    pub(crate) fn take(wanted: usize) -> Self {
        let idle = iter::from_fn(|| JOBSERVER.as_ref()?.try_acquire().ok()?);
        Self(idle.take(wanted.saturating_sub(1)).collect())
    }

    pub(crate) fn count(&self) -> usize {
        1 + self.0.len()
    }
}
