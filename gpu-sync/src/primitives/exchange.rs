//! Cells that carry their round's number beside their value. The device's side is `exchange.cuh`.

use bytemuck::Pod;

use crate::base::abi::{self, RawTagged};
use crate::base::sync::Arc;
use crate::error::{Error, Result};
use crate::primitives::endpoint::endpoint_type;
use crate::primitives::parameter::{Argument, Parameter, ParameterType};
use crate::primitives::tagged::TaggedMemory;
use crate::runtime::stream::Stream;

/// Kernels index words in 32 bits.
const MAX_WORDS: u64 = 1 << 31;
const MAX_DEPTH: u32 = 1024;

endpoint_type! {
    /// Cells through which the blocks of a launch, or the members of a [`Group`](crate::Group),
    /// pass values to each other. That is faster than a barrier or a flag, but orders no other
    /// memory. Clones are handles to the same cells.
    ///
    /// Every launch or replay starts with all the cells empty, however the last one ended. Launches
    /// that take the same exchange run one after another, as if it were a buffer that they write.
    ///
    /// ```cpp
    /// __device__ void rotate(Exchange<float> cells, uint32_t steps, Span<float> x) {
    ///   const uint32_t own = blockIdx.x * blockDim.x + threadIdx.x;
    ///   const uint32_t count = cells.size();
    ///   float value = x[own];
    ///   for (uint32_t step = 0; step < steps; ++step) {
    ///     cells.publish(own, value);
    ///     float neighbours[2];
    ///     if (!cells.wait({(own + count - 1) % count, (own + 1) % count}, neighbours)) return;
    ///     value = neighbours[0];
    ///     cells.next_round();
    ///   }
    ///   x[own] = value;
    /// }
    /// ```
    ///
    /// ```
    /// # use gpu_sync::Cooperative;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let cells = stream.exchange::<f32>(4)?;
    /// let mut x = stream.upload(&[1.0, 2.0, 3.0, 4.0])?;
    /// let rotate = kernels.rotate.plan(&stream, Cooperative::blocks(2).threads(2))?;
    /// rotate.launch(&cells, 3, &mut x)?;
    /// assert_eq!(stream.download(&x)?, [2.0, 3.0, 4.0, 1.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    Exchange<T> { cells: TaggedMemory }, len
}

impl<T> Exchange<T> {
    /// The number of cells.
    pub fn len(&self) -> usize {
        self.cells.size()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Moves the tags on, so that a test can make them wrap.
    #[doc(hidden)]
    pub fn set_tag_origin(&self, stream: &Stream, origin: u32) -> Result<()> {
        self.cells.set_origin(stream, origin)
    }
}

// SAFETY: it sends a `RawTagged`, and lists the cells' memory.
#[allow(unsafe_code)]
unsafe impl<'a, T: Pod> Parameter<'a> for &'a Exchange<T> {
    fn describe() -> ParameterType {
        ParameterType::new::<RawTagged, T>("&Exchange<{}>")
    }

    #[inline]
    fn argument(&self) -> Argument<'a, '_> {
        self.cells.argument()
    }
}

impl Stream {
    /// Makes an [`Exchange`] of `len` cells, each of which keeps its last two rounds. That is
    /// enough if each writer also waits for its readers.
    ///
    /// # Errors
    ///
    /// As for [`exchange_with_depth`](Self::exchange_with_depth).
    pub fn exchange<T: Pod>(&self, len: usize) -> Result<Exchange<T>> {
        self.exchange_with_depth(len, 2)
    }

    /// Makes an [`Exchange`] whose cells each keep their last `depth` rounds. Give 1 for cells that
    /// are written once in a launch, as in a task graph, and more than 2 for writers that run
    /// further ahead of their readers.
    ///
    /// For each round, a value of up to 4 bytes takes 8, and a larger one 16 for every 12.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let results = stream.exchange_with_depth::<[f64; 3]>(10_000, 1)?;
    /// assert_eq!(results.len(), 10_000);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::Invalid`] unless `depth` is a power of two up to 1,024, there are fewer than 2³⁰
    ///   cells, and they take at most 2³¹ words of those 8 or 16 bytes.
    /// - [`Error::OutOfMemory`].
    pub fn exchange_with_depth<T: Pod>(&self, len: usize, depth: u32) -> Result<Exchange<T>> {
        self.exchange_of_size(size_of::<T>(), len, depth)
    }

    /// Makes an exchange whose values have `size` bytes. `T` is only a marker.
    pub(crate) fn exchange_of_size<T>(
        &self,
        size: usize,
        len: usize,
        depth: u32,
    ) -> Result<Exchange<T>> {
        let layout = layout_of(size as u64, len as u64, depth)
            .map_err(|reason| Error::Invalid { what: "exchange", reason })?;
        TaggedMemory::new(self, layout, 0).map(Exchange::new)
    }
}

fn layout_of(value_bytes: u64, cells: u64, depth: u32) -> Result<RawTagged, String> {
    if !depth.is_power_of_two() || depth > MAX_DEPTH {
        return Err(format!("its depth is {depth}, not a power of two up to {MAX_DEPTH}"));
    }
    let is_small = value_bytes <= abi::SMALL_PAYLOAD.into();
    let payload = if is_small { abi::SMALL_PAYLOAD } else { abi::LARGE_PAYLOAD };
    let word_bytes = u64::from(payload + abi::TAG_BYTES);
    let words_per_cell = value_bytes.div_ceil(payload.into()).max(1);
    let words_per_line = u64::from(abi::LINE_BYTES) / word_bytes;
    let lines = MAX_WORDS / u64::from(depth) / words_per_cell / words_per_line;
    // One more cell takes what is published with a bad index.
    let most = (lines * words_per_line).min(abi::MAX_CELLS.into()).saturating_sub(1);
    if cells > most || lines == 0 {
        return Err(format!("it has {cells} cells, but that type and depth allow {most}"));
    }
    let word_stride = (cells + 1).next_multiple_of(words_per_line);
    let round_stride = word_stride * words_per_cell;
    Ok(RawTagged {
        state: 0,
        bytes: round_stride * u64::from(depth) * word_bytes,
        size: cells as u32,
        round_mask: depth - 1,
        round_stride: round_stride as u32,
        word_stride: word_stride as u32,
    })
}
