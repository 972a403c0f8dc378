//! The host's side of a channel. `detail/ring.cuh` explains the protocol, with its tickets and
//! stamps.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use bytemuck::Pod;

use super::ring::{Ring, Role};
use super::{HostReceiver, HostSender};
use crate::base::abi;
use crate::base::sync::{AtomicU64, Ordering};
use crate::error::{Count, Error, Result, Unmet, WaitKind};
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait::{self, Readiness};

/// The slot of one ticket.
struct Slot<'a, T> {
    stamp: &'a AtomicU64,
    lap_start: u64,
    message: NonNull<T>,
}

impl<T> Slot<'_, T> {
    /// The slot's stamp relative to this ticket's lap, or `None` while it is on an earlier lap.
    fn step(&self) -> Option<u64> {
        self.stamp.load(Ordering::Acquire).checked_sub(self.lap_start)
    }

    fn advance_stamp(&self, step: u64) {
        self.stamp.store(self.lap_start + step, Ordering::Release);
    }
}

impl Ring {
    fn slot<T>(&self, ticket: u64) -> Slot<'_, T> {
        let lap = ticket / u64::from(self.capacity);
        let index = (ticket % u64::from(self.capacity)) as usize;
        let message = self.memory.host_at(self.slots_offset + index * size_of::<T>()).cast();
        Slot { stamp: self.stamp(index), lap_start: lap * abi::STAMPS_PER_LAP, message }
    }

    /// The error to return if the other endpoint has been dropped, or its work has failed.
    fn disconnection(&self, peer: Role) -> Option<Error> {
        match self.is_disconnected(peer).load(Ordering::Acquire) {
            0 => self.failure.get().cloned().or_else(|| self.failure_of(peer)),
            _ => Some(Error::Closed),
        }
    }

    fn unmet<T>(&self, kind: WaitKind, seen: u64) -> Readiness<T> {
        let index = self.capacity.into();
        Readiness::Unmet(Unmet::Count(Count { kind, index, expected: seen + 1, seen }))
    }
}

impl<T: Pod> HostSender<T> {
    /// Waits for a free slot, and sends a copy of `message`. With a deadline of zero it only tries.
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
        let ring = &*self.endpoint.ring;
        let bytes = NonNull::from(message).cast();
        host_wait::wait(ring.memory.gpu, deadline.into(), || {
            if ring.is_closing() {
                return Err(Error::Closed);
            }
            ring.disconnection(Role::Receiver).map_or(Ok(()), Err)?;
            let mut ticket = ring.host_ticket.lock();
            let slot = ring.slot::<T>(*ticket);
            if slot.step() != Some(0) {
                return Ok(ring.unmet(WaitKind::Send, ticket.saturating_sub(ring.capacity.into())));
            }
            ring.reserve(*ticket)?;
            // SAFETY: the slot is as large as a `T`. Its stamp says that it is free for this
            // ticket, and the lock keeps out the host's other threads. Copying bytes needs no
            // alignment.
            unsafe { slot.message.cast::<u8>().copy_from_nonoverlapping(bytes, size_of::<T>()) };
            slot.advance_stamp(abi::FULL);
            *ticket += 1;
            Ok(Readiness::Ready(()))
        })
    }
}

impl<T: Pod> HostReceiver<T> {
    /// Waits for a message. With a deadline of zero it only tries.
    ///
    /// # Errors
    ///
    /// - [`Error::Closed`] once the channel is closed and empty.
    /// - In place of that, the failure of the senders' work, if that has failed and no other is
    ///   queued.
    /// - [`Error::Expired`] if the channel stays empty.
    #[track_caller]
    pub fn receive(&self, deadline: impl Into<Deadline>) -> Result<T> {
        let ring = &*self.endpoint.ring;
        host_wait::wait(ring.memory.gpu, deadline.into(), || {
            // Read before the slots, so that every message of a dropped sender is seen below.
            let disconnection = ring.disconnection(Role::Sender);
            let mut ticket = ring.host_ticket.lock();
            loop {
                let slot = ring.slot::<T>(*ticket);
                let Some(step @ (abi::FULL | abi::POISONED)) = slot.step() else { break };
                // SAFETY: the stamp that `step` acquired keeps senders out until `advance_stamp`,
                // and the lock keeps out the host's other threads. `T` is `Pod`, so any bytes are
                // valid.
                let message = unsafe { slot.message.read_unaligned() };
                slot.advance_stamp(abi::STAMPS_PER_LAP);
                *ticket += 1;
                if step == abi::FULL {
                    return Ok(Readiness::Ready(message));
                }
            }
            if ring.closed_at().is_some_and(|sent| *ticket >= sent) {
                return Err(Error::Closed);
            }
            disconnection.map_or(Ok(ring.unmet(WaitKind::Receive, *ticket)), Err)
        })
    }
}
