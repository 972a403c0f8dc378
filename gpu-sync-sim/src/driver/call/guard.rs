//! The lock that a driver call holds on its device, and the ways in which the call can block.

use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering;
use std::thread;

use gpu_sync_sys::driver::CUresult;
use parking_lot::MutexGuard;

use super::thread_state::{
    CAPTURE_MODE, GLOBAL, LAST_DEVICE, RELAXED, THREAD_LOCAL, current_context,
};
use crate::base::{DriverResult, Handle, Latch};
use crate::device::objects::Stream;
use crate::device::work::Command;
use crate::device::{Device, State};

/// A call that would make a stream's queue longer than this blocks.
const MAX_QUEUE_DEPTH: usize = 1024;

/// A driver call's lock on its device's [`State`]. Every wait releases the lock, so a handle must
/// be looked up again afterwards.
pub(crate) struct DeviceGuard {
    name: &'static str,
    pub(crate) device: &'static Device,
    state: MutexGuard<'static, State>,
}

impl DeviceGuard {
    /// Takes the device's lock and counts the call. Fails if a test has injected a failure here.
    pub(super) fn lock(name: &'static str, device: &'static Device) -> DriverResult<Self> {
        LAST_DEVICE.set(Some(device.ordinal));
        let mut state = device.state.lock();
        state.call_log.record(name, device.total_calls.fetch_add(1, Ordering::Relaxed) + 1)?;
        Ok(Self { name, device, state })
    }

    /// Fails with the sticky error if the context has been killed.
    pub(crate) fn if_alive(self) -> DriverResult<Self> {
        self.sticky_error.map_or(Ok(self), Err)
    }

    /// Prints why the call fails, and returns `code`.
    pub(crate) fn refuse(&mut self, code: CUresult, why: impl Display) -> CUresult {
        self.state.call_log.diagnose(format!("{}: {why}", self.name));
        code
    }

    pub(crate) fn unsupported(&mut self, what: impl Display) -> CUresult {
        let why = format_args!("the simulator does not support {what}");
        self.refuse(CUresult::CUDA_ERROR_NOT_SUPPORTED, why)
    }

    /// Waits for `latch`, in a call that is meant to block, such as `cuStreamSynchronize`.
    pub(crate) fn wait_for(&mut self, latch: &Latch) -> DriverResult {
        self.wait_while(|_| !latch.has_fired())?;
        self.query(latch);
        Ok(())
    }

    /// Returns whether `latch` has fired. If so, the host now knows all that happened before it.
    pub(crate) fn query(&self, latch: &Latch) -> bool {
        latch.clock().inspect(|clock| self.device.host_clock.learn(clock)).is_some()
    }

    /// Waits in a call that the program does not expect to block, such as `cuMemFree`. If the wait
    /// outlasts two heartbeats, which gives a kernel that is about to end time to do so, the call
    /// is logged as stalled.
    pub(crate) fn stall_while(&mut self, is_blocked: impl Fn(&State) -> bool) -> DriverResult {
        let deadline = self.heartbeats + 2;
        self.wait_while(|state| is_blocked(state) && state.heartbeats < deadline)?;
        if is_blocked(&self.state) {
            self.state.call_log.stalled_calls.push(self.name);
        }
        self.wait_while(is_blocked)
    }

    /// Waits until all of the device's work has ended, and blocks launches meanwhile.
    pub(crate) fn drain(&mut self) -> DriverResult {
        self.draining_calls += 1;
        let result = self.stall_while(|state| !state.queues.is_empty());
        self.draining_calls -= 1;
        let host = &self.device.host_clock;
        self.state
            .streams
            .values_mut()
            .filter_map(|stream| stream.work_done.clock())
            .for_each(|clock| host.learn(clock));
        self.device.progressed.notify_all();
        result
    }

    /// Waits until the stream's queue has a free slot. A launch also waits until no call is in
    /// [`Self::drain`].
    pub(crate) fn wait_for_slot(&mut self, stream: Handle, is_launch: bool) -> DriverResult {
        self.stall_while(|state| {
            state.queues.depth(stream) >= MAX_QUEUE_DEPTH || is_launch && state.draining_calls > 0
        })
    }

    /// Under `CUDA_LAUNCH_BLOCKING`, waits for the launch's `end`.
    pub(crate) fn finish_launch(&mut self, end: &Latch) -> DriverResult {
        let launches_block = self.device.settings.launches_block;
        self.stall_while(|_| launches_block && !end.has_fired())?;
        if launches_block {
            self.query(end);
        }
        Ok(())
    }

