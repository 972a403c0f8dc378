//! A resident block, and running it for one time slice.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::Arc;

use gpu_sync_sys::driver::CUresult;

use super::child::{ChildQueue, LaunchStatus};
use super::fiber::{Fiber, ThreadRequest};
use super::stack::{self, Stacks};
use super::sync::{BlockSync, ReadyThread};
use super::{Fault, GridInputs, coordinates};
use crate::base::{RawBytes, UNWRITTEN};
use crate::hardware::profile::WARP_SIZE;
use crate::image::abi::{BlockRegisters, ChildLaunch, Request};

/// Why a block's time slice ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SliceEnd {
    /// The slice's steps ran out, with this many threads still runnable.
    Preempted {
        threads: usize,
    },
    /// The block is polling memory or the clock. `synchronized` tells whether any thread did more
    /// than poll, such as reach a barrier or exit.
    Waiting {
        synchronized: bool,
    },
    /// The block triggered programmatic dependent launch for the first time.
    Triggered,
    Ended,
}

pub(super) struct Block {
    /// A thread has a fiber, and so a stack, only from its first step to its last.
    fibers: Vec<Option<Fiber>>,
    sync: BlockSync,
    /// The threads that have polled in this slice, and resume in the next.
    polling: Vec<usize>,
    registers: BlockRegisters,
    /// The memory of the image's `__shared__` variables. All blocks use it, so `saved_shared` is
    /// copied in for each slice, and out again afterwards.
    shared_segment: *mut [u8],
    saved_shared: Box<[u8]>,
    _dynamic_shared: RawBytes,
    has_triggered: bool,
    inputs: Arc<GridInputs>,
}

impl Block {
    pub(super) fn new(
        inputs: Arc<GridInputs>,
        rank: u64,
        sm: u32,
        last_thread_first: bool,
    ) -> Result<Self, Fault> {
        let shape = inputs.shape;
        let threads = shape.threads() as usize;
        let (dynamic_shared, shared_segment) = RawBytes::new(shape.dynamic_shared_bytes as usize)
            .zip(inputs.kernel.image.shared_segment())
            .ok_or_else(Fault::out_of_host_memory)?;
        let mut sync = BlockSync::new(threads);
        if last_thread_first {
            sync.ready.make_contiguous().reverse();
        }
        Ok(Self {
            fibers: (0..threads).map(|_| None).collect(),
            sync,
            polling: Vec::new(),
            registers: BlockRegisters {
                index: shape.block_index(rank),
                size: shape.block,
                grid_size: shape.grid,
                cluster_size: shape.cluster,
                sm,
                dynamic_shared_bytes: shape.dynamic_shared_bytes,
                dynamic_shared: dynamic_shared.as_ptr(),
                nanoseconds: 0,
                predecessor_runs: 0,
                has_host_atomics: inputs.has_host_atomics.into(),
            },
            shared_segment,
            saved_shared: vec![UNWRITTEN; shared_segment.len()].into(),
            _dynamic_shared: dynamic_shared,
            has_triggered: false,
            inputs,
        })
    }

    pub(super) fn has_triggered(&self) -> bool {
        self.has_triggered
    }

    /// Runs threads until all of them wait or have exited, or they have taken `steps` in all.
    pub(super) fn run_slice(
        &mut self,
        steps: u32,
        nanoseconds: u64,
        stacks: &mut Stacks,
        child_queue: &mut ChildQueue,
    ) -> Result<SliceEnd, Fault> {
        let predecessor_runs = !self.inputs.predecessor.has_fired();
        let predecessor_runs = predecessor_runs.into();
        let machine = self.inputs.kernel.image.machine();
        // SAFETY: `inputs` keeps the image loaded, and only the device's thread runs the image. The
        // segment is thread-local, and `Block` is not `Send`, so it is still this thread's.
        unsafe {
            (*machine).block = BlockRegisters { nanoseconds, predecessor_runs, ..self.registers };
            (*machine).steps_left = steps.into();
            (*self.shared_segment).copy_from_slice(&self.saved_shared);
        }
        let slice_end = self.run_threads(stacks, child_queue);
        // SAFETY: the image is still loaded, and every fiber is suspended, so nothing else uses the
        // machine or the segment.
        unsafe {
            self.saved_shared.copy_from_slice(&*self.shared_segment);
            // The image's static destructors count steps too, but run on no fiber, so they must
            // never be preempted.
            (*machine).steps_left = i64::MAX;
            (*machine).stack_limit = 0;
        }
        slice_end.map_err(|Fault { code, message }| {
            let kernel = self.inputs.kernel.short_name();
            let index = self.registers.index;
            let child = if self.inputs.kernel.is_child { "a descendant of " } else { "" };
            Fault::new(code, format!("{child}`{kernel}`, block {index:?}: {message}"))
        })
    }

