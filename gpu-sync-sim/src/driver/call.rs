//! What every driver call goes through: finding its device, being counted, and blocking as the
//! real driver would.

use std::cell::RefCell;
use std::ffi::c_int;
use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering;

use gpu_sync_sys::driver::CUresult;
use parking_lot::MutexGuard;

use crate::device::{Action, Device, Handle, Outcome, State, Stream};
use crate::signal::Signal;

/// A call that would make a stream's queue longer than this blocks.
const MAX_QUEUE_DEPTH: usize = 1024;

thread_local! {
    static CONTEXTS: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

/// Uses the calling thread's stack of current contexts. That fails while the thread ends.
pub(super) fn with_contexts<T>(apply: impl FnOnce(&mut Vec<Handle>) -> T) -> Outcome<T> {
    let result = CONTEXTS.try_with(|contexts| apply(&mut contexts.borrow_mut()));
    result.map_err(|_| CUresult::CUDA_ERROR_INVALID_CONTEXT)
}

pub(super) fn current_context() -> Outcome<Option<Handle>> {
    with_contexts(|contexts| contexts.last().copied())
}

/// A call that has not yet found its device.
#[derive(Clone, Copy)]
pub(super) struct Call {
    name: &'static str,
}

impl Call {
    pub(super) fn new(name: &'static str) -> Self {
        Self { name }
    }

    /// For a call that works even when the context is dead.
    pub(super) fn on_device(self, device: &'static Device) -> Outcome<Session> {
        let mut state = device.state.lock();
        state.ledger.admit(self.name, device.total_calls.fetch_add(1, Ordering::Relaxed) + 1)?;
        Ok(Session { name: self.name, device, state })
    }

    pub(super) fn on_ordinal(self, ordinal: c_int) -> Outcome<Session> {
        self.on_device(Device::get(ordinal).ok_or(CUresult::CUDA_ERROR_INVALID_DEVICE)?)
    }

    /// For a call on a context, which works even when that is dead.
    pub(super) fn on_device_of(self, context: Handle) -> Outcome<Session> {
        let device = context.ordinal().and_then(Device::get);
        self.on_device(device.ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?)
    }

    pub(super) fn in_current_context(self) -> Outcome<Session> {
        let context = current_context()?.ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?;
        let mut session = self.on_device_of(context)?.if_alive()?;
        session.partition(context)?;
        Ok(session)
    }

    /// For a call that needs no current context, because its object knows its own.
    pub(super) fn in_context_of(self, object: Handle) -> Outcome<Session> {
        let Some(ordinal) = object.ordinal() else { return self.in_current_context() };
        let device = Device::get(ordinal).ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)?;
        let mut session = self.on_device(device)?.if_alive()?;
        // A stream that outlives its green context is of no more use.
        if let Ok(&mut Stream { context, .. }) = session.streams.get(object) {
            session.partition(context)?;
        }
        Ok(session)
    }
}

/// A call that holds its device's lock. Each wait lets go of it, so handles can go stale.
pub(super) struct Session {
    name: &'static str,
    pub(super) device: &'static Device,
    state: MutexGuard<'static, State>,
}

impl Session {
    pub(super) fn if_alive(self) -> Outcome<Self> {
        self.fatal.map_or(Ok(self), Err)
    }

    /// Prints why the call fails, and returns `code`.
    pub(super) fn refuse(&mut self, code: CUresult, why: impl Display) -> CUresult {
        self.state.ledger.diagnose(format!("{}: {why}", self.name));
        code
    }

    pub(super) fn unsupported(&mut self, what: impl Display) -> CUresult {
        let why = format_args!("the simulator does not support {what}");
        self.refuse(CUresult::CUDA_ERROR_NOT_SUPPORTED, why)
    }

    /// Waits for something that the caller asked to wait for.
    pub(super) fn wait_for(&mut self, signal: &Signal) -> Outcome {
        self.wait_while(|_| !signal.has_fired())
    }

    /// Waits for something that the caller did not ask to wait for. Unless that is over within a
    /// few beats, as the tail of a kernel is, the call is recorded as stalled.
    pub(super) fn stall_while(&mut self, is_blocked: impl Fn(&State) -> bool) -> Outcome {
        let patience = self.beats + 2;
        self.wait_while(|state| is_blocked(state) && state.beats < patience)?;
        if is_blocked(&self.state) {
            self.state.ledger.stalled_calls.push(self.name);
        }
        self.wait_while(is_blocked)
    }

    /// Waits until all queued work has ended, and holds back launches meanwhile.
    pub(super) fn drain(&mut self) -> Outcome {
        self.draining_calls += 1;
        let outcome = self.stall_while(|state| !state.queues.is_empty());
        self.draining_calls -= 1;
        self.device.progressed.notify_all();
        outcome
    }

    /// Waits until the stream can take more work, and for a launch, until no call is draining.
    pub(super) fn wait_for_room(&mut self, stream: Handle, is_launch: bool) -> Outcome {
        self.stall_while(|state| {
            state.queues.depth(stream) >= MAX_QUEUE_DEPTH || is_launch && state.draining_calls > 0
        })
    }

    /// Waits for a launch's `end`, if the environment makes launches block.
    pub(super) fn finish_launch(&mut self, end: &Signal) -> Outcome {
        let launches_block = self.device.settings.launches_block;
        self.stall_while(|_| launches_block && !end.has_fired())
    }

    /// Queues work behind all that is in the stream, and returns the signal of its end.
    pub(super) fn enqueue(&mut self, stream: Handle, action: Action) -> Outcome<Signal> {
        if self.queues.takes_room(stream, &action) {
            self.wait_for_room(stream, false)?;
        }
        let after = self.streams.get(stream)?.idle.clone();
        self.enqueue_after(stream, after, action)
    }

    pub(super) fn enqueue_after(
        &mut self,
        handle: Handle,
        mut after: Signal,
        action: Action,
    ) -> Outcome<Signal> {
        self.forbid_capture(handle)?;
        for end in self.implicit_predecessors(handle)? {
            after = self.device.submit(&mut self.state, handle, after, Action::Await(end))?;
        }
        let done = self.device.submit(&mut self.state, handle, after, action)?;
        let stream = self.streams.get(handle)?;
        (stream.idle, stream.released) = (done.clone(), None);
        Ok(done)
    }

    /// Fails, and spoils the capture, if the stream is being captured.
    pub(super) fn forbid_capture(&mut self, stream: Handle) -> Outcome {
        let Some(capture) = &mut self.streams.get(stream)?.capture else { return Ok(()) };
        capture.is_invalid = true;
        let code = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        Err(self.refuse(code, "the stream is being captured"))
    }

    fn wait_while(&mut self, is_blocked: impl Fn(&State) -> bool) -> Outcome {
        let progressed = &self.device.progressed;
        progressed.wait_while(&mut self.state, |state| state.fatal.is_none() && is_blocked(state));
        self.fatal.map_or(Ok(()), Err)
    }
}

impl Deref for Session {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Session {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
