//! Images that the build helper has embedded.

use crate::error::{Error, Result};
use crate::runtime::device::Gpu;

/// What the build helper embeds.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    /// The name given to the build helper.
    pub name: &'static str,
    /// The fatbin, and the PTX that the simulator runs, if each was built.
    pub parts: (Option<&'static [u8]>, Option<&'static [u8]>),
}

impl Image {
    pub(super) fn code_for(self, gpu: Gpu) -> Result<&'static [u8]> {
        let (fatbin, simulated) = self.parts;
        let missing =
            |reason: &str| Error::Image { image: self.name.into(), reason: reason.into() };
        if gpu.is_simulated() {
            let reason = "it was built without code for the simulator. Depend on gpu-sync-sim, and keep \
                          at least one of its files in the simulator's build";
            simulated.ok_or_else(|| missing(reason))
        } else {
            let reason = "it was built for the architecture `none`, so it runs only in the simulator. \
                          Choose an architecture, and build again";
            fatbin.ok_or_else(|| missing(reason))
        }
    }
}
