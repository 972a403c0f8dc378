//! Finds the memory that an address is in, and checks the access's bounds and alignment.

use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use gpu_sync_sys::driver::CUresult;
use portable_atomic::AtomicU128;

use super::executor::Executor;
use super::machine::Mapping;
use crate::address_space::MemoryKind;
use crate::base::Fault;
use crate::base::lanes::{self, Lanes};
use crate::program::operation::{Address, AddressSpace};
use crate::program::{PARAMETER_BASE, Row, window};
use crate::race::{Footprint, Memory, Race, Reach};

/// Contiguous memory. It is valid until the instruction that found it ends.
pub(super) struct Segment {
    /// Its generic address.
    pub(super) start: u64,
    length: u64,
    host: *mut u8,
    /// The distance from one lane's memory to the next one's. It is 0 unless the memory is local.
    stride: usize,
    pub(super) place: Place,
}

pub(super) enum Place {
    Local,
    Parameters,
    /// That of the block with this rank in the cluster.
    Shared(u32),
    Global(Rc<Mapping>),
}

/// The size of an access. Each has a type that reads and writes it in one piece, since the host's
/// threads may use the same memory at the same time.
macro_rules! by_size {
    ($bytes:expr, $pointer:expr, |$word:ident| $body:expr) => {{
        let pointer = $pointer;
        // SAFETY: `Segment::pointer` has checked that the word lies in mapped memory, and is
        // aligned. Any other thread that uses it meanwhile does so atomically too, or breaks CUDA's
        // rules.
        unsafe {
            match $bytes {
                1 => {
                    let $word = AtomicU8::from_ptr(pointer.cast());
                    $body
                }
                2 => {
                    let $word = AtomicU16::from_ptr(pointer.cast());
                    $body
                }
                4 => {
                    let $word = AtomicU32::from_ptr(pointer.cast());
                    $body
                }
                8 => {
                    let $word = AtomicU64::from_ptr(pointer.cast());
                    $body
                }
                _ => {
                    let $word = AtomicU128::from_ptr(pointer.cast());
                    $body
                }
            }
        }
    }};
}

impl Segment {
    #[inline]
    pub(super) fn holds(&self, address: u64, bytes: u64) -> bool {
        bytes <= self.length && address.wrapping_sub(self.start) <= self.length - bytes
    }

    pub(super) fn is_pinned(&self) -> bool {
        matches!(&self.place, Place::Global(mapping) if mapping.region.kind == MemoryKind::Pinned)
    }

    /// `lane` is one of the warp's, and `bytes` is a power of two up to 16.
    #[inline(always)]
    fn pointer(&self, lane: usize, address: u64, bytes: u32) -> *mut u8 {
        let pointer = self
            .host
            .wrapping_add(lane * self.stride)
            .wrapping_add(address.wrapping_sub(self.start) as usize);
        assert!(self.holds(address, bytes.into()) && pointer.addr() & (bytes as usize - 1) == 0);
        pointer
    }

    #[inline(always)]
    #[allow(clippy::useless_conversion, reason = "one of the sizes is 128 bits")]
    pub(super) fn read(&self, lane: usize, address: u64, bytes: u32) -> u128 {
        by_size!(bytes, self.pointer(lane, address, bytes), |word| word.load(Acquire).into())
    }

    #[inline(always)]
    pub(super) fn write(&self, lane: usize, address: u64, bytes: u32, value: u128) {
        by_size!(bytes, self.pointer(lane, address, bytes), |word| word.store(value as _, Release));
    }

    /// Returns whether the word was `old`, and is now `new`.
    pub(super) fn replace(
        &self,
        lane: usize,
        address: u64,
        bytes: u32,
        old: u128,
        new: u128,
    ) -> bool {
        by_size!(bytes, self.pointer(lane, address, bytes), |word| word
            .compare_exchange(old as _, new as _, SeqCst, SeqCst)
            .is_ok())
    }
}

