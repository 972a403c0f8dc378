//! A kernel's arguments, with their types erased.

use bytemuck::Pod;

use crate::base::abi::{RawAtomic, RawChannel, RawSignals, RawSpan};
use crate::base::sync::Arc;
use crate::driver::Address;
use crate::kernel::pointer::{Field, PackedArguments, Pointers, Representation, Volatile};
use crate::primitives::atomic::{Atomic, Counter, DeviceWord, HostWord, Record};
use crate::primitives::channel::{Endpoint, Receiver, Sender};
use crate::primitives::condition::{Condition, ConditionId};
use crate::primitives::endpoint::EndpointArg;
use crate::primitives::signal::{Listener, Notifier, Signals};
use crate::runtime::memory::{Allocation, Input, Mapped, Output, Region, Word};
use crate::runtime::stream::Access;

/// It borrows memory for `'a`, and a value only until packed.
#[allow(missing_debug_implementations, reason = "it is packed at once")]
pub struct Argument<'a, 'value> {
    wire: Wire<'a, 'value>,
    memory: Option<(&'a Arc<Allocation>, Access)>,
    endpoint: Option<EndpointArg>,
}

/// What the kernel is sent.
enum Wire<'a, 'value> {
    Value(&'value [u8]),
    Pointer(Address),
    /// It may name any amount of memory, which only packing lists.
    Aggregate(&'value dyn Pointers<'a>),
    Span(RawSpan),
    Signals(RawSignals),
    Channel(RawChannel),
    Atomic(RawAtomic),
    Condition(ConditionId),
}

/// A primitive is only read, as far as the order of streams goes, so it adds none between its
/// users.
#[allow(missing_docs)]
impl<'a, 'value> Argument<'a, 'value> {
    #[inline]
    pub fn value<T: Field<'a, Kind>, Kind>(value: &'value T) -> Self {
        let wire = match value.representation() {
            Representation::Bytes(bytes) => Wire::Value(bytes),
            Representation::Pointers(pointers) => Wire::Aggregate(pointers),
        };
        Self { wire, memory: None, endpoint: None }
    }

    #[inline]
    pub fn pointer<T: Pod>(input: impl Input<'a, T>) -> Self {
        Self::of_pointer(input.to_read().0.region(), Access::Read)
    }

    #[inline]
    pub fn mutable_pointer<T: Pod>(output: impl Output<'a, T>) -> Self {
        Self::of_pointer(output.to_write().0.region(), Access::Write)
    }

    #[inline]
    pub fn volatile<T: Pod>(words: impl Into<Volatile<'a, T>>) -> Self {
        let (region, endpoint) = words.into().parts();
        Self { endpoint: Some(endpoint), ..Self::of_pointer(region, Access::Read) }
    }

    #[inline]
    pub fn span<T: Pod>(input: impl Input<'a, T>) -> Self {
        let slice = input.to_read().0;
        Self::of(slice.region(), slice.len(), Access::Read)
    }

    #[inline]
    pub fn mutable_span<T: Pod>(output: impl Output<'a, T>) -> Self {
        let slice = output.to_write().0;
        Self::of(slice.region(), slice.len(), Access::Write)
    }

    #[inline]
    pub fn mapped<T: Word>(words: &'a Mapped<T>) -> Self {
        let address = words.region().allocation.address();
        let endpoint = EndpointArg::shared_words(address);
        Self { endpoint: Some(endpoint), ..Self::of(words.region(), words.len(), Access::Read) }
    }

    #[inline]
    pub fn notifier<Location>(end: &'a Notifier<Location>) -> Self {
        Self::of_signals(&end.signals, end.signals.raising())
    }

    #[inline]
    pub fn listener<Location>(end: &'a Listener<Location>) -> Self {
        Self::of_signals(&end.signals, end.signals.awaiting())
    }

    #[inline]
    pub fn sender<T>(end: &'a Sender<T>) -> Self {
        Self::of_channel(&end.end)
    }

    #[inline]
    pub fn receiver<T>(end: &'a Receiver<T>) -> Self {
        Self::of_channel(&end.end)
    }

