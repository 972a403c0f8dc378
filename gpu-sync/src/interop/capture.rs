//! Capturing another library's calls as a node of our graph.

use std::panic::{self, AssertUnwindSafe};

use crate::error::Error;
use crate::interop::loan::Loan;
use crate::launch::OwnedGraph;
use crate::launch::graph::{GraphBuilder, Node};
use crate::runtime::admission::{Direction, Queues};
use crate::runtime::memory::SharedUse;
use crate::runtime::stream::Access;

impl GraphBuilder {
    /// Adds, as one node, the calls that `record` makes on a lent stream. The device's context is
    /// current meanwhile. The calls may launch, copy and fill, but not allocate.
    ///
    /// The graph keeps the buffers that the [`Loan`] is told of. Whoever makes the calls, which are
    /// `unsafe`, must keep all else that they use alive until the last replay has ended.
    ///
    /// ```
    /// # use gpu_sync_sys::driver::{CUresult, Driver};
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// # let simulated = gpu.is_simulated().then(gpu_sync_fixtures::Simulator::driver);
    /// # let driver = simulated.map_or_else(Driver::get, Ok)?;
    /// let x = stream.upload(&[1.0f32, 2.0])?;
    /// let mut y = stream.zeroed::<f32>(2)?;
    /// let copy_async = driver.cuMemcpyAsync()?; // Stands for any other library's call.
    /// let mut builder = stream.graph()?;
    /// builder.capture(|loan| -> gpu_sync::Result<()> {
    ///     let from = loan.reads(&x)?;
    ///     let into = loan.writes(&mut y)?;
    ///     // SAFETY: both buffers hold 8 bytes, and the graph keeps them.
    ///     let result = unsafe { copy_async(into, from, 8, loan.raw_stream()) };
    ///     assert_eq!(result, CUresult::CUDA_SUCCESS);
    ///     Ok(())
    /// })?;
    /// builder.finish()?.replay()?;
    /// assert_eq!(stream.download(&y)?, [1.0, 2.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `record`'s own, or the driver's if a call could not be captured. Nothing is added then.
    #[doc(alias = "cuStreamBeginCapture")]
    pub fn capture<'a, E: From<Error>>(
        &mut self,
        record: impl FnOnce(&mut Loan<'a>) -> Result<(), E>,
    ) -> Result<Node, E> {
        let gpu = self.stream().gpu();
        let lent = self.stream().lease_for_capture()?;
        let mut loan = Loan::new(gpu, lent.handle(), None);
        // The stream goes back to its pool, so its capture must end whatever happens.
        let record = || panic::catch_unwind(AssertUnwindSafe(|| record(&mut loan)));
        let (recorded, child) = gpu.enter()?.capture(&lent, record)?;
        let child = child.map(|raw| OwnedGraph::new(gpu, raw));
        recorded.unwrap_or_else(|payload| panic::resume_unwind(payload))?;

        let mut child = child?;
        // The calls may be copies to or from the pinned buffers that they were lent.
        let pinned = loan.uses.iter().filter(|(memory, _)| memory.host_address() != 0);
        let copies = pinned.map(|&(_, access)| match access {
            Access::Write => Queues::of_copy(Some(Direction::ToHost)),
            _ => Queues::of_copy(Some(Direction::FromHost)),
        });
        let roots = Queues::compute(gpu.enter()?.count_roots(&child)?);
        let shared_uses = loan.uses.iter().map(|&(memory, access)| SharedUse::new(memory, access));
        Ok(self.add_child(&mut child, shared_uses.collect(), copies.fold(roots, Queues::max))?)
    }
}