    fn run_threads(
        &mut self,
        stacks: &mut Stacks,
        child_queue: &mut ChildQueue,
    ) -> Result<SliceEnd, Fault> {
        self.sync.ready.extend(self.polling.drain(..).map(ReadyThread::new));
        let mut synchronized = false;
        while let Some(ReadyThread { thread, reply }) = self.sync.ready.pop_front() {
            let Some(request) = self.resume(thread, reply, stacks)? else {
                self.sync.exit(thread);
                synchronized = true;
                continue;
            };
            synchronized |= request.kind != Request::Poll;
            if let Some(slice_end) = self.handle_request(thread, request, child_queue)? {
                return Ok(slice_end);
            }
        }
        if self.sync.all_have_exited() {
            Ok(SliceEnd::Ended)
        } else if self.polling.is_empty() {
            let message = format!("deadlock: {}", self.sync.describe_deadlock());
            Err(Fault::new(CUresult::CUDA_ERROR_LAUNCH_TIMEOUT, message))
        } else {
            Ok(SliceEnd::Waiting { synchronized })
        }
    }

    /// Runs a thread until its next request, or returns `None` if it exits first.
    fn resume(
        &mut self,
        thread: usize,
        reply: u64,
        stacks: &mut Stacks,
    ) -> Result<Option<ThreadRequest>, Fault> {
        let fiber = match &mut self.fibers[thread] {
            Some(fiber) => fiber,
            unstarted => {
                let stack = stacks.take().ok_or_else(Fault::out_of_host_memory)?;
                let index = coordinates(thread as u64, self.registers.size);
                unstarted.insert(Fiber::new(&self.inputs, index, stack))
            }
        };
        // SAFETY: `self.inputs` is alive, and `run_slice` has set up the machine for this block.
        let request = unsafe { fiber.resume(reply) };
        if request.is_none()
            && let Some(stack) = fiber.take_stack()
        {
            stacks.give_back(stack);
        }
        Ok(request)
    }

    /// Handles a thread's request. Returns `Some` if that ends the time slice.
    fn handle_request(
        &mut self,
        thread: usize,
        request: ThreadRequest,
        child_queue: &mut ChildQueue,
    ) -> Result<Option<SliceEnd>, Fault> {
        let fault = |code, what: &str| Err(Fault::new(code, format!("thread {thread} {what}")));
        let ready = &mut self.sync.ready;
        match request.kind {
            Request::Poll => self.polling.push(thread),
            Request::Preempt => {
                ready.push_back(ReadyThread::new(thread));
                return Ok(Some(SliceEnd::Preempted { threads: ready.len() }));
            }
            Request::ReleaseDependents => {
                ready.push_front(ReadyThread::new(thread));
                let is_first = !std::mem::replace(&mut self.has_triggered, true);
                return Ok(is_first.then_some(SliceEnd::Triggered));
            }
            Request::SetCondition => {
                let conditions = self.inputs.conditions.as_ref();
                if !conditions.is_some_and(|values| values.set(request.value, request.mask)) {
                    let what = format!("set the condition {:#x} outside its graph", request.value);
                    return fault(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, &what);
                }
                ready.push_front(ReadyThread::new(thread));
            }
            Request::LaunchChild => {
                // SAFETY: `launch_child` passes a record that lies on the suspended thread's stack.
                let launch = unsafe {
                    &*ptr::with_exposed_provenance::<ChildLaunch>(request.value as usize)
                };
                // SAFETY: `launch_child` fills the record with parameters of the type that the
                // entry takes.
                match unsafe { child_queue.push(&self.inputs.kernel, launch) }? {
                    // The parent thread waits for the next slice, so that the child can overtake
                    // it.
                    LaunchStatus::Launched if launch.is_tail == 0 => self.polling.push(thread),
                    status => ready.push_front(ReadyThread { thread, reply: status as u64 }),
                }
            }
            Request::Barrier => self.sync.arrive_at_barrier(thread, request.value),
            Request::Trap => return fault(CUresult::CUDA_ERROR_LAUNCH_FAILED, "trapped"),
            Request::Assert => {
                let text = ptr::with_exposed_provenance::<c_char>(request.value as usize);
                // SAFETY: the runtime passes a string that lies on the suspended thread's stack.
                let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
                return fault(CUresult::CUDA_ERROR_ASSERT, &format!("failed the assertion {text}"));
            }
            Request::StackOverflow => {
                let what = format!("needs more than {} KiB of stack", stack::USABLE_BYTES >> 10);
                return fault(CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR, &what);
            }
            Request::BadAddress => {
                let what = format!("used the bad address {:#x}", request.value);
                return fault(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, &what);
            }
            Request::BadInstruction => {
                let what = "divided an integer by zero, or did something else that is undefined";
                return fault(CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION, what);
            }
            _ if request.mask >> (thread as u32 % WARP_SIZE) & 1 == 0 => {
                let what = format!("is not in the mask {:#010x} that it passed", request.mask);
                return fault(CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION, &what);
            }
            _ => self.sync.arrive_in_warp(thread, request),
        }
        Ok(None)
    }
}
