//! The events of the `tracing` feature, which `docs/debugging.md` lists. Without it, these do
//! nothing.
//!
//! A subscriber may block, as on a pipe that is full. So none is called on a thread that ends
//! waits, or under any of the crate's locks.

#![cfg_attr(not(feature = "tracing"), allow(unused_variables))]

use crate::base::shape::Shape;
use crate::error::{Error, Hazard, LongWait};

pub(crate) const IS_ON: bool = cfg!(feature = "tracing");

macro_rules! emit {
    ($target:literal, $level:ident, $($fields:tt)*) => {
        #[cfg(feature = "tracing")]
        if tracing::Level::$level <= tracing::level_filters::LevelFilter::current() {
            delivery::deliver(move || {
                tracing::event!(target: $target, tracing::Level::$level, $($fields)*)
            });
        }
    };
}

/// Starts the thread that delivers our background threads' events. It is called before one of those
/// is spawned, since that could block if it did this itself.
pub(crate) fn start_tracer() -> std::io::Result<()> {
    #[cfg(feature = "tracing")]
    delivery::start()?;
    Ok(())
}

/// Each of the library's threads calls this as it starts, so that it never calls a subscriber.
pub(crate) fn mark_background_thread() {
    #[cfg(feature = "tracing")]
    delivery::IS_OUR_THREAD.set(true);
}

/// `stream` is the driver's handle.
#[inline]
pub(crate) fn kernel_launched(kernel: &'static str, grid: Shape, threads: Shape, stream: usize) {
    let blocks = grid.count();
    let threads = threads.count();
    emit!("gpu_sync::launch", TRACE, kernel, blocks, threads, stream, "kernel");
}

#[inline]
pub(crate) fn group_launched(kernel: &'static str, members: usize, stream: usize) {
    emit!("gpu_sync::launch", TRACE, kernel, members, stream, "group");
}

#[inline]
pub(crate) fn graph_replayed(nodes: usize, stream: usize) {
    emit!("gpu_sync::launch", TRACE, nodes, stream, "graph");
}

/// Work is held, and not just because work ahead of it is. `reason` is `None` if that is for a gap.
#[cold]
pub(crate) fn held(reason: Option<Hazard>, stream: usize) {
    if let Some(hazard) = reason {
        emit!("gpu_sync::hold", DEBUG, stream, "work is held: {hazard}");
    } else {
        emit!("gpu_sync::hold", DEBUG, stream, "a waiter is held until a set-up call has ended");
    }
}

/// Traces a refusal, and gives the error back for the caller to return.
#[cold]
pub(crate) fn refused(error: Error) -> Error {
    let refusal = error.clone();
    emit!("gpu_sync::refusal", WARN, "{refusal}");
    error
}

/// Traces a stream's failure or, with no stream, a host wait that has passed its deadline.
#[cold]
pub(crate) fn failed(error: Error, stream: Option<usize>) {
    if error == Error::Cancelled {
        emit!("gpu_sync::stall", DEBUG, stream, "{error}");
    } else {
        emit!(
            "gpu_sync::stall",
            ERROR,
            file = error.site().and_then(crate::error::Site::file),
            line = error.site().map(crate::error::Site::line),
            stream,
            "{error}"
        );
    }
}

#[cold]
pub(crate) fn long_wait(wait: LongWait) {
    emit!("gpu_sync::stall", WARN, file = wait.site().file(), line = wait.site().line(), "{wait}");
}

/// `what` has been dropped, but is kept until nothing uses it and freeing it can stall no waiter.
pub(crate) fn free_deferred(what: &'static str, bytes: Option<usize>) {
    emit!("gpu_sync::free", DEBUG, what, bytes, "deferred");
}

pub(crate) fn released(what: &'static str, bytes: Option<usize>) {
    emit!("gpu_sync::free", DEBUG, what, bytes, "released");
}

#[cfg(feature = "tracing")]
mod delivery {
    use std::cell::Cell;
    use std::sync::OnceLock;
    use std::sync::mpsc::{self, SyncSender};
    use std::{io, thread};

    use crate::base::sync::unlocked;
    use crate::driver::fork;
    use crate::error::unwind;

    /// The events that may wait for a subscriber. More are lost.
    const BACKLOG: usize = 4096;

    thread_local! {
        pub(super) static IS_OUR_THREAD: Cell<bool> = const { Cell::new(false) };
    }

    static TRACER: OnceLock<SyncSender<Box<dyn FnOnce() + Send>>> = OnceLock::new();

    pub(super) fn start() -> io::Result<()> {
        if TRACER.get().is_none() {
            let (sender, events) = mpsc::sync_channel(BACKLOG);
            let tracer = thread::Builder::new().name("gpusync-tracer".into());
            tracer.spawn(move || events.into_iter().for_each(call))?;
            // If another caller was first, this one's thread ends with its sender.
            let _ = TRACER.set(sender);
        }
        Ok(())
    }

    /// A forked child emits nothing, since the subscriber's locks may never be released there.
    #[inline(never)]
    pub(super) fn deliver(event: impl FnOnce() + Send + 'static) {
        match (fork::is_child(), IS_OUR_THREAD.get()) {
            (true, _) => {}
            (false, true) => drop(TRACER.get().map(|tracer| tracer.try_send(Box::new(event)))),
            (false, false) => unlocked::run(|| call(event)),
        }
    }

    fn call(event: impl FnOnce()) {
        unwind::shield(event);
    }
}
