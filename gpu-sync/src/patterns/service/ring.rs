//! The host's side of the protocol in `detail/server.cuh`: requests going out, and answers coming
//! back.

use std::collections::VecDeque;

use bytemuck::Pod;

use crate::base::abi::{self, RawService, SERVICE_DEPTH, WORDS_PER_LINE};
use crate::base::sync::{Arc, AtomicU32, AtomicU64, Mutex, OnceLock, Ordering, Weak, rank};
use crate::error::Result;
use crate::runtime::memory::Allocation;
use crate::runtime::stream::Stream;

/// A service's memory. On the device, that is its state, the broadcast request and the answer. On
/// the host, it is a cache line for the exit request, and then the rings of requests and answers.
pub(super) struct Ring<In, Out> {
    pub(super) memory: Arc<Allocation>,
    queue: Mutex<rank::ServiceRing, Queue<In, Out>>,
    /// The ticket of the next answer. It changes under the queue's lock, but is read without it.
    awaited: AtomicU32,
}

/// Where an answer goes, unless its wait has ended.
type Recipient<Out> = Weak<OnceLock<Out>>;

struct Queue<In, Out> {
    sent: VecDeque<Recipient<Out>>,
    /// The requests that wait for a free slot in the ring.
    unsent: VecDeque<(In, Recipient<Out>)>,
}

/// The words that a `T` takes. Each carries four bytes, and a ticket as its tag.
const fn words<T>() -> usize {
    size_of::<T>().div_ceil(4)
}

const fn slot_words<T>() -> usize {
    words::<T>().next_multiple_of(WORDS_PER_LINE)
}

impl<In, Out> Ring<In, Out> {
    const BROADCAST: usize = size_of::<abi::ServiceState>();
    const ANSWER: usize = (Self::BROADCAST + 8 * (words::<In>() + 1)).next_multiple_of(256);
    const REQUESTS: usize = WORDS_PER_LINE;
    const ANSWERS: usize = Self::REQUESTS + SERVICE_DEPTH as usize * slot_words::<In>();
    const END: usize = Self::ANSWERS + SERVICE_DEPTH as usize * slot_words::<Out>();

    pub(super) fn new(stream: &Stream) -> Result<Self> {
        let device_bytes = Self::ANSWER + 4 * words::<Out>();
        Ok(Self {
            memory: Allocation::with_host_part(stream, device_bytes, 8 * Self::END)?,
            queue: Mutex::new(Queue { sent: VecDeque::new(), unsent: VecDeque::new() }),
            awaited: AtomicU32::new(abi::TICKET_ORIGIN + 1),
        })
    }

    pub(super) fn raw(&self, idle_ns: u64, residency_ns: u64) -> RawService {
        let device = self.memory.address();
        let host = self.memory.host_address();
        RawService {
            state: device,
            broadcast: device + Self::BROADCAST as u64,
            answer: device + Self::ANSWER as u64,
            exit_request: host,
            requests: host + 8 * Self::REQUESTS as u64,
            answers: host + 8 * Self::ANSWERS as u64,
            idle_ns,
            residency_ns,
        }
    }

    /// The kernel exits while this is not 0.
    pub(super) fn exit_request(&self) -> &AtomicU64 {
        self.memory.host_word(0)
    }

    fn slot<T>(&self, ring: usize, ticket: u32) -> &[AtomicU64] {
        let start = ring + (ticket % SERVICE_DEPTH) as usize * slot_words::<T>();
        self.memory.host_words(start..start + words::<T>())
    }
}

impl<In: Pod, Out: Pod> Ring<In, Out> {
    /// Requests are sent in the order of these calls. A request is never sent if its result is
    /// dropped while it still waits for a slot.
    pub(super) fn submit(&self, request: &In) -> Arc<OnceLock<Out>> {
        let answer = Arc::default();
        let mut queue = self.queue.lock();
        queue.unsent.push_back((*request, Arc::downgrade(&answer)));
        self.exchange(&mut queue);
        answer
    }

    /// Delivers the answers that have come, and sends waiting requests into the slots that they
    /// free.
    #[inline]
    pub(super) fn poll(&self) {
        let ticket = self.awaited.load(Ordering::Acquire);
        let first = self.slot::<Out>(Self::ANSWERS, ticket)[0].load(Ordering::Relaxed);
        // If another thread has taken that answer, the slot may have been used again since.
        if first >> 32 == u64::from(ticket) || self.awaited.load(Ordering::Acquire) != ticket {
            self.exchange(&mut self.queue.lock());
        }
    }

    pub(super) fn has_unanswered(&self) -> bool {
        let mut queue = self.queue.lock();
        self.exchange(&mut queue);
        !queue.sent.is_empty()
    }

    fn exchange(&self, Queue { sent, unsent }: &mut Queue<In, Out>) {
        let mut ticket = self.awaited.load(Ordering::Relaxed);
        while !sent.is_empty()
            && let Some(answer) = self.read(ticket)
        {
            if let Some(recipient) = sent.pop_front().as_ref().and_then(Weak::upgrade) {
                recipient.get_or_init(|| answer);
            }
            ticket = ticket.wrapping_add(1);
            self.awaited.store(ticket, Ordering::Release);
        }
        while let Some((request, recipient)) = unsent.front() {
            if recipient.strong_count() > 0 {
                if sent.len() == SERVICE_DEPTH as usize {
                    break;
                }
                self.write(ticket.wrapping_add(sent.len() as u32), request);
                sent.push_back(Weak::clone(recipient));
            }
            unsent.pop_front();
        }
    }

    /// The first words are written last, since they are the ones that the kernel polls.
    fn write(&self, ticket: u32, request: &In) {
        let slot = self.slot::<In>(Self::REQUESTS, ticket);
        for (word, bytes) in slot.iter().zip(bytemuck::bytes_of(request).chunks(4)).rev() {
            let mut data = [0; 4];
            data[..bytes.len()].copy_from_slice(bytes);
            let tagged = u64::from(ticket) << 32 | u64::from(u32::from_ne_bytes(data));
            word.store(tagged, Ordering::Release);
        }
    }

    fn read(&self, ticket: u32) -> Option<Out> {
        let slot = self.slot::<Out>(Self::ANSWERS, ticket);
        let mut answer = Out::zeroed();
        for (word, bytes) in slot.iter().zip(bytemuck::bytes_of_mut(&mut answer).chunks_mut(4)) {
            let tagged = word.load(Ordering::Acquire);
            if tagged >> 32 != u64::from(ticket) {
                return None;
            }
            bytes.copy_from_slice(&(tagged as u32).to_ne_bytes()[..bytes.len()]);
        }
        Some(answer)
    }
}
