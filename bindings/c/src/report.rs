//! Status codes, and the report behind each.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::mem::ManuallyDrop;

use gpu_sync::{Error, Stall, ThreadIndex};

use crate::boundary::{Failure, Growable, c_string};

thread_local! {
    /// It has no destructor, since a C++ destructor can call the library after those have run.
    static LAST: ManuallyDrop<RefCell<Option<Report>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
    static FREE_LAST: FreeLast = const { FreeLast };
}

/// Frees the thread's last report as the thread ends.
struct FreeLast;

impl Drop for FreeLast {
    fn drop(&mut self) {
        LAST.with(|last| last.take());
    }
}

/// How a call has ended. Later versions may add values.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum gpu_sync_status {
    Ok = 0,

    /// A pointer is null, a size or a number is out of range, or an object is of the wrong kind.
    InvalidArgument = 1,
    /// No one kernel has that name, or a launch's arguments do not match its parameters.
    WrongArguments = 2,
    /// A configuration breaks a limit. It is sticky if a handle's kernel was launched in the wrong
    /// shape.
    InvalidPlan = 3,
    /// The image is corrupt, or has no code for this device.
    InvalidImage = 4,

    /// A cooperative grid's blocks cannot all be resident.
    DoesNotFit = 20,
    /// The work could keep a waiting kernel from being released, so it was not queued.
    WouldStall = 21,
    /// The call needs a moment with no waiting kernel, and none came.
    WaiterLive = 22,
    /// A job or a service has the buffer.
    InUse = 23,

    /// A wait in a kernel passed its deadline, or can never end. This and the next four are sticky:
    /// see `gpu_sync_stream_acknowledge`.
    Stalled = 40,
    /// A kernel indexed outside a span.
    BadIndex = 41,
    /// A kernel misused a primitive, or could not launch a child.
    KernelError = 42,
    /// A host step failed.
    StepFailed = 43,
    Cancelled = 44,

    /// A timeout passed. The work goes on.
    TimedOut = 60,
    /// The host's or a stream's wait passed its deadline. A stream's is sticky.
    Expired = 61,
    /// The channel is closed.
    Closed = 62,

    NoDevice = 80,
    /// The device or its driver lacks a feature.
    Unsupported = 81,
    OutOfMemory = 82,
    /// A driver call failed. The device is still usable.
    DriverError = 83,
    /// A kernel has faulted, and the process cannot use the device again.
    ContextLost = 84,
    /// The process was forked from one that had opened a device.
    Forked = 85,
    /// A fault in the library itself.
    Internal = 86,
}

/// Why a call has failed. A string that does not apply is empty, and a number is 0 unless it says
/// otherwise.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gpu_sync_report {
    pub size: usize,
    pub status: gpu_sync_status,
    /// Where the wait or the kernel's mistake is.
    pub line: u32,
    pub file: *const c_char,
    /// The cause and the remedy.
    pub message: *const c_char,
    pub kernel: *const c_char,
    /// The kind of wait that stalled, such as "Barrier", "Signal" or "Spin".
    pub wait: *const c_char,
    /// Why the wait could never end, such as "BlockAbsent", if that was found before its deadline.
    pub deadlock: *const c_char,
    /// In seconds.
    pub deadline: f64,
    /// The thread that waited or erred. Both are -1 if the report names none.
    pub block: i64,
    pub thread: i64,
    /// Which of the launch's barriers it was, from 1.
    pub round: u64,
    /// The blocks of the grid, and how many of them arrived.
    pub blocks: u64,
    pub arrived: u32,
    /// The first blocks that did not arrive.
    pub absent_count: u32,
    pub absent: [u32; 8],
    /// The count that a wait needed, and the count or the word that it last saw.
    pub expected: u64,
    pub seen: u64,
    /// The address that a spin loop polled.
    pub address: u64,
    /// The bad index, or the signal or the cell that was waited for.
    pub index: u64,
    /// The span's length, or the blocks that fit.
    pub capacity: u64,
    /// The `CUresult`.
    pub driver_code: u64,
}

growable!(gpu_sync_report);

/// A report, with the strings that it points to.
pub(crate) struct Report {
    pub(crate) raw: gpu_sync_report,
    strings: Vec<CString>,
}

impl Report {
    pub(crate) fn success() -> Self {
        let empty = c"".as_ptr();
        let raw = gpu_sync_report {
            size: size_of::<gpu_sync_report>(),
            status: gpu_sync_status::Ok,
            line: 0,
            file: empty,
            message: empty,
            kernel: empty,
            wait: empty,
            deadlock: empty,
            deadline: 0.0,
            block: -1,
            thread: -1,
            round: 0,
            blocks: 0,
            arrived: 0,
            absent_count: 0,
            absent: [0; 8],
            expected: 0,
            seen: 0,
            address: 0,
            index: 0,
            capacity: 0,
            driver_code: 0,
        };
        Self { raw, strings: Vec::new() }
    }

    pub(crate) fn of(failure: &Failure) -> Self {
        let mut report = Self::success();
        let (status, message) = match failure {
            Failure::Library(error) => (report.describe(error), message_of(error)),
            Failure::Argument(reason) => (gpu_sync_status::InvalidArgument, reason.clone()),
            Failure::Panic(text) => {
                (gpu_sync_status::Internal, format!("gpu-sync has a bug: {text}"))
            }
        };
        report.raw.status = status;
        report.raw.message = report.string(message);
        report
    }

    fn string(&mut self, text: impl Into<Vec<u8>>) -> *const c_char {
        self.strings.push(c_string(text));
        self.strings[self.strings.len() - 1].as_ptr()
    }

