//! Dropped memory is used again, and can be given back to the driver.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Instant;

use gpu_sync::{Blocks, Completion, Cooperative, Error, MemoryUse};
use gpu_sync_sim::Profile;

use crate::memory::memory;
use crate::raw::Raw;
use crate::rig::{LONG, Rig, SHORT, Test};

/// More than the driver reserves at once.
const WORDS: usize = 16 << 20;

/// Reclaims the pinned memory that planning has used, and gives what remains. Freeing that memory
/// later would wait for the test's kernel.
fn settle(rig: &Rig) -> Test<MemoryUse> {
    rig.stream.synchronize()?;
    rig.gpu.reclaim()?;
    Ok(rig.gpu.memory_use()?)
}

#[test]
fn dropped_memory_is_used_again_and_can_be_given_back() -> Test {
    const BYTES: usize = 8 << 20;
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let before = gpu.memory_use()?;
    for _ in 0..30 {
        stream.copy(&gpu.pinned::<u8>(BYTES)?, &mut stream.zeroed(BYTES)?)?.wait()?;
    }
    let during = gpu.memory_use()?;
    assert!(during.device() - before.device() <= 8 * BYTES as u64, "{during:?}");
    assert_eq!(during.pinned() - before.pinned(), BYTES as u64);
    gpu.reclaim()?;
    assert_eq!(gpu.memory_use()?, before);
    Ok(())
}

#[test]
fn memory_that_is_freed_behind_queued_work_can_be_given_back() -> Test {
    let rig @ Rig { gpu, stream, .. } = &Rig::new()?;
    let slow = memory::load(*gpu)?.slow_copy.plan(stream, Blocks::new(1).threads(1))?;
    let mut into = stream.zeroed(1)?;
    let before = settle(rig)?;
    let work = slow.launch(100_000, stream.zeroed(WORDS)?.slice(..1)?, &mut into)?;
    gpu.reclaim()?;
    work.wait()?;
    gpu.reclaim()?;
    assert_eq!(gpu.memory_use()?, before);
    Ok(())
}

/// A simulator, and a function that launches a kernel on a large buffer and drops the buffer. The
/// kernel is no waiter, and runs until it is cancelled.
fn rig_with_launcher() -> Test<(Rig, impl Fn(&Rig) -> Test<Completion>)> {
    let rig = Rig::simulated(Profile::hopper())?;
    let hold = memory::load(rig.gpu)?.hold.plan(&rig.stream, Cooperative::blocks(1).threads(1))?;
    settle(&rig)?;
    Ok((rig, move |rig: &Rig| Ok(hold.launch(&rig.stream.zeroed(WORDS)?)?)))
}

/// Ends work that must still be running.
fn cancel(work: &Completion) {
    work.cancel();
    assert_fails!(work.wait(), Error::Cancelled);
}

#[test]
fn reclaiming_does_not_wait_for_the_work_ahead_of_a_free() -> Test {
    let (rig, launch_and_drop) = rig_with_launcher()?;
    let simulator = rig.simulator()?;
    let work = launch_and_drop(&rig)?;
    let before = simulator.calls("cuEventQuery");
    rig.gpu.reclaim()?;
    // A wait would give up after a while and succeed too, so only its polling would show it.
    let queries = simulator.calls("cuEventQuery") - before;
    assert!(queries < 10, "it polled {queries} times");
    cancel(&work);
    Ok(())
}

#[test]
fn reclaiming_gives_up_on_a_free_behind_work_that_it_cannot_see() -> Test {
    let (rig, launch_and_drop) = rig_with_launcher()?;
    let mut flag = rig.gpu.pinned::<u64>(1)?;
    let setter = rig.gpu.stream()?;
    let work = launch_and_drop(&rig)?;
    let raw = Raw::enter(rig.gpu)?;
    // SAFETY: the word outlasts the wait.
    unsafe { call!(raw, cuStreamWaitValue64(rig.stream.as_raw(), flag.as_raw(), 1, 0)) };
    // An allocation of another size frees the dropped buffer in stream order.
    let _small = rig.stream.zeroed::<u8>(1)?;
    cancel(&work);
    let start = Instant::now();
    rig.gpu.reclaim()?;
    let waited = start.elapsed();
    assert!(waited > 25 * SHORT, "it did not wait for the free, which seems to be next");
    assert!(waited < LONG);
    Ok(setter.fill(&mut flag, 1)?.wait()?)
}

