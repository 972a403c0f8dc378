//! Memory stays flat beside waiters. Each test runs a load, and then ten times as much.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gpu_sync::Cooperative;

use crate::all_or_nothing::BlockedStream;
use crate::gaps::in_a_busy_server;
use crate::held::holding;
use crate::memory::memory;
use crate::rig::{LONG, Rig, Test};
use crate::signals::{one_thread, signals};

const MIB: usize = 1 << 20;

#[test]
fn temporaries_are_used_again_beside_a_waiter_behind_one_and_while_held() -> Test {
    let rig = Rig::new()?;
    let bytes = rig.scaled(256 * MIB, MIB);
    let other = rig.gpu.stream()?;
    for state in 0..3 {
        let stream = rig.gpu.stream()?;
        let blocked = match state {
            0 => BlockedStream::new(&other)?,
            1 => BlockedStream::new(&stream)?,
            _ => holding(&stream)?,
        };
        let pool_after = |steps: usize| -> Test<u64> {
            for step in 0..steps {
                // The sizes vary, as a server's do.
                stream.zeroed::<u8>(bytes - step % 10 * 4096)?;
            }
            Ok(rig.gpu.memory_use()?.device())
        };
        let usual = pool_after(20)?;
        assert!(pool_after(200)? <= usual + bytes as u64, "{state}");
        drop(blocked);
        stream.synchronize()?;
    }
    Ok(())
}

#[test]
fn memory_that_one_stream_has_dropped_serves_another() -> Test {
    let rig = Rig::new()?;
    let bytes = rig.scaled(256 * MIB, 8 * MIB);
    let streams = (0..20).map(|_| rig.gpu.stream()).collect::<Result<Vec<_>, _>>()?;
    let before = rig.gpu.memory_use()?.device();
    let _blocked = BlockedStream::new(&rig.stream)?;
    for stream in &streams {
        stream.zeroed::<u8>(bytes)?;
        stream.synchronize()?;
    }
    assert!(rig.gpu.memory_use()?.device() - before <= 4 * bytes as u64);
    Ok(())
}

#[test]
fn staging_is_bounded_behind_a_waiter_and_behind_a_long_kernel() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let hold = memory::load(rig.gpu)?.hold.plan(stream, Cooperative::blocks(1).threads(1))?;
    let words = Vec::from_iter(0..(rig.scaled(400, 100) * MIB / 4) as u32);
    let mut x = stream.zeroed(words.len())?;
    let before = rig.gpu.memory_use()?.pinned();

    let blocked = BlockedStream::new(stream)?;
    stream.write(&words, &mut x)?;
    drop(blocked);
    assert!(stream.download(&x)? == words);

    let running = hold.launch(&x)?;
    for start in (0..words.len()).step_by(MIB / 4) {
        stream.write(&words[..MIB / 4], x.slice_mut(start..start + MIB / 4)?)?;
    }
    running.cancel();
    stream.acknowledge()?;
    assert!(stream.download(&x)?.chunks(MIB / 4).all(|chunk| chunk == &words[..MIB / 4]));
    // The pool keeps each size of chunk, and the download's.
    assert!(rig.gpu.memory_use()?.pinned() - before <= (2 * 32 + 9) * MIB as u64);
    Ok(())
}

#[test]
fn owners_are_released_although_a_waiter_is_always_live() -> Test {
    struct Owner(Arc<AtomicUsize>);

    impl Drop for Owner {
        fn drop(&mut self) {
            self.0.fetch_sub(1, Ordering::Relaxed);
        }
    }

    let rig = Rig::new()?;
    let kept = Arc::new(AtomicUsize::new(0));
    in_a_busy_server(&rig, || {
        for _ in 0..30_000 {
            assert!(kept.fetch_add(1, Ordering::Relaxed) <= 4096);
            // SAFETY: the buffer has no elements, so its address is never used.
            unsafe { rig.gpu.adopt::<u32>(0, 0, Owner(Arc::clone(&kept))) }?;
        }
        Ok(())
    })
}

#[test]
fn new_signals_are_not_taken_for_dropped_ones_that_a_running_kernel_has() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let kernels = signals::load(rig.gpu)?;
    let wait_for = kernels.wait_for.plan(stream, one_thread().deadline(LONG))?;
    let raise = kernels.raise_each.plan(stream, one_thread())?;
    let (notifier, listener) = stream.signals(1)?;
    let mut done = stream.zeroed(1)?;
    raise.launch(&notifier, 0, 1)?.wait()?;
    let blocked = BlockedStream::new(stream)?;
    wait_for.launch(&listener, 0, 1, 0, &mut done)?;
    drop((notifier, listener));
    let raised = raise.launch(&stream.signals(1)?.0, 0, 1)?;
    drop(blocked);
    Ok(raised.wait()?)
}

#[test]
fn temporaries_that_two_streams_use_are_reused_behind_a_waiter() -> Test {
    let rig = Rig::new()?;
    let other = rig.gpu.stream()?;
    let mut last = rig.stream.zeroed::<u8>(1 << 20)?;
    let blocked = BlockedStream::new(&rig.stream)?;
    let mut used_after = |rounds| -> Test<_> {
        for _ in 0..rounds {
            let mut temporary = rig.stream.zeroed::<u8>(1 << 20)?;
            other.fill(&mut temporary, 1)?;
            rig.stream.copy(&temporary, &mut last)?;
        }
        Ok(rig.gpu.memory_use()?.device())
    };
    assert_eq!(used_after(10)?, used_after(100)?);
    drop(blocked);
    assert_eq!(rig.stream.download(last.slice(..1)?)?, [1]);
    Ok(())
}
