//! Kernels that stay on the device and answer requests.

use std::ffi::c_void;
use std::mem::{self, MaybeUninit};
use std::sync::Arc;

use gpu_sync::Quiesced;
use gpu_sync::untyped::{Element, Service};

use crate::argument::{gpu_sync_call, gpu_sync_element};
use crate::boundary::{self, create, guard, invalid};
use crate::report::gpu_sync_status;
use crate::time::gpu_sync_deadline;

/// A kernel that answers requests with no launch. It has its buffers until it is destroyed.
pub struct gpu_sync_service(Arc<Service>);

/// Keeps a service off the device, until it is destroyed.
pub struct gpu_sync_quiesced {
    /// It borrows from the service, and so is dropped first.
    _guard: Quiesced<'static>,
    _service: Arc<Service>,
}

impl Drop for gpu_sync_service {
    fn drop(&mut self) {
        // A `gpu_sync_quiesced` may keep the service itself for longer.
        self.0.stop();
    }
}

/// Starts a kernel that takes a `Request`, after the work that is queued on its plan's stream. Its
/// failure fails that stream. Any memory of your own must last until it has been quiesced for the
/// last time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_service_start(
    call: Option<&gpu_sync_call>,
    result: Option<&mut MaybeUninit<Box<gpu_sync_service>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(call);
        // SAFETY: by the contract, the call is valid. A C program vouches for its own kernels.
        unsafe {
            let (plan, arguments) = call.convert()?;
            Ok(gpu_sync_service(Arc::new(
                plan.plan.start_service(&plan.stream.stream, &arguments)?,
            )))
        }
    })
}

/// Sends a request, and waits for its answer. The two types are checked against the kernel's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_service_request(
    service: Option<&gpu_sync_service>,
    request: *const c_void,
    request_type: gpu_sync_element,
    answer: *mut c_void,
    answer_type: gpu_sync_element,
    deadline: gpu_sync_deadline,
) -> gpu_sync_status {
    guard(|| {
        require!(service);
        let given = [request_type.convert()?, answer_type.convert()?];
        let taken = service.0.types();
        if !(given[0].suits(taken[0]) && given[1].suits(taken[1])) {
            return Err(invalid(format_args!(
                "the kernel takes a Request<{}, {}>, not <{}, {}>",
                taken[0], taken[1], given[0], given[1]
            )));
        }
        let [request_bytes, answer_bytes] = given.map(Element::size);
        if answer.is_null() && answer_bytes > 0 {
            return Err(boundary::null("answer"));
        }
        // SAFETY: by the contract, both have that many bytes, and the deadline's file is null or a
        // string. The request is no longer borrowed when the answer is, so they may be the same
        // bytes.
        unsafe {
            let request = boundary::array("request", request.cast(), request_bytes)?;
            let answered =
                deadline.apply(|deadline| Ok(service.0.request(request, deadline)?))?;
            boundary::bytes_mut("answer", answer, answer_bytes)?.copy_from_slice(&answered);
        }
        Ok(())
    })
}

/// Makes the kernel leave the device, as before a `cudaFree`. Requests wait until the result is
/// destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_service_quiesce(
    service: Option<&gpu_sync_service>,
    deadline: gpu_sync_deadline,
    result: Option<&mut MaybeUninit<Box<gpu_sync_quiesced>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(service);
        // SAFETY: by the contract, its file is null or a string.
        let guard = unsafe { deadline.apply(|deadline| Ok(service.0.quiesce(deadline)?)) }?;
        // SAFETY: the guard borrows from within the `Arc`, which the result keeps for longer.
        let guard = unsafe { mem::transmute::<Quiesced<'_>, Quiesced<'static>>(guard) };
        Ok(gpu_sync_quiesced { _guard: guard, _service: Arc::clone(&service.0) })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_quiesced_destroy(quiesced: Option<Box<gpu_sync_quiesced>>) {
    boundary::destroy(quiesced);
}

/// Stops the kernel.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_service_destroy(service: Option<Box<gpu_sync_service>>) {
    boundary::destroy(service);
}