    fn describe(&mut self, error: &Error) -> gpu_sync_status {
        use gpu_sync_status as Status;

        if let Some(site) = error.site() {
            self.raw.file = self.string(site.file().unwrap_or_default());
            self.raw.line = site.line();
        }
        self.raw.kernel = self.string(error.kernel().unwrap_or_default());
        match error {
            Error::Stalled(stall) => {
                self.describe_stall(stall);
                Status::Stalled
            }
            Error::BadIndex(bad) => {
                self.raw.index = bad.index();
                self.raw.capacity = bad.span_len();
                self.describe_thread(bad.thread());
                Status::BadIndex
            }
            Error::Expired { deadline, deadlock, .. } => {
                self.raw.deadline = deadline.as_secs_f64();
                self.raw.deadlock =
                    self.string(deadlock.map(|why| format!("{why:?}")).unwrap_or_default());
                Status::Expired
            }
            Error::DoesNotFit(shortfall) => {
                self.raw.blocks = shortfall.needed();
                self.raw.capacity = shortfall.capacity().into();
                Status::DoesNotFit
            }
            Error::Driver(driver) => {
                self.raw.driver_code = driver.code().into();
                Status::DriverError
            }
            Error::ContextLost(driver) => {
                self.raw.driver_code = driver.code().into();
                Status::ContextLost
            }
            Error::PartialBlock { .. }
            | Error::OutOfTurn { .. }
            | Error::Overflow { .. }
            | Error::LaunchLost { .. } => Status::KernelError,
            Error::Invalid { .. }
            | Error::OutOfRange { .. }
            | Error::LengthMismatch { .. }
            | Error::WrongDevice { .. }
            | Error::Partition { .. }
            | Error::Environment { .. } => Status::InvalidArgument,
            Error::Declaration { .. } => Status::WrongArguments,
            Error::InvalidPlan { .. } => Status::InvalidPlan,
            Error::Image { .. } => Status::InvalidImage,
            Error::WouldStall { .. } => Status::WouldStall,
            Error::WaiterLive { .. } => Status::WaiterLive,
            Error::InUse { .. } => Status::InUse,
            Error::Panicked { .. } => Status::StepFailed,
            Error::Cancelled => Status::Cancelled,
            Error::TimedOut { .. } => Status::TimedOut,
            Error::Closed => Status::Closed,
            Error::NoDevice { .. } => Status::NoDevice,
            Error::Unsupported { .. } => Status::Unsupported,
            Error::OutOfMemory { .. } => Status::OutOfMemory,
            Error::Forked => Status::Forked,
            _ => Status::Internal,
        }
    }

    fn describe_stall(&mut self, stall: &Stall) {
        self.raw.wait = self.string(format!("{:?}", stall.kind()));
        self.raw.deadlock =
            self.string(stall.deadlock().map(|why| format!("{why:?}")).unwrap_or_default());
        self.describe_thread(stall.thread());
        let raw = &mut self.raw;
        raw.deadline = stall.deadline().as_secs_f64();
        raw.round = stall.round().unwrap_or(0);
        if let Some(attendance) = stall.attendance() {
            raw.blocks = attendance.blocks().into();
            raw.arrived = attendance.arrived();
            for (slot, absent) in raw.absent.iter_mut().zip(attendance.absent()) {
                *slot = absent.block();
                raw.absent_count += 1;
            }
        }
        if let Some(count) = stall.count() {
            raw.expected = count.expected();
            raw.seen = count.seen();
            raw.index = count.signal().or(count.cell()).unwrap_or(0) as u64;
            if let Some(block) = count.absent_block() {
                raw.absent[0] = block;
                raw.absent_count = 1;
            }
        }
        if let Some(polled) = stall.polled() {
            raw.address = polled.address().unwrap_or(0);
            raw.seen = polled.value();
        }
    }

    fn describe_thread(&mut self, thread: Option<ThreadIndex>) {
        if let Some(thread) = thread {
            self.raw.block = thread.block().cast_signed();
            self.raw.thread = thread.thread().into();
        }
    }
}

/// The error's own text, unless that speaks of what only Rust has.
fn message_of(error: &Error) -> String {
    match error {
        Error::Declaration { kernel, reason, .. } => format!("cannot use `{kernel}`: {reason}"),
        Error::Panicked { what, message, .. } => format!("{what} failed: {message}"),
        _ => error.to_string(),
    }
}

/// Makes the failure the thread's last report, and returns its status.
#[cold]
pub(crate) fn keep(failure: &Failure) -> gpu_sync_status {
    let report = Report::of(failure);
    let status = report.raw.status;
    // If that destructor has run, this one report is never freed.
    let _ = FREE_LAST.try_with(|_| ());
    LAST.with(|last| last.replace(Some(report)));
    status
}

fn last() -> gpu_sync_report {
    LAST.with(|last| {
        last.borrow().as_ref().map_or_else(|| Report::success().raw, |report| report.raw)
    })
}

/// Describes the last call on this thread that failed. Its strings last until the next one does.
///
/// This call leaves that report as it is, even if it fails itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_last_report(report: *mut gpu_sync_report) -> gpu_sync_status {
    // SAFETY: by the contract, it is null or as large as its size says.
    match unsafe { last().write(report) } {
        Ok(()) => gpu_sync_status::Ok,
        Err(_) => gpu_sync_status::InvalidArgument,
    }
}

/// The `message` of that report.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_last_message() -> *const c_char {
    last().message
}
