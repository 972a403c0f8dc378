//! User objects, by which a graph owns what its nodes use.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use gpu_sync_sys::driver::{CUhostFn, CUuserObject, CUuserObject_flags, CUuserObjectRetain_flags};

use crate::base::{Handle, Outcome};
use crate::device::objects::{CallerReferences, UserObject};
use crate::driver::call::argument::{INVALID_VALUE, Out, require};
use crate::driver::call::{Call, Session};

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
) -> Outcome {
    let mut session = call.in_current_context()?;
    let destructor = destructor.ok_or(INVALID_VALUE)?;
    check_count(count)?;
    require(flags == CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0)?;
    out.set_with(|| {
        let handle = session.new_handle();
        let device = session.device;
        let argument = argument.expose_provenance();
        let object = UserObject::new(move || {
            // SAFETY: `cuUserObjectCreate`'s caller lets any thread call `destructor` once after
            // the last reference is released, which is when `UserObject` runs this closure.
            unsafe { destructor(ptr::with_exposed_provenance_mut(argument)) };
            let _ = device.state.lock().user_objects.remove(handle);
        });
        session.user_objects.insert(handle, CallerReferences::new(object, count));
        Ok(handle.pointer())
    })
}

pub(crate) fn release(call: Call, object: Handle, count: c_uint) -> Outcome {
    let mut session = call.in_context_of(object)?;
    check_count(count)?;
    give_up(&mut session, object, count)
}

/// A graph lets go of all its references at once, so it need not count them.
pub(crate) fn retain_in_graph(
    call: Call,
    graph: Handle,
    object: Handle,
    count: c_uint,
    flags: c_uint,
) -> Outcome {
    let mut session = call.in_context_of(graph)?;
    let is_move = flags == CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE.0;
    require(is_move || flags == 0)?;
    check_count(count)?;
    session.graphs.get(graph)?;
    let share = session.user_objects.get(object)?.object()?;
    if is_move {
        give_up(&mut session, object, count)?;
    }
    session.graphs.get(graph)?.user_objects.push(share);
    Ok(())
}

fn give_up(session: &mut Session, object: Handle, count: c_uint) -> Outcome {
    if session.user_objects.get(object)?.release(count) {
        return Ok(());
    }
    Err(session.refuse(INVALID_VALUE, "the caller does not own that many references"))
}

fn check_count(count: c_uint) -> Outcome {
    require((1..=c_int::MAX.cast_unsigned()).contains(&count))
}
