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
    requests: Slots,
    answers: Slots,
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

/// A request or an answer.
pub(crate) trait Message: Clone + Send + Sync + 'static {
    fn zeroed(size: usize) -> Self;
    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> &mut [u8];
}

impl<T: Pod + Send + Sync> Message for T {
    #[inline]
    fn zeroed(_: usize) -> Self {
        bytemuck::Zeroable::zeroed()
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }

    #[inline]
    fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::bytes_of_mut(self)
    }
}

/// The slots of the requests, or of the answers, in words of host memory.
#[derive(Clone, Copy)]
struct Slots {
    start: usize,
    /// The bytes in a message.
    size: usize,
}

impl Slots {
    /// The words that a message takes. Each carries four bytes, and a ticket as its tag.
    #[inline]
    fn words(self) -> usize {
        self.size.div_ceil(4)
    }

    #[inline]
    fn start_of(self, slot: u32) -> usize {
        self.start + slot as usize * self.words().next_multiple_of(WORDS_PER_LINE)
    }
}

const BROADCAST: usize = size_of::<abi::ServiceState>();

/// Where the answer is in device memory.
fn answer_offset(requests: Slots) -> usize {
    (BROADCAST + 8 * (requests.words() + 1)).next_multiple_of(256)
}

impl<In, Out> Ring<In, Out> {
    pub(super) fn new(stream: &Stream, [request_size, answer_size]: [usize; 2]) -> Result<Self> {
        let requests = Slots { start: WORDS_PER_LINE, size: request_size };
        let answers = Slots { start: requests.start_of(SERVICE_DEPTH), size: answer_size };
        let device_bytes = answer_offset(requests) + 4 * answers.words();
        let host_bytes = 8 * answers.start_of(SERVICE_DEPTH);
        Ok(Self {
            memory: Allocation::with_host_part(stream, device_bytes, host_bytes)?,
            requests,
            answers,
            queue: Mutex::new(Queue { sent: VecDeque::new(), unsent: VecDeque::new() }),
            awaited: AtomicU32::new(abi::TICKET_ORIGIN + 1),
        })
    }

    pub(super) fn raw(&self, idle_ns: u64, residency_ns: u64) -> RawService {
        let device = self.memory.address();
        let host = self.memory.host_address();
        RawService {
            state: device,
            broadcast: device + BROADCAST as u64,
            answer: device + answer_offset(self.requests) as u64,
            exit_request: host,
            requests: host + 8 * self.requests.start as u64,
            answers: host + 8 * self.answers.start as u64,
            idle_ns,
            residency_ns,
        }
    }

    /// The kernel exits while this is not 0.
    pub(super) fn exit_request(&self) -> &AtomicU64 {
        self.memory.host_word(0)
    }

    #[inline]
    fn slot(&self, slots: Slots, ticket: u32) -> &[AtomicU64] {
        let start = slots.start_of(ticket % SERVICE_DEPTH);
        self.memory.host_words(start..start + slots.words())
    }
}

impl<In: Message, Out: Message> Ring<In, Out> {
    /// Requests are sent in the order of these calls. A request is never sent if its result is
    /// dropped while it still waits for a slot.
    pub(super) fn submit(&self, request: &In) -> Arc<OnceLock<Out>> {
        let answer = Arc::default();
        let mut queue = self.queue.lock();
        queue.unsent.push_back((request.clone(), Arc::downgrade(&answer)));
        self.exchange(&mut queue);
        answer
    }

    /// Delivers the answers that have come, and sends waiting requests into the slots that they
    /// free.
    #[inline]
    pub(super) fn poll(&self) {
        let ticket = self.awaited.load(Ordering::Acquire);
        let first = self.slot(self.answers, ticket)[0].load(Ordering::Relaxed);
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
        let slot = self.slot(self.requests, ticket);
        for (word, bytes) in slot.iter().zip(request.bytes().chunks(4)).rev() {
            let mut data = [0; 4];
            data[..bytes.len()].copy_from_slice(bytes);
            let tagged = u64::from(ticket) << 32 | u64::from(u32::from_ne_bytes(data));
            word.store(tagged, Ordering::Release);
        }
    }

    fn read(&self, ticket: u32) -> Option<Out> {
        let slot = self.slot(self.answers, ticket);
        let mut answer = Out::zeroed(self.answers.size);
        for (word, bytes) in slot.iter().zip(answer.bytes_mut().chunks_mut(4)) {
            let tagged = word.load(Ordering::Acquire);
            if tagged >> 32 != u64::from(ticket) {
                return None;
            }
            bytes.copy_from_slice(&(tagged as u32).to_ne_bytes()[..bytes.len()]);
        }
        Some(answer)
    }
}
