//! The arguments through which a kernel deals with other work, kept for launches that come later.

use super::Call;
use crate::base::sync::Arc;
use crate::primitives::channel::End;
use crate::primitives::endpoint::Link;
use crate::runtime::stream::Uses;

#[derive(Debug, Default)]
pub(crate) struct Ends {
    links: Vec<Link<'static>>,
    /// They stay open for as long as they are here.
    channels: Vec<Arc<End>>,
}

impl Ends {
    pub(crate) fn of(call: &Call<'_>) -> Self {
        Self {
            links: call.packed.links.iter().copied().filter_map(Link::lasting).collect(),
            channels: call.ends.iter().copied().cloned().collect(),
        }
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = Link<'_>> {
        self.links.iter().copied().chain(self.channels.iter().map(|end| end.link()))
    }

    /// Those of the channels' ends, by which the other ends learn of a failure.
    pub(super) fn uses(&self) -> impl Iterator<Item = &Uses> {
        self.links().filter_map(|link| link.uses)
    }
}
