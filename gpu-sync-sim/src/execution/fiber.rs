//! One CUDA thread, and the switch between it and the simulator.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::GridInputs;
use super::stack::Stack;
use crate::image::abi::{Machine, Request};

thread_local! {
    /// The machine of the fiber that this OS thread is in, or null.
    static RUNNING: Cell<*const Machine> = const { Cell::new(ptr::null()) };
}

/// A request with its operands.
#[derive(Clone, Copy, Debug)]
pub(super) struct ThreadRequest {
    pub(super) request: Request,
    pub(super) value: u64,
    /// The lanes that take part in a warp operation.
    pub(super) mask: u32,
    /// The lane that a shuffle reads.
    pub(super) source: u32,
}

pub(super) struct Fiber {
    /// Present until the stack is taken back.
    coroutine: Option<Coroutine<u64, ThreadRequest, (), Stack>>,
    machine: *mut Machine,
    index: [u32; 3],
    stack_limit: usize,
}

impl Fiber {
    pub(super) fn new(inputs: &GridInputs, index: [u32; 3], stack: Stack) -> Self {
        let kernel = &inputs.kernel;
        let parameters = inputs.parameters.as_ptr();
        let machine = kernel.image.machine();
        let entry = kernel.entry;
        let stack_limit = stack.checked_limit();
        let coroutine =
            Coroutine::with_stack(stack, move |yielder: &Yielder<u64, ThreadRequest>, _| {
                // SAFETY: this runs inside `resume`, whose caller keeps the invocation alive and the
                // machine to itself. Whoever launched the kernel vouched for its parameters.
                unsafe {
                    (*machine).fiber = ptr::from_ref(yielder).cast();
                    (*machine).suspend = Some(suspend);
                    entry(parameters);
                }
            });
        Self { coroutine: Some(coroutine), machine, index, stack_limit }
    }

    /// Gives the thread the reply to its last call, and runs it until its next call or its end.
    ///
    /// # Safety
    ///
    /// The invocation is alive, its image's machine describes this thread's block, and no other
    /// OS thread uses that machine.
    #[inline]
    pub(super) unsafe fn resume(&mut self, reply: u64) -> Option<ThreadRequest> {
        // SAFETY: the caller's conditions.
        unsafe {
            (*self.machine).thread = self.index;
            (*self.machine).stack_limit = self.stack_limit;
        }
        let coroutine = self.coroutine.as_mut()?;
        RUNNING.set(self.machine);
        let result = coroutine.resume(reply);
        RUNNING.set(ptr::null());
        match result {
            CoroutineResult::Yield(call) => Some(call),
            CoroutineResult::Return(()) => None,
        }
    }

    /// Ends the thread wherever it is.
    pub(super) fn take_stack(&mut self) -> Option<Stack> {
        let mut coroutine = self.coroutine.take()?;
        // SAFETY: the Rust frames on its stack own nothing, and a GPU runs no destructors either.
        unsafe { coroutine.force_reset() };
        Some(coroutine.into_stack())
    }
}

impl Drop for Fiber {
    /// The coroutine's own drop would unwind through the kernel.
    fn drop(&mut self) {
        self.take_stack();
    }
}

/// Leaves the running fiber for good, with `call` as its last. Returns only if no fiber runs.
///
/// # Safety
///
/// `call` is a fault, so that the fiber is never resumed.
#[cfg(target_os = "linux")]
pub(super) unsafe fn abandon_running(
    ThreadRequest { request, value, mask, source }: ThreadRequest,
) {
    let machine = RUNNING.get();
    if !machine.is_null() {
        // SAFETY: while a kernel's code runs, its machine holds its yielder.
        unsafe { suspend((*machine).fiber, request, value, mask, source) };
    }
}

/// # Safety
///
/// `fiber` is the yielder of the coroutine that calls this.
unsafe extern "C" fn suspend(
    fiber: *const c_void,
    request: Request,
    value: u64,
    mask: u32,
    source: u32,
) -> u64 {
    // SAFETY: a yielder lives as long as its coroutine runs.
    let yielder = unsafe { &*fiber.cast::<Yielder<u64, ThreadRequest>>() };
    yielder.suspend(ThreadRequest { request, value, mask, source })
}