    /// Queues a command at the end of the stream. Returns a latch that fires when the command ends.
    pub(crate) fn enqueue(&mut self, stream: Handle, command: Command) -> DriverResult<Latch> {
        if self.queues.takes_slot(stream, &command) {
            self.wait_for_slot(stream, false)?;
        }
        let after = self.streams.get(stream)?.work_done.clone();
        self.enqueue_after(stream, after, command)
    }

    /// Like [`Self::enqueue`], but the command waits for `after`, and the call never blocks.
    pub(crate) fn enqueue_after(
        &mut self,
        handle: Handle,
        mut after: Latch,
        command: Command,
    ) -> DriverResult<Latch> {
        self.forbid_capture(handle)?;
        for end in self.implicit_predecessors(handle)? {
            after = self.device.submit(&mut self.state, handle, after, Command::Await(end))?;
        }
        let done = self.device.submit(&mut self.state, handle, after, command)?;
        let stream = self.streams.get(handle)?;
        stream.work_done = done.clone();
        stream.triggered = None;
        Ok(done)
    }

    /// Fails, and invalidates the capture, if the stream is being captured.
    pub(crate) fn forbid_capture(&mut self, stream: Handle) -> DriverResult {
        let Some(capture) = &mut self.streams.get(stream)?.capture else { return Ok(()) };
        capture.is_invalid = true;
        let code = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        Err(self.refuse(code, "the stream is being captured"))
    }

    /// Guards a call that CUDA deems unsafe during any stream's capture. If the capture modes
    /// forbid the call, it fails, and each capture that forbids it is invalidated.
    pub(crate) fn if_captures_allow(mut self) -> DriverResult<Self> {
        if CAPTURE_MODE.get() == RELAXED {
            return Ok(self);
        }
        let mut is_forbidden = false;
        for capture in self.streams.values_mut().filter_map(|stream| stream.capture.as_mut()) {
            if capture.mode == GLOBAL
                || capture.mode == THREAD_LOCAL && capture.thread == thread::current().id()
            {
                capture.is_invalid = true;
                is_forbidden = true;
            }
        }
        if is_forbidden {
            let why = "a stream is being captured, and this thread's capture mode is not relaxed";
            return Err(self.refuse(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, why));
        }
        Ok(self)
    }

    /// The context in which a stream's work runs. For the null stream, that is the current context.
    pub(crate) fn context_of(&mut self, stream: Handle) -> DriverResult<Handle> {
        let own = self.streams.get(stream)?.context;
        if stream != Handle::NULL {
            return Ok(own);
        }
        let current = current_context()?.ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?;
        let is_this_device = current.ordinal() == own.ordinal();
        is_this_device.then_some(current).ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)
    }

    /// The unfinished work that a new command in `stream` must wait for, because the null stream
    /// and blocking streams synchronise with each other. Fails, and invalidates the capture, if one
    /// of those blocking streams is being captured.
    pub(crate) fn implicit_predecessors(&mut self, stream: Handle) -> DriverResult<Vec<Latch>> {
        let mut ends = Vec::new();
        if stream == Handle::NULL {
            if self.captures_a_blocking_stream() {
                let captures = self.blocking_streams().filter_map(|stream| stream.capture.as_mut());
                captures.for_each(|capture| capture.is_invalid = true);
                return Err(self.refuse(
                    CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                    "a blocking stream is being captured",
                ));
            }
            ends.extend(self.blocking_streams().map(|stream| stream.work_done.clone()));
        } else if self.streams.get(stream)?.is_blocking {
            ends.push(self.streams.get(Handle::NULL)?.work_done.clone());
        }
        // Finished work needs no wait. That it comes first is told to the host, and so to the
        // command.
        ends.retain(|end| !self.query(end));
        Ok(ends)
    }

    pub(crate) fn captures_a_blocking_stream(&mut self) -> bool {
        self.blocking_streams().any(|stream| stream.capture.is_some())
    }

    fn blocking_streams(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.streams.values_mut().filter(|stream| stream.is_blocking)
    }

    fn wait_while(&mut self, is_blocked: impl Fn(&State) -> bool) -> DriverResult {
        let progressed = &self.device.progressed;
        progressed
            .wait_while(&mut self.state, |state| state.sticky_error.is_none() && is_blocked(state));
        self.sticky_error.map_or(Ok(()), Err)
    }
}

impl Deref for DeviceGuard {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for DeviceGuard {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
