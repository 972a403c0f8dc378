//! A kernel's arguments, with their types erased.

use bytemuck::Pod;
use smallvec::SmallVec;

use super::{Parameter, Pointers};
use crate::base::sync::Arc;
use crate::primitives::endpoint::{Endpoint, EndpointArg};
use crate::runtime::memory::{Allocation, Region};
use crate::runtime::stream::Access;

/// Enough for any primitive.
const INLINE_BYTES: usize = 56;

/// One argument. It borrows memory for `'a`, and a value only until it is packed.
///
/// It is `Copy`, which lets the compiler keep a launch's arguments in registers.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations, reason = "it is packed at once")]
pub struct Argument<'a, 'value> {
    wire: Wire<'a, 'value>,
    pub(crate) memory: Option<(&'a Arc<Allocation>, Access)>,
    endpoint: Option<&'value dyn Endpoint>,
    pub(crate) condition: Option<ConditionId>,
}

/// What the kernel is sent.
#[derive(Clone, Copy)]
enum Wire<'a, 'value> {
    Borrowed(&'value [u8]),
    Inline([u8; INLINE_BYTES], usize),
    /// A value that holds any number of pointers. Only packing lists their memory.
    Aggregate(&'value dyn Pointers<'a>),
}

/// A graph's conditional handle, with the number of that graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConditionId {
    pub(crate) graph: u64,
    pub(crate) handle: u64,
}

impl<'a, 'value> Argument<'a, 'value> {
    /// Erases the type of `value`.
    #[inline]
    pub fn of<T: Parameter<'a, Kind>, Kind>(value: &'value T) -> Self {
        value.argument()
    }

    #[inline]
    fn new(wire: Wire<'a, 'value>) -> Self {
        Self { wire, memory: None, endpoint: None, condition: None }
    }

    #[inline]
    pub(crate) fn bytes(bytes: &'value [u8]) -> Self {
        Self::new(Wire::Borrowed(bytes))
    }

    #[inline]
    pub(super) fn aggregate(pointers: &'value dyn Pointers<'a>) -> Self {
        Self::new(Wire::Aggregate(pointers))
    }

    /// Sends a copy of `raw`.
    #[inline]
    pub(crate) fn sending<Raw: Pod>(raw: Raw) -> Self {
        const { assert!(size_of::<Raw>() <= INLINE_BYTES) };
        let mut bytes = [0; INLINE_BYTES];
        bytes[..size_of::<Raw>()].copy_from_slice(bytemuck::bytes_of(&raw));
        Self::new(Wire::Inline(bytes, size_of::<Raw>()))
    }

    /// Keeps `memory` alive for the kernel, and orders the kernel with its other users.
    #[inline]
    pub(crate) fn using(mut self, memory: &'a Arc<Allocation>, access: Access) -> Self {
        self.memory = Some((memory, access));
        self
    }

    /// Marks the argument as an endpoint of the primitive in `memory`. That counts as a read, so
    /// that the primitive's users are not ordered with each other.
    #[inline]
    pub(crate) fn sharing(
        mut self,
        memory: &'a Arc<Allocation>,
        endpoint: &'value dyn Endpoint,
    ) -> Self {
        self.endpoint = Some(endpoint);
        self.using(memory, Access::Read)
    }

    /// Whether `write` and `memory` give all that `pack` would.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        !matches!(self.wire, Wire::Aggregate(_)) && self.endpoint.is_none()
    }

    /// Writes its bytes to the start of `target`, unless it is an aggregate.
    #[inline(always)]
    pub(crate) fn write(&self, target: &mut [u8]) {
        let bytes = match &self.wire {
            Wire::Borrowed(bytes) => *bytes,
            Wire::Inline(bytes, len) => &bytes[..*len],
            Wire::Aggregate(_) => &[],
        };
        if !bytes.is_empty() {
            target[..bytes.len()].copy_from_slice(bytes);
        }
    }

    /// Writes its bytes at `offset`, and lists the memory, endpoints and conditions that they name.
    #[inline]
    pub fn pack(&self, offset: usize, packed: &mut PackedArguments<'a>) {
        if let Wire::Aggregate(pointers) = self.wire {
            pointers.pack(offset, packed);
        }
        self.write(&mut packed.bytes[offset..]);
        packed.uses.extend(self.memory);
        packed.endpoints.extend(self.endpoint.map(Endpoint::arg));
        packed.conditions.extend(self.condition);
    }
}

/// A launch's parameters, and all that they name. Most fit with no heap allocation.
#[derive(Debug, Default)]
pub struct PackedArguments<'a> {
    pub(crate) bytes: SmallVec<[u8; 512]>,
    pub(crate) uses: SmallVec<[(&'a Arc<Allocation>, Access); 16]>,
    pub(crate) endpoints: SmallVec<[EndpointArg; 2]>,
    pub(crate) conditions: Vec<ConditionId>,
}

impl<'a> PackedArguments<'a> {
    pub(crate) fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    pub(crate) fn point_to(&mut self, offset: usize, region: Region<'a>, access: Access) {
        self.write(offset, &region.address().to_ne_bytes());
        self.uses.push((region.allocation, access));
    }
}
