//! The host's side of the protocol in `ring.cuh`.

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
    turn: &'a AtomicU64,
    lap_start: u64,
    message: NonNull<T>,
}

impl<T> Slot<'_, T> {
    /// How far the slot has got in this ticket's lap, if it has begun that.
    fn step(&self) -> Option<u64> {
        self.turn.load(Ordering::Acquire).checked_sub(self.lap_start)
    }

    fn advance_turn(&self, step: u64) {
        self.turn.store(self.lap_start + step, Ordering::Release);
    }
}

impl Ring {
    fn slot<T>(&self, ticket: u64) -> Slot<'_, T> {
        let (lap, index) =
            (ticket / u64::from(self.capacity), (ticket % u64::from(self.capacity)) as usize);
        let message = self.memory.host_at(self.slots_offset + index * size_of::<T>()).cast();
        Slot { turn: self.turn(index), lap_start: lap * abi::TURNS_PER_LAP, message }
    }

    /// The error for a wait that the other end can no longer end.
    fn disconnection(&self, peer: Role) -> Option<Error> {
        let is_disconnected = self.is_disconnected(peer).load(Ordering::Acquire) != 0;
        is_disconnected.then_some(Error::Closed).or_else(|| self.failure.get().cloned())
    }
}

impl<T: Pod> HostSender<T> {
    /// Waits for a free slot, and sends a copy of `message`. With a deadline of zero it only tries.
    ///
    /// After `Ok` the message is in the channel, and no receiver finds that closed before the
    /// message has been taken. After an error it was not sent.
    ///
    /// # Errors
    ///
    /// - [`Error::Closed`] if a kernel has closed the channel, or no receiver is left.
    /// - The failure of the last receivers' work, if it failed.
    /// - [`Error::Expired`] if the channel stays full.
    #[track_caller]
    pub fn send(&self, message: &T, deadline: impl Into<Deadline>) -> Result<()> {
        let ring = &*self.endpoint.ring;
        host_wait::wait(ring.memory.gpu, deadline.into(), || {
            let loss = ring
                .is_closing()
                .then_some(Error::Closed)
                .or_else(|| ring.disconnection(Role::Receiver));
            loss.map_or(Ok(()), Err)?;
            let mut ticket = ring.host_ticket.lock();
            let slot = ring.slot::<T>(*ticket);
            if slot.step() != Some(0) {
                let seen = ticket.saturating_sub(ring.capacity.into());
                return Ok(Readiness::Unmet(Unmet::Count(Count {
                    kind: WaitKind::Send,
                    index: ring.capacity.into(),
                    expected: seen + 1,
                    seen,
                })));
            }
            ring.reserve(*ticket)?;
            // SAFETY: the slot is as large as a `T`, and it is the turn of this ticket, which the
            // lock makes ours. Copying bytes needs no alignment.
            unsafe {
                slot.message
                    .cast::<u8>()
                    .copy_from_nonoverlapping(NonNull::from(message).cast(), size_of::<T>())
            };
            slot.advance_turn(abi::FULL);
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
    /// - In place of that, the failure of the last senders' work, if it failed.
    /// - [`Error::Expired`] if the channel stays empty.
    #[track_caller]
    pub fn receive(&self, deadline: impl Into<Deadline>) -> Result<T> {
        let ring = &*self.endpoint.ring;
        host_wait::wait(ring.memory.gpu, deadline.into(), || {
            // Learnt first, so that every message of senders that are gone is seen below.
            let loss = ring.disconnection(Role::Sender);
            let mut ticket = ring.host_ticket.lock();
            loop {
                let slot = ring.slot::<T>(*ticket);
                let Some(step @ (abi::FULL | abi::POISONED)) = slot.step() else { break };
                // SAFETY: the turn that was acquired keeps senders out until `hand_over`, and the
                // lock keeps out the host's other threads. Any bytes are a `T`.
                let message = unsafe { slot.message.read_unaligned() };
                slot.advance_turn(abi::TURNS_PER_LAP);
                *ticket += 1;
                if step == abi::FULL {
                    return Ok(Readiness::Ready(message));
                }
            }
            let is_drained = ring.closed_at().is_some_and(|sent| *ticket >= sent);
            let count = Count {
                kind: WaitKind::Receive,
                index: ring.capacity.into(),
                expected: *ticket + 1,
                seen: *ticket,
            };
            is_drained
                .then_some(Error::Closed)
                .or(loss)
                .map_or(Ok(Readiness::Unmet(Unmet::Count(count))), Err)
        })
    }
}
