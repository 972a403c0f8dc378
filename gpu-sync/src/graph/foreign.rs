//! Another library's calls as a node.

use std::panic::{self, AssertUnwindSafe};

use bytemuck::Pod;

use super::builder::Needs;
use super::node::{Contents, Hold};
use super::{GraphBuilder, Node};
use crate::driver::CUstream;
use crate::error::Error;
use crate::launch::OwnedGraph;
use crate::memory::{Region, Slice, SliceMut};
use crate::stream::Access;

/// A stream that is lent to another library, while its calls are recorded.
#[derive(Debug)]
pub struct Capture {
    stream: CUstream,
    holds: Vec<Hold>,
}

impl Capture {
    /// The driver's handle, which is also a `cudaStream_t`. It is valid only during the capture.
    pub fn stream(&self) -> CUstream {
        self.stream
    }

    /// The address of elements that the calls read. The graph keeps them, and orders the node.
    pub fn reads<'a, T: Pod>(&mut self, memory: impl Into<Slice<'a, T>>) -> u64 {
        self.hold(memory.into().region(), Access::Read)
    }

    /// The same for elements that they write.
    pub fn writes<'a, T: Pod>(&mut self, memory: impl Into<SliceMut<'a, T>>) -> u64 {
        self.hold(memory.into().0.region(), Access::Write)
    }

    fn hold(&mut self, region: Region<'_>, access: Access) -> u64 {
        self.holds.push(Hold::new(region.allocation, access));
        region.address()
    }
}

impl GraphBuilder {
    /// Adds, as one node, the calls that `record` makes on a lent stream. The device's context is
    /// current meanwhile. The calls may launch, copy and fill, but not allocate.
    ///
    /// The graph keeps the buffers that the [`Capture`] is told of. Whoever makes the calls, which are
    /// `unsafe`, sees to it that all else they use lasts until the last replay has ended.
    ///
    /// # Errors
    ///
    /// `record`'s own, or the driver's if a call could not be captured. Nothing is added then.
    #[doc(alias = "cuStreamBeginCapture")]
    pub fn capture<E: From<Error>>(
        &mut self,
        record: impl FnOnce(&mut Capture) -> Result<(), E>,
    ) -> Result<Node, E> {
        let (gpu, lent) = (self.stream.gpu(), self.stream.lease_for_capture()?);
        let mut capture = Capture { stream: lent.handle(), holds: Vec::new() };
        // The stream goes back to its pool, so its capture must end whatever happens.
        let record = || panic::catch_unwind(AssertUnwindSafe(|| record(&mut capture)));
        let (recorded, child) = gpu.enter()?.capture(&lent, record)?;
        let child = child.map(|raw| OwnedGraph::new(gpu, raw));
        recorded.unwrap_or_else(|payload| panic::resume_unwind(payload))?;

        let mut child = child?;
        let contents = Contents {
            label: "captured calls".into(),
            holds: capture.holds,
            ..Contents::default()
        };
        Ok(self.add(contents, Needs::ItsBuffers, |cursor, _| {
            cursor.add(|current, graph, position| {
                Ok(vec![current.add_child(graph, position, child.raw())?])
            })
        })?)
    }
}
