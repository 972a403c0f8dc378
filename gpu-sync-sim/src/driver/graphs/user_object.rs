//! User objects, by which a graph owns what its nodes use.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use gpu_sync_sys::driver::{CUhostFn, CUuserObject, CUuserObject_flags, CUuserObjectRetain_flags};

use crate::base::{DriverResult, Handle};
use crate::device::objects::{CallerReferences, UserObject};
use crate::driver::call::argument::{INVALID_VALUE, Out, require};
use crate::driver::call::{Call, DeviceGuard};

/// # Safety
///
/// Any thread may call `destructor` once with `argument`, when the last reference has gone.
pub(crate) unsafe fn create(
    call: Call,
    out: Out<CUuserObject>,
    argument: *mut c_void,
    destructor: CUhostFn,
    count: c_uint,
    flags: c_uint,
) -> DriverResult {
    let mut guard = call.in_current_context()?;
    let destructor = destructor.ok_or(INVALID_VALUE)?;
    check_count(count)?;
    require(flags == CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0)?;
    out.set_with(|| {
        let handle = guard.new_handle();
        let device = guard.device;
        let argument = argument.expose_provenance();
        let object = UserObject::new(move || {
            // SAFETY: `cuUserObjectCreate`'s caller lets any thread call `destructor` once after
            // the last reference is released, which is when `UserObject` runs this closure.
            unsafe { destructor(ptr::with_exposed_provenance_mut(argument)) };
            let _ = device.state.lock().user_objects.remove(handle);
        });
        guard.user_objects.insert(handle, CallerReferences::new(object, count));
        Ok(handle.pointer())
    })
}

pub(crate) fn release(call: Call, object: Handle, count: c_uint) -> DriverResult {
    let mut guard = call.in_context_of(object)?;
    check_count(count)?;
    release_references(&mut guard, object, count)
}

/// A graph releases all its references at once, so one `Arc` stands for all `count` of them.
pub(crate) fn retain_in_graph(
    call: Call,
    graph: Handle,
    object: Handle,
    count: c_uint,
    flags: c_uint,
) -> DriverResult {
    let mut guard = call.in_context_of(graph)?;
    let is_move = flags == CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE.0;
    require(is_move || flags == 0)?;
    check_count(count)?;
    guard.graphs.get(graph)?;
    let reference = guard.user_objects.get(object)?.object()?;
    if is_move {
        release_references(&mut guard, object, count)?;
    }
    guard.graphs.get(graph)?.user_objects.push(reference);
    Ok(())
}

fn release_references(guard: &mut DeviceGuard, object: Handle, count: c_uint) -> DriverResult {
    if guard.user_objects.get(object)?.release(count) {
        return Ok(());
    }
    Err(guard.refuse(INVALID_VALUE, "the caller does not own that many references"))
}

fn check_count(count: c_uint) -> DriverResult {
    require((1..=c_int::MAX.cast_unsigned()).contains(&count))
}
