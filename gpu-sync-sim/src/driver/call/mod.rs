//! What every driver call goes through.
//!
//! The call's [`argument`]s are converted to safe types. Its body gets a [`Call`], which finds the
//! device from an ordinal, a handle or the [`thread_state`], and locks it. The resulting
//! [`DeviceGuard`] gives access to the device's state, and blocks where the real driver would.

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

/// A driver call that has not yet locked its device.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    name: &'static str,
}

impl Call {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name }
    }

    /// Locks `device`, even if its context has been killed.
    pub(crate) fn on_device(self, device: &'static Device) -> DriverResult<DeviceGuard> {
        DeviceGuard::lock(self.name, device)
    }

    pub(crate) fn on_ordinal(self, ordinal: c_int) -> DriverResult<DeviceGuard> {
        self.on_device(Device::get(ordinal).ok_or(CUresult::CUDA_ERROR_INVALID_DEVICE)?)
    }

    /// Locks the device of `context`, even if the context has been killed.
    pub(crate) fn on_device_of(self, context: Handle) -> DriverResult<DeviceGuard> {
        let device = context.ordinal().and_then(Device::get);
        self.on_device(device.ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?)
    }

    /// Locks the device of the current context, which must be alive.
    pub(crate) fn in_current_context(self) -> DriverResult<DeviceGuard> {
        let context = current_context()?.ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?;
        let mut guard = self.on_device_of(context)?.if_alive()?;
        guard.partition(context)?;
        Ok(guard)
    }

    /// Locks the device that owns `object`, which needs no current context. A null handle means the
    /// current context.
    pub(crate) fn in_context_of(self, object: Handle) -> DriverResult<DeviceGuard> {
        let Some(ordinal) = object.ordinal() else { return self.in_current_context() };
        let device = Device::get(ordinal).ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)?;
        let mut guard = self.on_device(device)?.if_alive()?;
        // A stream cannot be used after its green context is destroyed.
        if let Ok(&mut Stream { context, .. }) = guard.streams.get(object) {
            guard.partition(context)?;
        }
        Ok(guard)
    }
}
