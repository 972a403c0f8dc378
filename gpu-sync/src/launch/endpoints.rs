//! The arguments through which a kernel deals with other work, kept for launches that come later.

use super::Call;
use crate::base::sync::Arc;
use crate::primitives::channel::Endpoint;
use crate::primitives::endpoint::EndpointArg;
use crate::runtime::stream::AccessTracker;

#[derive(Debug, Default)]
pub(crate) struct Endpoints {
    endpoints: Vec<EndpointArg<'static>>,
    /// They stay open for as long as they are here.
    channels: Vec<Arc<Endpoint>>,
}

impl Endpoints {
    pub(crate) fn of(call: &Call<'_>) -> Self {
        Self {
            endpoints: call
                .packed
                .endpoints
                .iter()
                .copied()
                .filter_map(EndpointArg::lasting)
                .collect(),
            channels: call.ends.iter().copied().cloned().collect(),
        }
    }

    pub(crate) fn endpoints(&self) -> impl Iterator<Item = EndpointArg<'_>> {
        self.endpoints.iter().copied().chain(self.channels.iter().map(|end| end.endpoint()))
    }

    /// Those of the channels' ends, by which the other ends learn of a failure.
    pub(super) fn uses(&self) -> impl Iterator<Item = &AccessTracker> {
        self.endpoints().filter_map(|endpoint| endpoint.uses)
    }
}
