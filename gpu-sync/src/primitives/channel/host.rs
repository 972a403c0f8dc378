//! The host's side of a channel. `detail/ring_slots.cuh` explains its laps and stamps.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::fence;

use bytemuck::Pod;

use super::ring::{Ring, Role, Ticket};
use super::{HostReceiver, HostSender};
use crate::base::abi;
use crate::base::sync::{Arc, Ordering};
use crate::error::{Caller, Count, Error, Result, Unmet, WaitKind};
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait::{self, Pending, Readiness};
use crate::runtime::memory::{as_bytes, as_bytes_mut};

/// The slot of one ticket.
struct Slot {
    /// Whether kernels have finished with it in this ticket's lap.
    is_finished: bool,
    is_poisoned: bool,
}

impl Ring {
    /// It acquires what a kernel did before it finished with the slot.
    #[inline(always)]
    fn slot(&self, ticket: Ticket) -> Slot {
        let stamp = self.stamp(ticket.index as usize).load(Ordering::Acquire);
        Slot {
            is_finished: (stamp % 2 == 1) != ticket.is_in_odd_lap,
            is_poisoned: stamp & abi::POISONED_STAMP != 0,
        }
    }

    #[inline(always)]
    fn message(&self, ticket: Ticket, size: usize) -> NonNull<u8> {
        self.memory.host_at(self.slots_offset + ticket.index as usize * size)
    }

    /// The size of each of `len` messages in `bytes`, or 0 if there is none.
    #[inline(always)]
    fn size_of_each(&self, bytes: &[u8], len: usize) -> usize {
        let size = bytes.len().checked_div(len).unwrap_or(0);
        assert!(len == 0 || size == self.message_size, "callers check the messages' size");
        size
    }

    /// Fails if the other endpoint has been dropped, or its work has failed.
    #[inline(always)]
    fn check_connected(&self, peer: Role) -> Result<()> {
        if self.is_disconnected(peer).load(Ordering::Acquire) != 0 {
            return Err(Error::Closed);
        }
        match self.failure.get() {
            Some(failure) => Err(failure.clone()),
            None => self.check_users(peer),
        }
    }

    fn unmet<T>(&self, kind: WaitKind, seen: u64) -> Readiness<T> {
        let index = self.capacity.into();
        Readiness::Unmet(Unmet::Count(Count { kind, index, expected: seen + 1, seen }))
    }

    /// Sends as many of `messages` as there are free slots for. It is unmet if there is none.
    #[inline(always)]
    fn send_now<T: Pod>(&self, messages: &[T]) -> Result<Readiness<usize>> {
        self.send_bytes(as_bytes(messages), messages.len())
    }

    /// As [`send_now`](Self::send_now), for `len` messages that lie in `bytes`.
    #[inline(always)] // So that a typed message is copied with a known size.
    pub(crate) fn send_bytes(&self, bytes: &[u8], len: usize) -> Result<Readiness<usize>> {
        let size = self.size_of_each(bytes, len);
        if self.is_closing() {
            return Err(Error::Closed);
        }
        self.check_connected(Role::Receiver)?;
        let mut ticket = self.host_ticket.lock();
        let mut free = 0;
        let mut next = *ticket;
        // A slot that is still in use from the last lap has the parity of one that is finished in this.
        while free < len.max(1) && !self.slot(next).is_finished {
            free += 1;
            next.advance(self.capacity);
        }
        if free == 0 {
            let received = ticket.number.saturating_sub(self.capacity.into());
            return Ok(self.unmet(WaitKind::Send, received));
        }
        let count = free.min(len);
        self.reserve(ticket.number, count as u64)?;
        // `Ring::receive_from_host` in ring.cuh frees a slot with no release. It relies on this one,
        // and on the processor treating the copy's stores as it does relaxed ones.
        fence(Ordering::Release);
        for index in 0..count {
            let message = NonNull::from(&bytes[index * size..][..size]).cast();
            // SAFETY: the slot is as large as a message. Its stamp says that it is free for this
            // ticket, and the lock keeps out the host's other threads. Copying bytes needs no
            // alignment.
            unsafe { self.message(*ticket, size).copy_from_nonoverlapping(message, size) };
            ticket.advance(self.capacity);
        }
        self.finish(ticket.number);
        Ok(Readiness::Ready(count))
    }

