//! What an argument says of the work that a kernel deals with while it runs.

use crate::driver::Address;
use crate::error::Result;
use crate::runtime::admission::{WaitKey, WaitSet};
use crate::runtime::stream::{Access, AccessTracker, Submission};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Notifier,
    Listener,
    Sender,
    Receiver,
    /// Words that may be read, written or spun on.
    Mapped,
    /// A word that only the host writes.
    Reader,
}

/// One end of a primitive, as it is passed to a kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EndpointArg<'a> {
    pub(crate) role: Role,
    /// The primitive's.
    pub(crate) address: Address,
    /// It orders memory at system scope, and so across memory sync domains.
    pub(crate) is_system_scope: bool,
    /// The uses of this end alone, if the other end is told when they are over.
    pub(crate) uses: Option<&'a AccessTracker>,
}

impl EndpointArg<'_> {
    /// The same link with no borrow, unless it is of an end whose uses are counted.
    pub(crate) fn lasting(self) -> Option<EndpointArg<'static>> {
        let Self { role, address, is_system_scope, uses } = self;
        uses.is_none().then_some(EndpointArg { role, address, is_system_scope, uses: None })
    }

    /// Called once the work has been queued.
    pub(crate) fn note_use(&self, submission: &mut Submission<'_>) -> Result<()> {
        self.uses.map_or(Ok(()), |uses| uses.add(submission, Access::UnorderedWrite))
    }

    pub(crate) fn add_to(&self, wait_set: &mut WaitSet) {
        let (primitive, free_slot) =
            (WaitKey::Value(self.address), WaitKey::FreeSlot(self.address));
        let (awaited, notified) = match self.role {
            Role::Notifier => (None, Some(primitive)),
            Role::Listener => (Some(primitive), None),
            Role::Sender => (Some(free_slot), Some(primitive)),
            Role::Receiver => (Some(primitive), Some(free_slot)),
            Role::Mapped => (wait_set.waits.then_some(primitive), Some(primitive)),
            Role::Reader => (wait_set.waits.then_some(primitive), None),
        };
        wait_set.polls_host |= self.is_system_scope && awaited.is_some();
        wait_set.awaited.extend(awaited);
        wait_set.notified.extend(notified);
    }
}
