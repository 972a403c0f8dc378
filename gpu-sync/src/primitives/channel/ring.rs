//! A channel's memory, and how each endpoint learns that the other has been dropped.

use std::mem::offset_of;

use crate::base::abi::{self, ChannelRecord, RawChannel};
use crate::base::sync::{Arc, AtomicU64, Mutex, OnceLock, Ordering, rank};
use crate::driver::fork;
use crate::error::{Error, Result};
use crate::primitives::endpoint::{Endpoint, EndpointArg};
use crate::runtime::admission::{Holder, HolderCount, Peer, WaitKey};
use crate::runtime::memory::Allocation;
use crate::runtime::stream::{Access, AccessTracker, ReleaseThreads, Stream, TrackedEndpoint};

const SLOT_ALIGNMENT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Sender,
    Receiver,
}

/// A channel's ring buffer. Its device memory starts with a `ChannelState`, and its host memory
/// with a `ChannelRecord`. The stamps and then the slots follow one of the two.
#[derive(Debug)]
pub(crate) struct Ring {
    pub(crate) memory: Arc<Allocation>,
    pub(super) capacity: u32,
    pub(super) message_size: usize,
    is_in_host_memory: bool,
    stamps_offset: usize,
    pub(super) slots_offset: usize,
    /// The next ticket of the host's endpoint, if it has one. The lock serialises host threads.
    pub(super) host_ticket: Mutex<rank::ChannelTicket, u64>,
    /// The error of failed work that used the dropped endpoint.
    pub(super) failure: OnceLock<Error>,
    /// By [`Role`]: the work that has taken that endpoint, and the counts of its two [`Holder`]s.
    users: [AccessTracker; 2],
    holders: [[HolderCount; 2]; 2],
}

impl Ring {
    /// Allocates a ring, and returns its sending endpoint and its receiving one.
    pub(super) fn open(
        stream: &Stream,
        message_size: usize,
        capacity: u32,
        is_in_host_memory: bool,
    ) -> Result<[Arc<EndpointState>; 2]> {
        if capacity == 0 {
            return Err(Error::Invalid { what: "channel", reason: "its capacity is 0".into() });
        }
        let mut sizes = [size_of::<abi::ChannelState>(), size_of::<ChannelRecord>()];
        let size = &mut sizes[usize::from(is_in_host_memory)];
        let stamps_offset = *size;
        let slots_offset = (stamps_offset + 8 * capacity as usize).next_multiple_of(SLOT_ALIGNMENT);
        *size = message_size.saturating_mul(capacity as usize).saturating_add(slots_offset);

        let release_threads = ReleaseThreads::get()?;
        let holders: [[Holder; 2]; 2] = Default::default();
        let ring = Arc::new(Self {
            users: Default::default(),
            holders: holders.each_ref().map(|pair| pair.each_ref().map(Holder::count)),
            memory: Allocation::with_host_part(stream, sizes[0], sizes[1])?,
            capacity,
            message_size,
            is_in_host_memory,
            stamps_offset,
            slots_offset,
            host_ticket: Mutex::new(0),
            failure: OnceLock::new(),
        });
        let endpoint = |role, [holder, closer]: [Holder; 2]| {
            let ring = Arc::clone(&ring);
            Arc::new(EndpointState { ring, role, holder, closer: Some(closer), release_threads })
        };
        let [sender, receiver] = holders;
        Ok([endpoint(Role::Sender, sender), endpoint(Role::Receiver, receiver)])
    }

    #[inline]
    pub(crate) fn raw(&self) -> RawChannel {
        let state = self.memory.address();
        let record = self.memory.host_address();
        let start = if self.is_in_host_memory { record } else { state };
        RawChannel {
            state,
            record,
            stamps: start + self.stamps_offset as u64,
            slots: start + self.slots_offset as u64,
            capacity: self.capacity,
            is_in_host_memory: self.is_in_host_memory.into(),
        }
    }

    /// A slot's stamp. The ring must be in host memory.
    pub(super) fn stamp(&self, slot: usize) -> &AtomicU64 {
        self.memory.host_word(self.stamps_offset + 8 * slot)
    }

