//! Calls the library with the GIL released, so that other threads run and Ctrl-C works.

use std::cell::{Cell, RefCell};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{hint, mem, thread};

use gpu_sync::untyped::FrontEnd;
use pyo3::ffi::{self, PyObject};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyTuple};

use crate::{errors, ledger};

/// Taking the GIL can take a whole switch interval, so a wait does it seldom.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

thread_local! {
    static LAST_CHECK: Cell<Option<Instant>> = const { Cell::new(None) };
    /// What a signal handler has raised during this thread's call.
    static INTERRUPT: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// A panic reaches Python as an exception, and leaves nothing half changed under these locks.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_interrupted() -> bool {
    let is_due = LAST_CHECK.get().is_none_or(|last| last.elapsed() >= SIGNAL_INTERVAL);
    if is_due && INTERRUPT.with_borrow(Option::is_none) {
        INTERRUPT.set(Python::try_attach(|py| py.check_signals().err()).flatten());
        LAST_CHECK.set(Some(Instant::now()));
    }
    INTERRUPT.with_borrow(Option::is_some)
}

/// Makes the call, and fails only with what a signal handler has raised. The call's result is kept
/// then too, since it may have queued work.
pub(crate) fn interruptible<T: Send>(
    py: Python<'_>,
    front_end: FrontEnd,
    call: impl FnOnce() -> T + Send,
) -> (T, PyResult<()>) {
    let result = py.detach(|| front_end.interrupted_if(is_interrupted).run(call));
    (result, INTERRUPT.take().map_or(Ok(()), Err))
}

/// Calls a function of the program's own, which may last until the process ends.
pub(crate) fn call_program<'py>(
    function: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    type Call = unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;

    /// Before 3.14, an interpreter that is ending unwinds each daemon thread that asks for the GIL.
    /// That would abort the process, so the thread stops here instead, as it does from 3.14 on.
    struct StopOnUnwind;

    impl Drop for StopOnUnwind {
        fn drop(&mut self) {
            while !thread::panicking() {
                thread::park();
            }
        }
    }

    // PyO3 declares that it never unwinds, and an optimiser that knew so would drop the guard.
    let declared: unsafe extern "C" fn(_, _) -> _ = ffi::PyObject_CallObject;
    // SAFETY: the two types differ only in that this one allows unwinding.
    let call: Call = unsafe { mem::transmute(hint::black_box(declared)) };
    let guard = StopOnUnwind;
    // SAFETY: the GIL is held, and both objects are alive.
    let result = unsafe { call(function.as_ptr(), arguments.as_ptr()) };
    mem::forget(guard);
    // SAFETY: it is a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), result) }
}

fn finish<T>(
    py: Python<'_>,
    (result, interrupt): (gpu_sync::Result<T>, PyResult<()>),
) -> PyResult<T> {
    interrupt?;
    result.map_err(|error| {
        ledger::note_raised(py, &error);
        errors::exception(py, &error)
    })
}

/// Makes the call, and raises its error.
pub(crate) fn release<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> gpu_sync::Result<T> + Send,
) -> PyResult<T> {
    finish(py, interruptible(py, FrontEnd::new(), call))
}

/// As [`release`], but first raises any failure that nobody has seen.
pub(crate) fn call<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> gpu_sync::Result<T> + Send,
) -> PyResult<T> {
    ledger::check(py)?;
    release(py, call)
}

/// As [`call`], for a call whose errors name the line that made it.
pub(crate) fn call_from_here<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> gpu_sync::Result<T> + Send,
) -> PyResult<T> {
    ledger::check(py)?;
    // A thread that was started on this very function has no frame.
    let front_end = caller(py).unwrap_or_default();
    finish(py, interruptible(py, front_end, call))
}

fn caller(py: Python<'_>) -> PyResult<FrontEnd> {
    static GET_FRAME: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let frame = GET_FRAME.import(py, "sys", "_getframe")?.call0()?;
    let file = frame.getattr(intern!(py, "f_code"))?.getattr(intern!(py, "co_filename"))?;
    let line = frame.getattr(intern!(py, "f_lineno"))?.extract()?;
    Ok(FrontEnd::new().called_from(file.cast::<PyString>()?.to_str()?, line))
}