    #[inline]
    pub fn host_word<T: Word>(word: &'a HostWord<T>) -> Self {
        Self::of_atomic(&word.record, false)
    }

    #[inline]
    pub fn device_word<T: Word>(word: &'a DeviceWord<T>) -> Self {
        Self::of_atomic(&word.record, true)
    }

    #[inline]
    pub fn counter<T: Word>(word: &'a Counter<T>) -> Self {
        Self::of_atomic(&word.record, true)
    }

    #[inline]
    pub fn atomic<T: Word>(word: &'a Atomic<T>) -> Self {
        Self::of_atomic(&word.record, true)
    }

    #[inline]
    pub fn condition<T>(condition: &Condition<T>) -> Self {
        Self { wire: Wire::Condition(condition.id), memory: None, endpoint: None }
    }

    #[inline]
    fn of_atomic<T: Word>(record: &'a Record<T>, writes: bool) -> Self {
        let (raw, memory) = (record.raw(), Some((&record.memory, Access::Read)));
        let endpoint = EndpointArg::shared_words(raw.record);
        let endpoint = EndpointArg { notifies: endpoint.notifies.filter(|_| writes), ..endpoint };
        Self { wire: Wire::Atomic(raw), memory, endpoint: Some(endpoint) }
    }

    #[inline]
    fn of(region: Region<'a>, len: usize, access: Access) -> Self {
        let wire = Wire::Span(RawSpan { data: region.address(), size: len as u64 });
        Self { wire, memory: Some((region.allocation, access)), endpoint: None }
    }

    #[inline]
    fn of_pointer(region: Region<'a>, access: Access) -> Self {
        Self { wire: Wire::Pointer(region.address()), ..Self::of(region, 0, access) }
    }

    #[inline]
    fn of_signals(signals: &'a Signals, endpoint: EndpointArg) -> Self {
        let memory = Some((&signals.memory, Access::Read));
        Self { wire: Wire::Signals(signals.raw()), memory, endpoint: Some(endpoint) }
    }

    #[inline]
    fn of_channel(end: &'a Arc<Endpoint>) -> Self {
        let memory = Some((&end.ring.memory, Access::Read));
        Self { wire: Wire::Channel(end.ring.raw()), memory, endpoint: Some(end.endpoint()) }
    }

    pub(crate) fn pack(&self, at: usize, packed: &mut PackedArguments<'a>) {
        if let Wire::Aggregate(pointers) = self.wire {
            pointers.pack(at, packed);
        }
        self.write(&mut packed.bytes[at..]);
        packed.uses.extend(self.memory);
        packed.endpoints.extend(self.endpoint.clone());
    }

    #[inline]
    pub(crate) fn is_aggregate(&self) -> bool {
        matches!(self.wire, Wire::Aggregate(_))
    }

    /// All there is to packing, unless it is an aggregate.
    #[inline(always)]
    pub(crate) fn write(&self, target: &mut [u8]) {
        let mut write = |bytes: &[u8]| target[..bytes.len()].copy_from_slice(bytes);
        match &self.wire {
            Wire::Value(bytes) => write(bytes),
            Wire::Pointer(address) => write(&address.to_ne_bytes()),
            Wire::Aggregate(_) => {}
            Wire::Span(raw) => write(bytemuck::bytes_of(raw)),
            Wire::Signals(raw) => write(bytemuck::bytes_of(raw)),
            Wire::Condition(id) => write(bytemuck::bytes_of(&id.handle)),
            Wire::Atomic(raw) => write(bytemuck::bytes_of(raw)),
            Wire::Channel(raw) => write(bytemuck::bytes_of(raw)),
        }
    }

    #[inline]
    pub(crate) fn memory(&self) -> Option<(&'a Arc<Allocation>, Access)> {
        self.memory
    }

    #[inline]
    pub(crate) fn endpoint(&self) -> Option<&EndpointArg> {
        self.endpoint.as_ref()
    }

    pub(crate) fn condition_id(&self) -> Option<ConditionId> {
        if let Wire::Condition(id) = self.wire { Some(id) } else { None }
    }
}
