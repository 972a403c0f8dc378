//! Deadlines and reports for kernels that something else launches.

#![allow(unsafe_code)]

use std::mem;

use bytemuck::{Pod, Zeroable};

use super::{Behaviour, Kernel};
use crate::base::abi;
use crate::base::shape::Shape;
use crate::driver::CUfunction;
use crate::error::{Error, Result, SpinLoops};
use crate::kernel::module::Module;
use crate::launch::{Config, Cooperative, replayed_header};
use crate::primitives::barrier::{GridState, Ready};
use crate::runtime::completion::Completion;
use crate::runtime::deadline::Deadline;
use crate::runtime::device::Owner;
use crate::runtime::kernel_name::{KernelName, intern};
use crate::runtime::stream::Stream;

/// Gives a `Watch` or a `Grid` to a `__global__` function that this library does not launch. The
/// kernel takes a `gpu_sync::Handle` by value, and any launcher passes it [`as_raw`](Self::as_raw).
///
/// A handle is made for one stream, which is usually [borrowed](crate::Gpu::borrow_stream), and
/// serves any number of launches there. A stall fails that stream, as a stall in the library's own
/// launches does, until it is [acknowledged](Stream::acknowledge). The library does not see the
/// launches, so it does not count them as [waiters](crate#waiters).
///
/// It may be dropped while launches are queued. A graph's replays need it to be kept. If it is
/// dropped while its stream is being captured, its state and that stream are never released.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::{Deadline, Error, Handle};
///
/// let handle = Handle::watch(&stream, "step", Deadline::default())?;
/// let argument = handle.as_raw(); // Another library launches `step` with this, on `stream`.
/// handle.wait()?;
///
/// handle.cancel();
/// assert_eq!(handle.wait(), Err(Error::Cancelled));
/// stream.acknowledge()?;
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Debug)]
pub struct Handle {
    stream: Stream,
    raw: abi::RawHandle,
    grid: Option<Grid>,
}

#[derive(Debug)]
struct Grid {
    state: GridState,
    shape: GridShape,
}

/// The one shape in which a kernel can be launched with a grid's [`Handle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GridShape {
    /// The shape of the grid.
    pub blocks: Shape,
    /// The shape of each block.
    pub threads: Shape,
    /// The bytes of dynamic shared memory for each block, with any padding.
    pub shared_memory: usize,
}

/// The bytes of a kernel's `gpu_sync::Handle` parameter.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct RawHandle([u64; size_of::<abi::RawHandle>() / 8]);

// SAFETY: it is plain data, with the size and alignment of the kernel's parameter.
#[cfg(feature = "cudarc")]
unsafe impl cudarc::driver::DeviceRepr for RawHandle {}

impl Handle {
    /// Makes a handle for `GPU_SYNC_WATCH`, in a kernel of any shape. Reports call the kernel
    /// `name`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the stream is being captured.
    pub fn watch(stream: &Stream, name: &str, deadline: impl Into<Deadline>) -> Result<Self> {
        let kernel = KernelName::register(intern(name), SpinLoops::default());
        let launch = replayed_header(stream, kernel, deadline.into());
        let raw = abi::RawHandle { version: abi::VERSION, threads: 0, blocks: 0, launch };
        let handle = Self { stream: stream.clone(), raw, grid: None };
        // The stream may still hold its own set-up on the host, and launches must come after that.
        handle.completion().map(|_| handle)
    }