    /// The word that is set once nothing can use that endpoint any more.
    pub(super) fn is_disconnected(&self, role: Role) -> &AtomicU64 {
        let index = usize::from(role == Role::Sender);
        self.memory.host_word(offset_of!(ChannelRecord, is_disconnected) + 8 * index)
    }

    /// The failure of the work that has taken an endpoint, unless other such work is still queued or
    /// running, or it has been acknowledged.
    pub(super) fn failure_of(&self, role: Role) -> Option<Error> {
        let mut failure = None;
        for user in self.users[role as usize].conflicts(Access::Write) {
            match user.epoch.known_outcome(user.sequence) {
                Ok(()) if !user.has_ended() => return None,
                outcome => failure = failure.or(outcome.err()),
            }
        }
        failure
    }

    /// Whether a kernel has begun to close the channel.
    pub(super) fn is_closing(&self) -> bool {
        self.memory.host_word(offset_of!(ChannelRecord, is_closing)).load(Ordering::SeqCst) != 0
    }

    /// Makes the receivers wait for the host's `count` messages from this ticket, even if a kernel closes
    /// the channel meanwhile. Fails if the close came first.
    pub(super) fn reserve(&self, ticket: u64, count: u64) -> Result<()> {
        let reserved = self.memory.host_word(offset_of!(ChannelRecord, host_reserved));
        reserved.store(ticket + count, Ordering::SeqCst);
        if self.is_closing() {
            reserved.store(ticket, Ordering::Relaxed);
            return Err(Error::Closed);
        }
        Ok(())
    }

    /// If a kernel has closed the channel, the number of messages that kernels had sent by then.
    pub(super) fn closed_at(&self) -> Option<u64> {
        let closed =
            self.memory.host_word(offset_of!(ChannelRecord, closed)).load(Ordering::Acquire);
        (closed != 0).then_some(closed & !abi::CLOSED)
    }
}

/// What all the clones of one endpoint share. Dropping it disconnects the endpoint, once the work
/// that took it has ended.
#[derive(Debug)]
pub(crate) struct EndpointState {
    pub(crate) ring: Arc<Ring>,
    role: Role,
    holder: Holder,
    /// Kept until the other endpoint has been told of the disconnection, or will never be.
    closer: Option<Holder>,
    release_threads: ReleaseThreads,
}

impl Endpoint for Arc<EndpointState> {
    fn arg(&self) -> EndpointArg {
        let address = self.ring.memory.address();
        let message = WaitKey::Value(address);
        let free_slot = WaitKey::FreeSlot(address);
        let (key, notifies, other) = match self.role {
            Role::Sender => (free_slot, message, Role::Receiver),
            Role::Receiver => (message, free_slot, Role::Sender),
        };
        let [holders, closers] = self.ring.holders[other as usize].clone();
        EndpointArg {
            awaits: Some(key),
            notifies: Some(notifies),
            peer: Some(Peer { key, holders, closers }),
            holder: Some(self.holder.clone()),
            publishes: true,
            is_system_scope: self.ring.is_in_host_memory,
            tracked: Some(self.clone() as _),
            work_queue: None,
        }
    }
}

impl TrackedEndpoint for EndpointState {
    fn users(&self) -> &AccessTracker {
        &self.ring.users[self.role as usize]
    }
}

impl Drop for EndpointState {
    fn drop(&mut self) {
        if fork::is_child() {
            return;
        }
        let ring = Arc::clone(&self.ring);
        let role = self.role;
        let users = self.users().conflicts(Access::Write);
        let closer = self.closer.take();
        let awaited = users.clone();
        let disconnect = move || {
            let _until_done = &closer;
            if !users.iter().all(|user| user.epoch.timeline.has_ended(user.sequence)) {
                return ring.memory.gpu.context().loss().is_some();
            }
            // A failure must not look like the end of the messages, so the endpoint then stays
            // connected. Kernels that wait on it stall.
            match users.iter().try_for_each(|user| user.epoch.outcome(user.sequence)) {
                Ok(()) => ring.is_disconnected(role).store(1, Ordering::Release),
                Err(failure) => drop(ring.failure.set(failure)),
            }
            true
        };
        if !disconnect() {
            self.release_threads.add_after(awaited.into_vec(), disconnect);
        }
    }
}