    /// Fills the start of `messages` with those that have come. It is unmet if there is none.
    #[inline(always)]
    fn receive_now<T: Pod>(&self, messages: &mut [T]) -> Result<Readiness<usize>> {
        let len = messages.len();
        self.receive_bytes(as_bytes_mut(messages), len)
    }

    /// As [`receive_now`](Self::receive_now), into `bytes`, which has room for `len` messages.
    #[inline(always)] // So that a typed message is copied with a known size.
    pub(crate) fn receive_bytes(&self, bytes: &mut [u8], len: usize) -> Result<Readiness<usize>> {
        let size = self.size_of_each(bytes, len);
        let mut ticket = self.host_ticket.lock();
        let mut take = |ticket: &mut Ticket| {
            let first = ticket.number;
            let mut count = 0;
            let is_ready = loop {
                let slot = self.slot(*ticket);
                if !slot.is_finished {
                    break count > 0;
                }
                if !slot.is_poisoned {
                    let Some(message) = bytes.get_mut(count * size..).filter(|_| count < len)
                    else {
                        break true;
                    };
                    let message = NonNull::from(&mut message[..size]).cast();
                    // SAFETY: the stamp that `slot` acquired keeps senders out until `finish`, and
                    // the lock keeps out the host's other threads. The slot is as large as a message.
                    unsafe { self.message(*ticket, size).copy_to_nonoverlapping(message, size) };
                    count += 1;
                }
                ticket.advance(self.capacity);
                if count > 0 && count == len {
                    break true;
                }
            };
            if ticket.number != first {
                self.finish(ticket.number);
            }
            is_ready.then_some(Readiness::Ready(count))
        };
        if let Some(ready) = take(&mut ticket) {
            return Ok(ready);
        }
        // Finding the senders' failure takes locks that come before this one.
        drop(ticket);
        let connection = self.check_connected(Role::Sender);
        // A dropped sender's last messages may have come since the first look.
        let mut ticket = self.host_ticket.lock();
        if let Some(ready) = take(&mut ticket) {
            return Ok(ready);
        }
        if self.closed_at().is_some_and(|sent| ticket.number >= sent) {
            return Err(Error::Closed);
        }
        connection.map(|()| self.unmet(WaitKind::Receive, ticket.number))
    }
}

impl<T: Pod> HostSender<T> {
    /// Waits for a free slot, and sends a copy of `message`.
    ///
    /// After `Ok`, the message is in the channel, and no receiver finds the channel closed until
    /// the message has been taken. After an error, it was not sent.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use gpu_sync::Error;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (sender, _receiver) = stream.channel_from_host::<u32>(1)?;
    /// sender.send(&1, Duration::ZERO)?;
    /// let when_full = sender.send(&2, Duration::ZERO);
    /// assert!(matches!(when_full, Err(Error::Expired { .. })));
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::Closed`] if a kernel has closed the channel, or no receiver is left.
    /// - The failure of the receivers' work, if that has failed and no other is queued.
    /// - [`Error::Expired`] if the channel stays full.
    #[track_caller]
    pub fn send(&self, message: &T, deadline: impl Into<Deadline>) -> Result<()> {
        self.send_many(slice::from_ref(message), deadline).map(drop)
    }

    /// Sends a copy of `message` if a slot is free, and returns whether it did. It does not wait.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (sender, _receiver) = stream.channel_from_host::<u32>(1)?;
    /// assert!(sender.try_send(&1)?);
    /// assert!(!sender.try_send(&2)?);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send), except that it never expires.
    pub fn try_send(&self, message: &T) -> Result<bool> {
        let ring = &*self.endpoint.ring;
        let sent = host_wait::try_once(ring.memory.gpu, || ring.send_now(slice::from_ref(message)));
        sent.map(|count| count.is_some())
    }

    /// Waits for a free slot, sends as many of the first `messages` as then fit, and returns how
    /// many. That costs less than a call for each. With no messages it returns 0 at once.
    ///
    /// ```
    /// # use gpu_sync::Deadline;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (sender, _receiver) = stream.channel_from_host::<u32>(3)?;
    /// assert_eq!(sender.send_many(&[1, 2, 3, 4], Deadline::default())?, 3);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send). None was then sent.
    #[track_caller]
    pub fn send_many(&self, messages: &[T], deadline: impl Into<Deadline>) -> Result<usize> {
        let ring = &*self.endpoint.ring;
        match messages {
            [] => Ok(0),
            _ => host_wait::wait(ring.memory.gpu, deadline.into(), || ring.send_now(messages)),
        }
    }

