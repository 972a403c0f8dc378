//! Dynamic parallelism: the launches that kernels make.
//!
//! For `<<<…>>>`, a thread asks the device runtime for a buffer, writes the parameters to it, and
//! then passes it back with a stream.

use std::collections::HashMap;
use std::convert::Infallible;

use super::executor::Executor;
use super::{Parameters, Shape};
use crate::address_space::{MemoryKind, OwnedRegion};
use crate::base::Fault;
use crate::causality::Clock;
use crate::hardware::profile::{DEFAULT_SHARED_BYTES, MAX_THREADS_PER_BLOCK};
use crate::image::Kernel;
use crate::program::window;

// Values of `cudaError`.
const INVALID_CONFIGURATION: u32 = 9;
const TOO_MANY_PENDING: u32 = 69;

// Values of `cudaStream_t`.
const PER_THREAD: u64 = 2;
const TAIL_LAUNCH: u64 = 3;
const FIRE_AND_FORGET: u64 = 4;

/// A device-side launch that has passed its checks.
#[derive(Debug)]
pub(crate) struct ChildGrid {
    pub(crate) kernel: Kernel,
    pub(crate) shape: Shape,
    pub(crate) parameters: Parameters,
    pub(crate) stream: ChildStream,
    /// What happens before the launch.
    pub(crate) order: Clock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ChildStream {
    /// The child starts once its parent and that one's other children are complete.
    Tail,
    FireAndForget,
    /// The default stream of the parent's block with that rank. It and the next run children in
    /// order.
    OfBlock(u64),
    Created(u64),
}

/// Collects the device-side launches of one round.
#[derive(Debug, Default)]
pub(super) struct ChildQueue {
    /// How many more launches the limit on pending launches allows.
    pub(super) capacity: usize,
    pub(super) launched: Vec<ChildGrid>,
    /// The launches whose parameters are being written, by the address of their buffer.
    prepared: HashMap<u64, (Kernel, Shape, OwnedRegion)>,
    streams: u64,
}

impl ChildQueue {
    pub(super) fn new_stream(&mut self) -> u64 {
        self.streams += 1;
        FIRE_AND_FORGET + self.streams
    }
}

impl Executor<'_> {
    /// Returns the buffer for the parameters.
    pub(super) fn prepare_child(
        &mut self,
        lane: usize,
        function: u64,
        [grid, block]: [[u32; 3]; 2],
        dynamic_shared_bytes: u32,
    ) -> Result<u64, Fault> {
        let Some(kernel) =
            self.grid.kernel.image.kernel_at(function.wrapping_sub(window::FUNCTIONS) as usize)
        else {
            return Err(self.blame(
                1 << lane,
                Fault::illegal_address(format!("launched {function:#x}, which is not a kernel")),
            ));
        };
        let bytes = kernel.program.parameter_bytes().max(1) as usize;
        let buffer = OwnedRegion::unwritten(bytes, MemoryKind::Heap, self.machine.device)
            .ok_or_else(Fault::out_of_host_memory)?;
        let address = buffer.start as u64;
        let shape = Shape {
            grid,
            cluster: kernel.program.bounds.cluster.unwrap_or([1; 3]),
            block,
            dynamic_shared_bytes,
        };
        self.machine.children.prepared.insert(address, (kernel, shape, buffer));
        Ok(address)
    }

    /// Returns a `cudaError`.
    pub(super) fn launch_child(
        &mut self,
        lane: usize,
        buffer: u64,
        stream: u64,
    ) -> Result<u64, Fault> {
        let Some((kernel, shape, region)) = self.machine.children.prepared.remove(&buffer) else {
            return Err(self.blame(
                1 << lane,
                Fault::illegal_address(format!(
                    "launched with {buffer:#x}, which is no parameter buffer"
                )),
            ));
        };
        let program = &kernel.program;
        let is_valid = shape.has_valid_dimensions()
            && shape.has_whole_clusters(8)
            && shape.threads()
                <= program.bounds.max_threads.unwrap_or(u32::MAX).min(MAX_THREADS_PER_BLOCK)
            && shape.dynamic_shared_bytes.saturating_add(program.static_shared_bytes())
                <= DEFAULT_SHARED_BYTES;
        if !is_valid || self.machine.children.capacity == 0 {
            let error = if is_valid { TOO_MANY_PENDING } else { INVALID_CONFIGURATION };
            self.warp.runtime_errors.get_or_insert_default()[lane] = error;
            return Ok(error.into());
        }
        // The buffer's parameters are aligned from its own start, and not within a constant bank.
        let written = self.read_bytes(lane, buffer, region.length, 1)?;
        let mut end = 0;
        let fill = |index: usize, parameter: &mut [u8]| {
            let start = usize::next_multiple_of(end, program.parameter_alignments[index] as usize);
            end = start + parameter.len();
            parameter
                .iter_mut()
                .zip(written.iter().skip(start))
                .for_each(|(target, &byte)| *target = byte);
            Ok::<_, Infallible>(())
        };
        let Ok(parameters) =
            Parameters::new(program, fill).ok_or_else(Fault::out_of_host_memory)?;
        let stream = match stream {
            TAIL_LAUNCH => ChildStream::Tail,
            FIRE_AND_FORGET => ChildStream::FireAndForget,
            ..=PER_THREAD => ChildStream::OfBlock(self.position.rank),
            created => ChildStream::Created(created),
        };
        let mut order = self.grid.order();
        self.trace(|warp, checker| order = warp.release(checker, 1 << lane));
        let children = &mut self.machine.children;
        children.capacity -= 1;
        children.launched.push(ChildGrid { kernel, shape, parameters, stream, order });
        Ok(0)
    }
}
