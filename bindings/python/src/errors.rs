//! Turns the library's errors into the exceptions of `_errors.py`.

use std::fmt::{Debug, Display};

use gpu_sync::{Error, Stall, ThreadIndex, WaitKind};
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// Makes the exception for `error`, with the report's fields as attributes.
pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let fields = PyDict::new(py);
    match describe(error, &fields) {
        Ok(class) => new(class, error, &fields),
        Err(failure) => failure,
    }
}

/// The exception for a launch's argument that cannot be used.
pub(crate) fn argument_error(py: Python<'_>, kernel: &str, reason: impl Display) -> PyErr {
    let fields = PyDict::new(py);
    match fields.set_item("kernel", kernel) {
        Ok(()) => new("ArgumentError", format!("cannot launch `{kernel}`: {reason}"), &fields),
        Err(failure) => failure,
    }
}

/// The exception for any other bad value.
pub(crate) fn invalid(py: Python<'_>, message: impl Display) -> PyErr {
    new("InvalidValue", message, &PyDict::new(py))
}

pub(crate) fn new(class: &str, message: impl Display, fields: &Bound<'_, PyDict>) -> PyErr {
    let build = || {
        let class = fields.py().import("gpu_sync._errors")?.getattr(class)?;
        let exception = class.call1((message.to_string(),))?;
        exception.getattr("__dict__")?.call_method1("update", (fields,))?;
        Ok(PyErr::from_value(exception))
    };
    build().unwrap_or_else(|failure| failure)
}

macro_rules! set {
    ($fields:ident: $($name:ident = $value:expr),* $(,)?) => {{
        $($fields.set_item(stringify!($name), $value)?;)*
    }};
}

/// Fills in the fields, and returns the name of the class.
fn describe(error: &Error, fields: &Bound<'_, PyDict>) -> PyResult<&'static str> {
    if let Some(site) = error.site() {
        set!(fields: file = site.file(), line = site.line());
    }
    if let Some(kernel) = error.kernel() {
        set!(fields: kernel = kernel);
    }
    Ok(match error {
        Error::Stalled(stall) => describe_stall(stall, fields).map(|()| "Stalled")?,
        Error::BadIndex(bad) => {
            set!(fields: index = bad.index(), length = bad.span_len());
            describe_thread(bad.thread(), fields).map(|()| "BadIndex")?
        }
        Error::PartialBlock { .. }
        | Error::OutOfTurn { .. }
        | Error::Overflow { .. }
        | Error::LaunchLost { .. } => "KernelError",
        Error::Cancelled => "Cancelled",
        Error::Expired { deadline, deadlock, .. } => {
            set!(fields: deadline = deadline.as_secs_f64(), deadlock = deadlock.map(snake_case));
            "Expired"
        }
        Error::TimedOut { progress, .. } => {
            set!(fields: progress = snake_case(progress));
            "TimedOut"
        }
        Error::Closed => "Closed",
        Error::DoesNotFit(shortfall) => {
            set!(fields: needed = shortfall.needed());
            set!(fields: capacity = shortfall.capacity(), resource = snake_case(shortfall.resource()));
            "DoesNotFit"
        }
        Error::WouldStall { .. } => "WouldStall",
        Error::WaiterLive { .. } => "WaiterLive",
        Error::Declaration { .. } => "ArgumentError",
        Error::InvalidPlan { .. } => "InvalidPlan",
        Error::Compile { file, log, .. } => {
            set!(fields: file = file, log = log);
            "CompileError"
        }
        Error::Image { .. } => "ImageError",
        Error::OutOfRange { .. } => "OutOfRange",
        Error::Invalid { .. }
        | Error::LengthMismatch { .. }
        | Error::WrongDevice { .. }
        | Error::Partition { .. }
        | Error::Environment { .. } => "InvalidValue",
        Error::NoDevice { .. } | Error::Unsupported { .. } => "Unsupported",
        Error::OutOfMemory { .. } => "OutOfMemory",
        Error::Driver(driver) => {
            set!(fields: code = driver.code());
            "DriverError"
        }
        Error::ContextLost(driver) => {
            set!(fields: code = driver.code());
            "ContextLost"
        }
        Error::Forked => "Forked",
        _ => "Error",
    })
}

fn describe_stall(stall: &Stall, fields: &Bound<'_, PyDict>) -> PyResult<()> {
    set!(fields: kind = snake_case(stall.kind()), round = stall.round());
    set!(fields: deadline = stall.deadline().as_secs_f64(), deadlock = stall.deadlock().map(snake_case));
    if let Some(attendance) = stall.attendance() {
        let absent = Vec::from_iter(attendance.absent().iter().map(|absent| absent.block()));
        set!(fields: blocks = attendance.blocks(), arrived = attendance.arrived(), absent = absent);
    }
    if let Some(count) = stall.count() {
        set!(fields: expected = count.expected(), seen = count.seen());
        set!(fields: signal = count.signal(), cell = count.cell());
        if matches!(count.kind(), WaitKind::GroupBarrier | WaitKind::ClusterBarrier) {
            set!(fields: blocks = count.expected(), arrived = count.seen());
        }
        if let Some(block) = count.absent_block() {
            set!(fields: absent = [block]);
        }
    }
    if let Some(polled) = stall.polled() {
        let (argument, offset) = polled.argument().unzip();
        set!(fields: argument = argument, offset = offset);
        set!(fields: address = polled.address(), value = polled.value());
    }
    describe_thread(stall.thread(), fields)
}

fn describe_thread(thread: Option<ThreadIndex>, fields: &Bound<'_, PyDict>) -> PyResult<()> {
    if let Some(thread) = thread {
        set!(fields: block = thread.block(), thread = thread.thread());
    }
    Ok(())
}

/// The name of an enum's variant: `AllReduce` gives `all_reduce`.
pub(crate) fn snake_case(variant: impl Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars().take_while(char::is_ascii_alphanumeric) {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}
