//! What every driver call goes through.

pub(crate) mod argument;
mod guard;
pub(crate) mod thread_state;

use std::ffi::c_int;

use gpu_sync_sys::driver::CUresult;

pub(crate) use self::guard::DeviceGuard;
use self::thread_state::current_context;
use crate::base::{DriverResult, Handle};
use crate::device::Device;
use crate::device::objects::Stream;

/// A call that has not yet found its device.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    name: &'static str,
}

impl Call {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name }
    }

    /// For a call that works even when the context is dead.
    pub(crate) fn on_device(self, device: &'static Device) -> DriverResult<DeviceGuard> {
        DeviceGuard::lock(self.name, device)
    }

    pub(crate) fn on_ordinal(self, ordinal: c_int) -> DriverResult<DeviceGuard> {
        self.on_device(Device::get(ordinal).ok_or(CUresult::CUDA_ERROR_INVALID_DEVICE)?)
    }

    /// For a call on a context, which works even when that is dead.
    pub(crate) fn on_device_of(self, context: Handle) -> DriverResult<DeviceGuard> {
        let device = context.ordinal().and_then(Device::get);
        self.on_device(device.ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?)
    }

    pub(crate) fn in_current_context(self) -> DriverResult<DeviceGuard> {
        let context = current_context()?.ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?;
        let mut guard = self.on_device_of(context)?.if_alive()?;
        guard.partition(context)?;
        Ok(guard)
    }

    /// For a call that needs no current context, because its object knows its own.
    pub(crate) fn in_context_of(self, object: Handle) -> DriverResult<DeviceGuard> {
        let Some(ordinal) = object.ordinal() else { return self.in_current_context() };
        let device = Device::get(ordinal).ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)?;
        let mut guard = self.on_device(device)?.if_alive()?;
        // A stream that outlives its green context is of no more use.
        if let Ok(&mut Stream { context, .. }) = guard.streams.get(object) {
            guard.partition(context)?;
        }
        Ok(guard)
    }
}
