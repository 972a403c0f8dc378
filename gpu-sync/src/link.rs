//! What an argument says of the work that a kernel deals with while it runs.

use crate::device::{Party, Topic};
use crate::error::Result;
use crate::stream::{Access, Submission, Uses};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Notifier,
    Waiter,
    Sender,
    Receiver,
    /// Words that may be read, written or spun on.
    Mapped,
}

/// One end of a primitive, as it is passed to a kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link<'a> {
    pub(crate) role: Role,
    /// The primitive's address.
    pub(crate) topic: Topic,
    /// It orders memory at system scope, and so across memory sync domains.
    pub(crate) is_system_scope: bool,
    /// The uses of this end alone, if the other end is told when they are over.
    pub(crate) uses: Option<&'a Uses>,
}

impl Link<'_> {
    /// Called once the work has been queued. An end is only ever read, so this orders nothing.
    pub(crate) fn note_use(&self, submission: &mut Submission<'_>) -> Result<()> {
        self.uses.map_or(Ok(()), |uses| uses.add(submission, Access::Read))
    }

    pub(crate) fn add_to(&self, party: &mut Party) {
        let (messages, room) = (self.topic, self.topic + 1);
        let (awaited, notified) = match self.role {
            Role::Notifier => (None, Some(self.topic)),
            Role::Waiter => (Some(self.topic), None),
            Role::Sender => (Some(room), Some(messages)),
            Role::Receiver => (Some(messages), Some(room)),
            Role::Mapped => (party.waits.then_some(self.topic), Some(self.topic)),
        };
        party.polls_host |= self.is_system_scope && awaited.is_some();
        party.awaited.extend(awaited);
        party.notified.extend(notified);
    }
}