impl Executor<'_> {
    /// The generic address of each of `lanes`. Those of other lanes mean nothing.
    #[inline]
    pub(super) fn addresses(&self, address: &Address, lanes: Lanes) -> Row {
        let (kept, start) = match address.space {
            AddressSpace::Generic | AddressSpace::Global => (u64::MAX, 0),
            AddressSpace::Shared => (u32::MAX.into(), window::SHARED),
            AddressSpace::Local => (u32::MAX.into(), window::LOCAL),
            AddressSpace::Parameters => (u32::MAX.into(), window::PARAMETERS),
        };
        let bases = self.warp.registers.row(address.base);
        let generic = |base: u64| base.wrapping_add_signed(address.offset) & kept | start;
        if lanes.is_power_of_two() {
            [generic(bases[lanes::first(lanes)]); 32]
        } else {
            bases.map(generic)
        }
    }

    /// The memory that the first of `lanes` accesses, and all those of the lanes that access it
    /// too.
    #[inline]
    pub(super) fn next_segment(
        &mut self,
        addresses: &Row,
        lanes: Lanes,
        bytes: u32,
    ) -> Result<(Segment, Lanes), Fault> {
        let lane = lanes::first(lanes);
        let segment = self.segment(lane, addresses[lane], bytes.into(), bytes)?;
        let is_inside = |lane: usize| {
            segment.holds(addresses[lane], bytes.into())
                & (addresses[lane] & u64::from(bytes - 1) == 0)
        };
        let inside = if lanes.is_power_of_two() { lanes } else { lanes::filter(lanes, is_inside) };
        Ok((segment, inside))
    }

    /// The memory that holds a range, whose start must have that alignment.
    #[inline]
    pub(super) fn segment(
        &mut self,
        lane: usize,
        address: u64,
        bytes: u64,
        alignment: u32,
    ) -> Result<Segment, Fault> {
        match self.find_segment(address) {
            Ok(segment)
                if segment.holds(address, bytes) && address & u64::from(alignment - 1) == 0 =>
            {
                Ok(segment)
            }
            Ok(segment) => {
                Err(self.blame(1 << lane, self.bad_access(&segment, address, bytes, alignment)))
            }
            Err(fault) => Err(self.blame(1 << lane, fault)),
        }
    }

    #[inline]
    fn find_segment(&mut self, address: u64) -> Result<Segment, Fault> {
        let start = window::of(address);
        Ok(match start {
            window::LOCAL => {
                let (host, stride) = self.warp.stack.memory();
                Segment { start, length: stride as u64, host, stride, place: Place::Local }
            }
            window::PARAMETERS => {
                let length = self.grid.parameters.bytes().into();
                Segment {
                    start: start + u64::from(PARAMETER_BASE),
                    length,
                    host: self.grid.parameters.as_ptr(),
                    stride: 0,
                    place: Place::Parameters,
                }
            }
            window::SHARED => {
                let encoded = address as u32 >> window::CLUSTER_RANK_SHIFT;
                let rank = encoded.checked_sub(1).unwrap_or(self.position.rank_in_cluster);
                let (host, length) = self.cluster.shared_memory(rank, address as u32)?;
                let start = start + u64::from(encoded << window::CLUSTER_RANK_SHIFT);
                Segment { start, length, host, stride: 0, place: Place::Shared(rank) }
            }
            _ => {
                let mapping = self.machine.mapping_at(address)?;
                let region = &mapping.region;
                Segment {
                    start: region.start as u64,
                    length: region.length as u64,
                    host: region.pointer(),
                    stride: 0,
                    place: Place::Global(mapping),
                }
            }
        })
    }

    #[cold]
    fn bad_access(&self, segment: &Segment, address: u64, bytes: u64, alignment: u32) -> Fault {
        let offset = address.wrapping_sub(segment.start).cast_signed();
        let memory = self.describe(segment);
        if segment.holds(address, bytes) {
            let message = format!(
                "used offset {offset} of {memory}, which is not aligned to {alignment} bytes"
            );
            return Fault::new(CUresult::CUDA_ERROR_MISALIGNED_ADDRESS, message);
        }
        Fault::illegal_address(format!(
            "used {bytes} bytes at offset {offset} of {memory}, which is out of bounds"
        ))
    }

    /// Checks an access to `segment` for races.
    #[inline]
    pub(super) fn check(
        &mut self,
        segment: &Segment,
        footprint: &Footprint<'_>,
    ) -> Result<(), Fault> {
        let Some(warp) = &mut self.warp.trace else { return Ok(()) };
        let checker = &mut self.machine.checker;
        let (shadow, reach) = match &segment.place {
            Place::Local | Place::Parameters => return Ok(()),
            Place::Global(mapping) if mapping.region.kind == MemoryKind::OutOfBoundsSink => {
                return Ok(());
            }
            Place::Shared(rank) => (&self.cluster.blocks[*rank as usize].shadow, Reach::Cluster),
            Place::Global(mapping) => (&*mapping.shadow, checker.reach_of(&mapping.region)),
        };
        let checked = warp.access(
            checker,
            self.pc,
            &Memory { shadow, start: segment.start, reach },
            footprint,
        );
        checked.map_err(|race| self.report(segment, *race))
    }

    #[cold]
    fn report(&self, segment: &Segment, mut race: Race) -> Fault {
        let Place::Shared(_) = segment.place else {
            return race.into_fault(&self.describe(segment));
        };
        let variables = &self.program.shared_variables;
        let found = variables.iter().find(|(_, bytes)| race.offset < bytes.end.into());
        race.offset = race.offset.saturating_sub(
            found.map_or(self.program.shared_bytes, |(_, bytes)| bytes.start).into(),
        );
        race.into_fault(&found.map_or("dynamic shared memory".to_owned(), |(symbol, _)| {
            format!("the shared variable `{}`", source_name(symbol))
        }))
    }

    fn describe(&self, segment: &Segment) -> String {
        let region = match &segment.place {
            Place::Local => return "its local memory".to_owned(),
            Place::Parameters => return "the kernel's parameters".to_owned(),
            Place::Shared(_) => return format!("the {} bytes of shared memory", segment.length),
            Place::Global(mapping) => &mapping.region,
        };
        let kernel = &self.grid.kernel;
        if let Some((symbol, _)) =
            kernel.image.variables().find(|(_, variable)| variable.start == region.start)
        {
            return format!("the variable `{}`", source_name(symbol));
        }
        let pointer = self.grid.parameters.words().find(|&(_, word)| segment.holds(word, 1));
        match pointer
            .map(|(offset, _)| kernel.argument_offsets.partition_point(|&start| start <= offset))
        {
            Some(argument @ 1..) => {
                format!("{region} (argument {argument} of `{}`)", self.program.name())
            }
            _ => region.to_string(),
        }
    }
}

/// A variable's name as its author wrote it, without any function or namespace.
fn source_name(symbol: &str) -> String {
    let demangled =
        cpp_demangle::Symbol::new(symbol).ok().and_then(|symbol| symbol.demangle().ok());
    demangled.as_deref().unwrap_or(symbol).rsplit("::").next().unwrap_or(symbol).to_owned()
}
