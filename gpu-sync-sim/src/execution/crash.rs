//! Signal handlers that turn a crash in a kernel into a fault of its context, so that the process
//! survives.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use super::fiber::{self, ThreadRequest};
use crate::image::abi::Request;

const SIGNALS: [(c_int, Request); 4] = [
    (libc::SIGSEGV, Request::BadAddress),
    (libc::SIGBUS, Request::BadAddress),
    (libc::SIGFPE, Request::BadInstruction),
    (libc::SIGILL, Request::BadInstruction),
];

/// The earlier handler of each signal, which still gets the signals that no kernel caused.
static PREVIOUS: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();

/// Installs the handler, once for the process.
pub(super) fn catch_crashes() {
    PREVIOUS.get_or_init(|| {
        SIGNALS.map(|(signal, _)| {
            // SAFETY: zeroes are a valid `sigaction`, and the handler has the type that
            // `SA_SIGINFO` calls for.
            unsafe {
                let [mut ours, mut previous] = mem::zeroed::<[libc::sigaction; 2]>();
                ours.sa_sigaction = handle as *const () as usize;
                // The handler never returns to a kernel, so it must not leave the signal blocked.
                // The standard library needs the alternate stack to report a stack overflow.
                ours.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_ONSTACK;
                libc::sigaction(signal, &ours, &mut previous);
                previous
            }
        })
    });
}

unsafe extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    let Some(index) = SIGNALS.iter().position(|&(number, _)| number == signal) else { return };
    // SAFETY: the system passes an `SA_SIGINFO` handler a valid record.
    let info = unsafe { &*info };
    let was_sent = info.si_code <= 0;
    if !was_sent {
        // SAFETY: the system raised the signal for a fault, so the record has an address.
        let address = unsafe { info.si_addr() }.addr();
        let request =
            ThreadRequest { kind: SIGNALS[index].1, value: address as u64, mask: 0, source: 0 };
        // SAFETY: `BadAddress` and `BadInstruction` are faults, so the fiber is never resumed.
        unsafe { fiber::abandon_running(request) };
    }
    // No kernel caused the signal. Restore the earlier handler, which then runs when the faulting
    // instruction is retried.
    if let Some(previous) = PREVIOUS.get() {
        // SAFETY: `previous` is an action that `sigaction` returned, and both calls are
        // async-signal-safe.
        unsafe {
            libc::sigaction(signal, &previous[index], ptr::null_mut());
            if was_sent {
                libc::raise(signal);
            }
        }
    }
}
