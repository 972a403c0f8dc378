//! Arrays of counters that only rise.

use std::mem::MaybeUninit;

use crate::boundary::{create, give, guard};
use crate::report::gpu_sync_status;
use crate::resource::gpu_sync_resource::{
    self, HostListener, HostNotifier, LaunchSignals, Listener, Notifier,
};
use crate::stream::gpu_sync_stream;
use crate::time::gpu_sync_deadline;

/// Makes `count` signals, and gives their `Notifier` and their `Listener`. If `is_for_host`, the
/// host and streams can use them too, and they are slower for kernels.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_signals_create(
    stream: Option<&gpu_sync_stream>,
    count: usize,
    is_for_host: bool,
    notifier: Option<&mut MaybeUninit<Box<gpu_sync_resource>>>,
    listener: Option<&mut MaybeUninit<Box<gpu_sync_resource>>>,
) -> gpu_sync_status {
    guard(|| {
        require!(stream, notifier, listener);
        let made = match is_for_host {
            true => stream
                .stream
                .host_signals(count)
                .map(|ends| (HostNotifier(ends.0), HostListener(ends.1))),
            false => stream.stream.signals(count).map(|ends| (Notifier(ends.0), Listener(ends.1))),
        }?;
        notifier.write(Box::new(made.0));
        listener.write(Box::new(made.1));
        Ok(())
    })
}

/// Makes `LaunchSignals`: signals between the blocks of one launch, which start from 0 in each.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_launch_signals_create(
    stream: Option<&gpu_sync_stream>,
    count: usize,
    result: Option<&mut MaybeUninit<Box<gpu_sync_resource>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(stream);
        Ok(LaunchSignals(stream.stream.launch_signals(count)?))
    })
}

/// Sets signals that only kernels use back to 0, in stream order.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_signals_reset(
    stream: Option<&gpu_sync_stream>,
    notifier: Option<&gpu_sync_resource>,
) -> gpu_sync_status {
    guard(|| {
        require!(stream, notifier);
        Ok(stream.stream.reset(notifier.notifier()?).map(drop)?)
    })
}

/// Adds `count` to a signal: now, or if `stream` is not null, once its earlier work has succeeded.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_signal_notify(
    notifier: Option<&gpu_sync_resource>,
    index: usize,
    count: u64,
    stream: Option<&gpu_sync_stream>,
) -> gpu_sync_status {
    guard(|| {
        require!(notifier);
        let notifier = notifier.host_notifier()?;
        Ok(match stream {
            None => notifier.notify(index, count),
            Some(stream) => stream.stream.notify(notifier, index, count),
        }?)
    })
}

/// Waits until a signal has reached `count`. If `stream` is not null, its later work waits, and not
/// the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_signal_wait(
    listener: Option<&gpu_sync_resource>,
    index: usize,
    count: u64,
    deadline: gpu_sync_deadline,
    stream: Option<&gpu_sync_stream>,
) -> gpu_sync_status {
    guard(|| {
        require!(listener);
        let listener = listener.host_listener()?;
        let wait = |deadline| match stream {
            None => Ok(listener.wait(index, count, deadline)?),
            Some(stream) => {
                Ok(stream.stream.after_signal(listener, index, count, deadline).map(drop)?)
            }
        };
        // SAFETY: by the contract, its file is null or a string.
        unsafe { deadline.apply(wait) }
    })
}

/// Gives a signal's count.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_signal_load(
    listener: Option<&gpu_sync_resource>,
    index: usize,
    result: Option<&mut MaybeUninit<u64>>,
) -> gpu_sync_status {
    give(result, || {
        require!(listener);
        Ok(listener.host_listener()?.load(index)?)
    })
}
