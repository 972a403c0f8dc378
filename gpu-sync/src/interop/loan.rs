//! Lending a stream and buffers to another library.

use std::panic::{self, AssertUnwindSafe};

use bytemuck::Pod;

use crate::base::sync::Arc;
use crate::driver::CUstream;
use crate::error::{Error, Result};
use crate::runtime::completion::Completion;
use crate::runtime::device::Gpu;
use crate::runtime::memory::{Allocation, Region, Slice, SliceMut};
use crate::runtime::stream::{Access, AccessTracker, LOAN, Stream, Work, WorkKind};

/// A stream, and buffers, that another library may use for the length of a closure. See
/// [`Stream::lend`] and [`GraphBuilder::capture`](crate::GraphBuilder::capture), which have
/// examples.
#[derive(Debug)]
pub struct Loan<'a> {
    gpu: Gpu,
    raw: CUstream,
    /// The stream that is lent, unless the calls are only being captured.
    live: Option<Stream>,
    pub(crate) uses: Vec<(&'a Arc<Allocation>, Access)>,
    /// Claims on memory that graphs or pointer tables could use meanwhile, since they need no
    /// borrow.
    claims: Vec<(&'a AccessTracker, Access)>,
}

impl<'a> Loan<'a> {
    pub(crate) fn new(gpu: Gpu, raw: CUstream, live: Option<Stream>) -> Self {
        Self { gpu, raw, live, uses: Vec::new(), claims: Vec::new() }
    }

    /// The driver's handle, which is also a `cudaStream_t`.
    pub fn raw_stream(&self) -> CUstream {
        self.raw
    }

    /// Returns the address of elements that the other library will read. Its later calls follow the
    /// work that writes them.
    ///
    /// # Errors
    ///
    /// As for a launch that takes them.
    pub fn reads<T: Pod>(&mut self, memory: impl Into<Slice<'a, T>>) -> Result<u64> {
        self.add(memory.into().region(), Access::Read)
    }

    /// Returns the address of elements that the other library will write. Its later calls follow
    /// all the work that uses them.
    ///
    /// # Errors
    ///
    /// As for [`reads`](Self::reads).
    pub fn writes<T: Pod>(&mut self, memory: impl Into<SliceMut<'a, T>>) -> Result<u64> {
        self.add(memory.into().0.region(), Access::Write)
    }

    fn add(&mut self, region: Region<'a>, access: Access) -> Result<u64> {
        self.gpu.check_owns("buffer", region.allocation.gpu)?;
        let Allocation { uses, .. } = &**region.allocation;
        if let Some(stream) = &self.live {
            // The submission has the replay lock, which keeps graphs out until the claim does.
            let _submission = stream.accept(Work::new(WorkKind::Loan, [(uses, access)]))?;
            if uses.is_in_graph() {
                uses.claim(LOAN, access);
                self.claims.push((uses, access));
            }
        }
        self.uses.push((region.allocation, access));
        Ok(region.address())
    }
}

impl Stream {
    /// Lets another library, such as NCCL, cuBLAS or the runtime API, queue work on this stream.
    ///
    /// That work is ordered with every other use of the buffers that the [`Loan`] is told of, and
    /// they outlast it. A graph or a table that would conflict with it fails meanwhile, with
    /// [`Error::InUse`]. The device's context is current meanwhile. The library cannot see whether
    /// the work waits, so it is not counted as a waiter.
    ///
    /// ```
    /// # use gpu_sync_sys::driver::{CUresult, Driver};
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// # let simulated = gpu.is_simulated().then(gpu_sync_fixtures::Simulator::driver);
    /// # let driver = simulated.map_or_else(Driver::get, Ok)?;
    /// let x = stream.upload(&[1.0f32, 2.0])?;
    /// let mut y = stream.zeroed::<f32>(2)?;
    /// let copy_async = driver.cuMemcpyAsync()?; // Stands for any other library's call.
    /// stream.lend(|loan| -> gpu_sync::Result<()> {
    ///     let from = loan.reads(&x)?;
    ///     let into = loan.writes(&mut y)?;
    ///     // SAFETY: both buffers hold 8 bytes.
    ///     let result = unsafe { copy_async(into, from, 8, loan.raw_stream()) };
    ///     assert_eq!(result, CUresult::CUDA_SUCCESS);
    ///     Ok(())
    /// })?;
    /// assert_eq!(stream.download(&y)?, [1.0, 2.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `queue`'s own. What it had queued by then is still ordered.
    #[doc(alias("NCCL", "cuBLAS", "cudaStream_t"))]
    pub fn lend<'a, E: From<Error>>(
        &self,
        queue: impl FnOnce(&mut Loan<'a>) -> Result<(), E>,
    ) -> Result<Completion, E> {
        let _lent = self.begin_loan()?;
        // The other library's work may wait, so the end of earlier work must be visible without it.
        self.accept(Work { kind: WorkKind::Loan, ..Work::bare() })?.mark_earlier_work()?;
        let mut loan = Loan::new(self.gpu(), self.timeline().raw.handle(), Some(self.clone()));
        let current = self.gpu().enter()?;
        let queued = panic::catch_unwind(AssertUnwindSafe(|| queue(&mut loan)));
        drop(current);
        let uses = loan.uses.iter().map(|&(memory, access)| (&memory.uses, access));
        let work = self.note_foreign_work(uses);
        loan.claims.iter().for_each(|&(uses, access)| uses.release(LOAN, access));
        queued.unwrap_or_else(|payload| panic::resume_unwind(payload)).map(|()| work.into())
    }
}
