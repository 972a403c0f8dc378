//! A place in a stream that the host can ask about, and other streams can wait for.

#![allow(unsafe_code)]

use crate::driver::ValueOperation::Await;
use crate::driver::pool::Lease;
use crate::driver::{Current, RawEvent, RawStream};
use crate::error::Result;
use crate::runtime::status_page::{Milestone, Watch};

#[derive(Debug)]
pub(super) struct Marker {
    /// When it has fired, this work has ended.
    pub(super) sequence: u64,
    pub(super) sign: Sign,
}

#[derive(Debug)]
pub(super) enum Sign {
    Event(Lease<RawEvent>),
    /// The stream's own write that this later work has started, which saves recording an event.
    Started(u64),
}

/// Each takes the watch of the marker's stream.
impl Marker {
    pub(super) fn has_fired(&self, current: &Current<'_>, watch: &Watch) -> Result<bool> {
        match &self.sign {
            Sign::Event(event) => current.has_fired(event),
            &Sign::Started(next) => Ok(watch.started() >= next),
        }
    }

    /// # Safety
    ///
    /// The watch lasts until `follower` is past this wait.
    pub(super) unsafe fn hold_back(
        &self,
        current: &Current<'_>,
        watch: &Watch,
        follower: &RawStream,
    ) -> Result<()> {
        match &self.sign {
            Sign::Event(event) => current.wait_for_event(follower, event),
            // SAFETY: the caller's promise is the same.
            &Sign::Started(next) => unsafe {
                current.operate_on_values(
                    follower,
                    [Await(watch.address_of(Milestone::Started), next)],
                )
            },
        }
    }
}