#[test]
fn a_free_behind_queued_work_happens_once_whichever_of_its_calls_fails() -> Test {
    for call in ["cuMemFreeAsync", "cuEventRecord", "cuEventSynchronize"] {
        let (rig, launch_and_drop) = rig_with_launcher()?;
        let before = rig.gpu.memory_use()?;
        let work = launch_and_drop(&rig)?;
        rig.simulator()?.fail_call(call, 0, 999)?;
        let while_running = rig.stream.zeroed::<u8>(1).map(drop);
        cancel(&work);
        rig.stream.acknowledge()?;
        assert_fails!(while_running.and_then(|()| rig.gpu.reclaim()), Error::Driver(_));
        // The driver keeps a free's memory until the host has synchronised with it, or a later one.
        let work = launch_and_drop(&rig)?;
        rig.stream.zeroed::<u8>(1)?;
        cancel(&work);
        rig.stream.acknowledge()?;
        rig.gpu.reclaim()?;
        assert_eq!(rig.gpu.memory_use()?, before, "{call}");
        assert_eq!(rig.simulator()?.diagnostics(), [""; 0]);
    }
    Ok(())
}

#[test]
fn memory_is_used_again_while_another_thread_holds_the_sync_call_lock() -> Test {
    /// An owner of adopted memory, which the library drops with that lock held.
    struct SlowDrop(Arc<Barrier>);

    impl Drop for SlowDrop {
        fn drop(&mut self) {
            self.0.wait();
            self.0.wait();
        }
    }

    let (rig, launch_and_drop) = rig_with_launcher()?;
    let rendezvous = Arc::new(Barrier::new(2));
    let other = rig.gpu.stream()?;
    // SAFETY: the buffer has no elements, so its address is never used.
    drop(unsafe { rig.gpu.adopt::<u32>(0, 0, SlowDrop(Arc::clone(&rendezvous))) }?);
    let dropper = thread::spawn(move || other.synchronize());
    rendezvous.wait();
    let work = launch_and_drop(&rig)?;
    let with_one = rig.gpu.memory_use()?;
    let _another = rig.stream.zeroed::<u32>(WORDS)?;
    assert_eq!(rig.gpu.memory_use()?, with_one);
    rendezvous.wait();
    cancel(&work);
    Ok(dropper.join().unwrap()?)
}

#[test]
fn a_dropped_module_stays_loaded_until_its_kernel_has_ended() -> Test {
    let (rig, launch_and_drop) = rig_with_launcher()?;
    let simulator = rig.simulator()?;
    let loaded = simulator.live_objects().modules;
    let work = launch_and_drop(&rig)?;
    // It owns the plan, which is the module's last handle.
    drop(launch_and_drop);
    rig.gpu.reclaim()?;
    assert_eq!(simulator.live_objects().modules, loaded);
    cancel(&work);
    rig.gpu.reclaim()?;
    assert_eq!(simulator.live_objects().modules, loaded - 1);
    Ok(())
}

#[test]
fn an_allocation_that_finds_memory_short_reclaims_and_tries_again() -> Test {
    const OUT_OF_MEMORY: u32 = 2;
    let rig = Rig::simulated(Profile::hopper())?;
    let before = settle(&rig)?;
    drop(rig.gpu.pinned::<u8>(8 << 20)?);
    // It first tries again without waiting for a gap.
    for call in 0..2 {
        rig.simulator()?.fail_call("cuMemAllocFromPoolAsync", call, OUT_OF_MEMORY)?;
    }
    rig.stream.zeroed::<u8>(1)?;
    assert_eq!(rig.gpu.memory_use()?.pinned(), before.pinned());
    Ok(())
}
