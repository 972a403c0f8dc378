//! A point in a stream that the host can ask about, and other streams can wait for.

#![allow(unsafe_code)]

use crate::driver::ValueOperation::Await;
use crate::driver::pool::Lease;
use crate::driver::{Current, RawEvent, RawStream};
use crate::error::Result;
use crate::runtime::status_page::{Milestone, StatusPage};

#[derive(Debug)]
pub(super) struct Marker {
    /// When it has fired, this work has ended.
    pub(super) sequence: u64,
    pub(super) kind: MarkerKind,
}

#[derive(Debug)]
pub(super) enum MarkerKind {
    Event(Lease<RawEvent>),
    /// No event: the marker fires when this later work reports its start. That saves recording one.
    Started(u64),
}

/// Each method takes the status page of the marker's stream.
impl Marker {
    pub(super) fn has_fired(
        &self,
        current: &Current<'_>,
        status_page: &StatusPage,
    ) -> Result<bool> {
        match &self.kind {
            MarkerKind::Event(event) => current.has_fired(event),
            &MarkerKind::Started(next) => Ok(status_page.started() >= next),
        }
    }

    /// Makes `follower` wait until the marker has fired.
    ///
    /// # Safety
    ///
    /// The status page lasts until `follower` is past this wait.
    pub(super) unsafe fn make_wait(
        &self,
        current: &Current<'_>,
        status_page: &StatusPage,
        follower: &RawStream,
    ) -> Result<()> {
        match &self.kind {
            MarkerKind::Event(event) => current.wait_for_event(follower, event),
            &MarkerKind::Started(next) => {
                let wait = Await(status_page.address_of(Milestone::Started), next);
                // SAFETY: the word is in the status page, which the caller keeps until the wait is over.
                unsafe { current.operate_on_values(follower, [wait]) }
            }
        }
    }
}