    /// Makes a handle for `GPU_SYNC_GRID`, and checks that the grid fits on the stream's SMs. This
    /// waits for a gap between waiters.
    ///
    /// Launch `function` in the handle's [`shape`](Self::shape), and with any cluster or carve-out
    /// that `config` has. In another shape, it ends at once with [`Error::InvalidPlan`].
    ///
    /// # Safety
    ///
    /// `function` is loaded in this device's primary context, and stays so during the call.
    ///
    /// # Errors
    ///
    /// - [`Error::DoesNotFit`] if the blocks cannot all be resident, or otherwise as for
    ///   [`Kernel::plan`](crate::Kernel::plan).
    /// - [`Error::Invalid`] if the stream is being captured.
    /// - [`Error::WaiterLive`] if a [waiter](crate#waiters) does not end in time.
    #[track_caller]
    pub unsafe fn grid(
        stream: &Stream,
        function: CUfunction,
        config: Config<Cooperative>,
    ) -> Result<Self> {
        let gpu = stream.gpu();
        // Loading would spoil a capture, which this refuses.
        all_work_of(stream)?;
        // SAFETY: the function is loaded during this call. The plan launches nothing, and makes no
        // call on the module when it is dropped.
        let module = unsafe { Module::of_function(gpu, "handle", function, Owner::new(gpu, ())) }?;
        let name = module.kernel_names().next().unwrap_or_default();
        let behaviour = Behaviour { cooperative: true, ..Behaviour::default() };
        let plan = Kernel::foreign(&module, name, None, behaviour)?.plan(stream, config)?;
        let blocks = plan.grid().count();
        if blocks > abi::MAX_GRID_BLOCKS.into() {
            let most = abi::MAX_GRID_BLOCKS;
            return plan
                .spec()
                .refuse(&format!("it has {blocks} blocks, but a grid can have {most}"));
        }

        // With an origin of 0, the state is all zeros between launches.
        let state = GridState::new(stream, blocks, 0, Ready::AtOnce)?;
        let launch = abi::Launch {
            counters: state.address(),
            capacity: plan.capacity(),
            ..replayed_header(stream, plan.spec().function.name, plan.spec().deadline())
        };
        let threads = plan.threads().count() as u32;
        // A launch restores the state only if every thread has made its `Grid`.
        // SAFETY: `drop` undoes this, and then keeps the state for the work that has been queued.
        unsafe { stream.zero_on_restart(state.address(), Some(state.bytes())) };
        let shape = GridShape {
            blocks: plan.grid(),
            threads: plan.threads(),
            shared_memory: plan.shared_memory(),
        };
        let raw = abi::RawHandle { version: abi::VERSION, threads, blocks, launch };
        Ok(Self { stream: stream.clone(), raw, grid: Some(Grid { state, shape }) })
    }

    /// The kernel's argument. It stays the same for the life of the handle.
    ///
    /// Each launch or replay that takes it must run on the handle's stream. Launches with one grid's
    /// handle must not overlap each other, as parallel nodes of a graph would.
    pub fn as_raw(&self) -> RawHandle {
        bytemuck::cast(self.raw)
    }

    /// The stream that it was made for.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// The shape to launch in, or `None` if it was made for a watch.
    pub fn shape(&self) -> Option<GridShape> {
        self.grid.as_ref().map(|grid| grid.shape)
    }

    /// All that has been queued on its stream so far, by any library.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the stream is being captured.
    pub fn completion(&self) -> Result<Completion> {
        all_work_of(&self.stream)
    }

    /// Waits for that [`completion`](Self::completion). [`Stream::status`] asks without waiting.
    ///
    /// # Errors
    ///
    /// The stream's failure, such as [`Error::Stalled`].
    pub fn wait(&self) -> Result<()> {
        self.completion()?.wait()
    }

    /// [Cancels](Stream::cancel) its stream, which ends the waits of every launch there.
    pub fn cancel(&self) {
        self.stream.cancel();
    }
}

fn all_work_of(stream: &Stream) -> Result<Completion> {
    stream.lend(|_| Ok::<_, Error>(()))
}

impl Drop for Handle {
    fn drop(&mut self) {
        let grid = self.grid.take();
        if self.stream.include_foreign_work().is_err() {
            // There is no telling when its launches end: a graph that is being captured may have
            // them.
            return mem::forget((self.stream.clone(), grid));
        }
        if let Some(Grid { state, .. }) = &grid {
            // SAFETY: `None` requires nothing.
            unsafe { self.stream.zero_on_restart(state.address(), None) };
        }
        self.stream.keep_alive(grid);
    }
}
