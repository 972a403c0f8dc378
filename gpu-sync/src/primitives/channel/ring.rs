//! A channel's memory, and how each endpoint learns that the other has been dropped.

use std::mem::offset_of;
use std::sync::atomic::AtomicU32;

use bytemuck::Zeroable;

use crate::base::abi::{self, ChannelRecord, RawChannel};
use crate::base::sync::{Arc, AtomicU64, Mutex, OnceLock, Ordering, rank};
use crate::driver::fork;
use crate::error::{Error, Result};
use crate::primitives::endpoint::{Endpoint, EndpointArg};
use crate::runtime::admission::{Holder, HolderCount, Peer, WaitKey};
use crate::runtime::memory::Allocation;
use crate::runtime::stream::{
    Access, AccessTracker, ReleaseThreads, Stream, SyncPoint, TrackedEndpoint,
};

const SLOT_ALIGNMENT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Sender,
    Receiver,
}

/// A message's number. Its slot's index and its lap are kept too, so that a send need not divide.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ticket {
    pub(super) number: u64,
    pub(super) index: u32,
    pub(super) is_in_odd_lap: bool,
}

impl Ticket {
    #[inline]
    pub(super) fn advance(&mut self, capacity: u32) {
        self.number += 1;
        self.index += 1;
        if self.index == capacity {
            self.index = 0;
            self.is_in_odd_lap ^= true;
        }
    }
}

/// A channel's ring buffer. Its device memory starts with a `ChannelState`, and its host memory
/// with a `ChannelRecord`. Either the two bitmaps follow the first, or the stamps follow the second.
/// The slots come after those.
#[derive(Debug)]
pub(crate) struct Ring {
    pub(crate) memory: Arc<Allocation>,
    pub(super) capacity: u32,
    pub(super) message_size: usize,
    is_in_host_memory: bool,
    pub(super) slots_offset: usize,
    /// The next ticket of the host's endpoint, if it has one. The lock serialises host threads.
    pub(super) host_ticket: Mutex<rank::ChannelTicket, Ticket>,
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
        if capacity > abi::MAX_CHANNEL_CAPACITY {
            let reason =
                format!("its capacity of {capacity} is over {}", abi::MAX_CHANNEL_CAPACITY);
            return Err(Error::Invalid { what: "channel", reason });
        }
        let mut sizes = [size_of::<abi::ChannelState>(), size_of::<ChannelRecord>()];
        let size = &mut sizes[usize::from(is_in_host_memory)];
        let progress_bytes = match is_in_host_memory {
            true => size_of::<AtomicU32>() * capacity as usize,
            false => 2 * bitmap_bytes(capacity),
        };
        let slots_offset = (*size + progress_bytes).next_multiple_of(SLOT_ALIGNMENT);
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
            slots_offset,
            host_ticket: Mutex::default(),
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
        let common = RawChannel { state, record, capacity: self.capacity, ..RawChannel::zeroed() };
        let slots_offset = self.slots_offset as u64;
        if self.is_in_host_memory {
            let stamps = record + size_of::<ChannelRecord>() as u64;
            return RawChannel { stamps, slots: record + slots_offset, ..common };
        }
        let sent = state + size_of::<abi::ChannelState>() as u64;
        let received = sent + bitmap_bytes(self.capacity) as u64;
        RawChannel { sent, received, slots: state + slots_offset, ..common }
    }

    /// A slot's stamp. The ring must be in host memory.
    #[inline]
    #[allow(unsafe_code)]
    pub(super) fn stamp(&self, slot: usize) -> &AtomicU32 {
        let offset = size_of::<ChannelRecord>() + size_of::<AtomicU32>() * slot;
        // SAFETY: `host_at` checks that it starts within the ring, which is aligned and ends with the
        // slots. Stamps start zeroed, and both sides use them only atomically.
        unsafe { self.memory.host_at(offset).cast().as_ref() }
    }

    /// Tells kernels that the host has finished with so many messages in all.
    #[inline]
    pub(super) fn finish(&self, count: u64) {
        let finished = self.memory.host_word(offset_of!(ChannelRecord, host_finished));
        finished.store(count, Ordering::Release);
    }

    /// The word that is set once nothing can use that endpoint any more.
    #[inline]
    pub(super) fn is_disconnected(&self, role: Role) -> &AtomicU64 {
        let index = usize::from(role == Role::Sender);
        self.memory.host_word(offset_of!(ChannelRecord, is_disconnected) + 8 * index)
    }

    /// Gives the failure of the work that has taken an endpoint, unless that has been acknowledged. It
    /// holds the failure back while other such work, or a failed sender, is still queued or running.
    #[inline(always)]
    pub(super) fn check_users(&self, role: Role) -> Result<()> {
        match self.users[role as usize].may_have_failed_user() {
            true => self.failure_of(role).map_or(Ok(()), Err),
            false => Ok(()),
        }
    }

    #[cold]
    fn failure_of(&self, role: Role) -> Option<Error> {
        let mut failure = None;
        for user in self.users[role as usize].conflicts(Access::Write) {
            match user.epoch.known_outcome(user.sequence) {
                Ok(()) if !user.has_ended() => return None,
                Err(_) if role == Role::Sender && may_still_send(&user) => return None,
                outcome => failure = failure.or(outcome.err()),
            }
        }
        failure
    }

    /// Whether a kernel has begun to close the channel.
    #[inline]
    pub(super) fn is_closing(&self) -> bool {
        self.memory.host_word(offset_of!(ChannelRecord, is_closing)).load(Ordering::SeqCst) != 0
    }

    /// Makes the receivers wait for the host's `count` messages from this ticket, even if a kernel closes
    /// the channel meanwhile. Fails if the close came first.
    #[inline]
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

/// Failed work delivers messages until it notices the failure. The driver may be blocked, so it is not
/// asked about running work that will report its own end.
fn may_still_send(work: &SyncPoint) -> bool {
    let timeline = work.timeline();
    let update = || match timeline.status_page.started() == work.sequence {
        true => timeline.gpu.admission().query_unreported_work(),
        false => work.query().map(drop),
    };
    !work.has_ended() && update().is_ok() && !work.has_ended()
}

/// Each bitmap has cache lines of its own.
fn bitmap_bytes(capacity: u32) -> usize {
    let words = capacity.div_ceil(abi::SLOTS_PER_BITMAP_WORD) as usize;
    (size_of::<u64>() * words).next_multiple_of(abi::LINE_BYTES as usize)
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
            peer: Some(Peer { key, holders, closers, own_holders: self.holder.count() }),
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