    /// As [`send`](Self::send), for `.await`. The message is sent only by the poll that gives `Ok`,
    /// so dropping the future sends nothing. Until then, the future counts as a sender.
    ///
    /// The deadline runs from the first poll, and restarts if another sender takes a free slot first.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send).
    #[track_caller]
    pub fn send_async<D: Into<Deadline>>(
        &self,
        message: &T,
        deadline: D,
    ) -> impl Future<Output = Result<()>> + use<T, D> {
        let sender = self.clone();
        let message = *message;
        let has_room =
            ready_later(&self.endpoint.ring, deadline.into(), |ring| ring.send_now::<T>(&[]));
        async move {
            while !sender.try_send(&message)? {
                has_room().await?;
            }
            Ok(())
        }
    }
}

impl<T: Pod> HostReceiver<T> {
    /// Waits for a message.
    ///
    /// # Errors
    ///
    /// - [`Error::Closed`] once the channel is closed and empty.
    /// - In place of that, the failure of the senders' work, if that has failed and no other is
    ///   queued.
    /// - [`Error::Expired`] if the channel stays empty.
    #[track_caller]
    pub fn receive(&self, deadline: impl Into<Deadline>) -> Result<T> {
        let mut message = T::zeroed();
        self.receive_many(slice::from_mut(&mut message), deadline)?;
        Ok(message)
    }

    /// Takes a message if there is one. It does not wait.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (_sender, receiver) = stream.channel_to_host::<u32>(1)?;
    /// assert_eq!(receiver.try_receive()?, None);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`receive`](Self::receive), except that it never expires.
    pub fn try_receive(&self) -> Result<Option<T>> {
        let ring = &*self.endpoint.ring;
        let mut message = [T::zeroed()];
        let received = host_wait::try_once(ring.memory.gpu, || ring.receive_now(&mut message));
        received.map(|count| count.map(|_| message[0]))
    }

    /// Waits for a message, fills the start of `messages` with all that have then come and fit, and
    /// returns how many. With room for none it returns 0 at once.
    ///
    /// ```
    /// # use gpu_sync::{Blocks, Deadline};
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (sender, receiver) = stream.channel_to_host::<u32>(4)?;
    /// let produce = kernels.produce.plan(&stream, Blocks::new(1).threads(32))?;
    /// produce.launch(&stream.upload(&[7, 8])?, &sender)?.wait()?;
    /// let mut messages = [0; 4];
    /// let count = receiver.receive_many(&mut messages, Deadline::default())?;
    /// assert_eq!(messages[..count], [7, 8]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`receive`](Self::receive). None was then taken.
    #[track_caller]
    pub fn receive_many(&self, messages: &mut [T], deadline: impl Into<Deadline>) -> Result<usize> {
        let ring = &*self.endpoint.ring;
        match messages {
            [] => Ok(0),
            _ => host_wait::wait(ring.memory.gpu, deadline.into(), || ring.receive_now(messages)),
        }
    }

    /// As [`receive`](Self::receive), for `.await`. A message is taken only by the poll that gives
    /// it, so dropping the future loses none. Until then, the future counts as a receiver.
    ///
    /// The deadline runs from the first poll, and restarts if another receiver takes a message first.
    ///
    /// # Errors
    ///
    /// As for [`receive`](Self::receive).
    #[track_caller]
    pub fn receive_async<D: Into<Deadline>>(
        &self,
        deadline: D,
    ) -> impl Future<Output = Result<T>> + use<T, D> {
        let receiver = self.clone();
        let has_message = ready_later(&self.endpoint.ring, deadline.into(), |ring| {
            ring.receive_now::<T>(&mut [])
        });
        async move {
            loop {
                match receiver.try_receive()? {
                    Some(message) => return Ok(message),
                    None => has_message().await?,
                };
            }
        }
    }
}

/// Makes waits for `check`, on behalf of the caller. A background thread runs it, and the future may
/// be dropped meanwhile, so it must only look.
#[track_caller]
fn ready_later(
    ring: &Arc<Ring>,
    deadline: Deadline,
    check: fn(&Ring) -> Result<Readiness<usize>>,
) -> impl Fn() -> Pending<usize> + use<> {
    let caller = Caller::get();
    let ring = Arc::clone(ring);
    move || {
        let ring = Arc::clone(&ring);
        Pending::for_caller(caller, ring.memory.gpu, deadline, move || check(&ring))
    }
}
