//! The fiber that runs one CUDA thread, and the switch between it and the scheduler.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::GridInputs;
use super::stack::Stack;
use crate::image::abi::{Machine, Request};

thread_local! {
    /// The machine of the fiber that this OS thread is running, or null.
    static RUNNING: Cell<*const Machine> = const { Cell::new(ptr::null()) };
}

/// What a CUDA thread asks of the simulator when it suspends itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct ThreadRequest {
    pub(super) kind: Request,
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
                // SAFETY: this runs inside `resume`, whose caller keeps `inputs` alive and has
                // exclusive use of the machine. The launch requires parameters with which the entry
                // is sound.
                unsafe {
                    (*machine).fiber = ptr::from_ref(yielder).cast();
                    (*machine).suspend = Some(suspend);
                    entry(parameters);
                }
            });
        Self { coroutine: Some(coroutine), machine, index, stack_limit }
    }

    /// Gives the thread the reply to its last request, and runs it until its next request or its
    /// end.
    ///
    /// # Safety
    ///
    /// The `GridInputs` that the fiber was made with are alive, the image's machine describes this
    /// thread's block, and no other OS thread uses that machine.
    #[inline]
    pub(super) unsafe fn resume(&mut self, reply: u64) -> Option<ThreadRequest> {
        // SAFETY: the inputs keep the image and its machine loaded, and no other OS thread uses the
        // machine.
        unsafe {
            (*self.machine).thread = self.index;
            (*self.machine).stack_limit = self.stack_limit;
        }
        let coroutine = self.coroutine.as_mut()?;
        RUNNING.set(self.machine);
        let result = coroutine.resume(reply);
        RUNNING.set(ptr::null());
        match result {
            CoroutineResult::Yield(request) => Some(request),
            CoroutineResult::Return(()) => None,
        }
    }

    /// Ends the thread without unwinding, and returns its stack.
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

/// Leaves the running fiber for good, with the given request as its last. Returns only if no fiber
/// is running.
///
/// # Safety
///
/// The request is a fault, so that the fiber is never resumed.
#[cfg(target_os = "linux")]
pub(super) unsafe fn abandon_running(ThreadRequest { kind, value, mask, source }: ThreadRequest) {
    let machine = RUNNING.get();
    if !machine.is_null() {
        // SAFETY: while a kernel's code runs, its machine holds its yielder.
        unsafe { suspend((*machine).fiber, kind, value, mask, source) };
    }
}

/// # Safety
///
/// `fiber` is the yielder of the coroutine that calls this.
unsafe extern "C" fn suspend(
    fiber: *const c_void,
    kind: Request,
    value: u64,
    mask: u32,
    source: u32,
) -> u64 {
    // SAFETY: a yielder lives as long as its coroutine runs.
    let yielder = unsafe { &*fiber.cast::<Yielder<u64, ThreadRequest>>() };
    yielder.suspend(ThreadRequest { kind, value, mask, source })
}
