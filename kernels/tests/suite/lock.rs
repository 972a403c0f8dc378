//! The lock under an `Atomic`, when both sides want it and when its holder is in trouble.

use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::Duration;

use gpu_sync::{Atomic, Blocks, Completion, Error, Unmet, WaitKind};
use gpu_sync_sim::{Profile, Simulator};

use crate::atomics::{atomics, with_and_without_host_atomics};
use crate::rig::{LONG, Rig, SHORT, Test, in_own_process, until};

/// Adds 1 until the kernel has ended, and returns how often it did and how often the lock was
/// taken.
fn add_beside(word: &Atomic<u64>, kernel: &Completion) -> gpu_sync::Result<(u64, u64)> {
    let mut added = 0;
    let mut refused = 0;
    while kernel.is_done() == Ok(false) {
        for _ in 0..50 {
            match word.fetch_add(1, SeqCst) {
                Ok(_) => added += 1,
                Err(Error::Expired { unmet: Unmet::Lock { .. }, .. }) => refused += 1,
                Err(other) => return Err(other),
            }
        }
    }
    Ok((added, refused))
}

#[test]
fn host_threads_and_blocks_lose_no_update() -> Test {
    for rig in &with_and_without_host_atomics()? {
        let config = Blocks::new(4).threads(rig.scaled(50, 5)).deadline(LONG);
        let plan = atomics::load(rig.gpu)?.contend.plan(&rig.stream, config)?;
        let word = rig.stream.atomic(0)?.with_deadline(LONG);
        let by_device = rig.gpu.device_word(0)?;
        let kernel = plan.launch(&word, rig.scaled(500, 50), &by_device)?;
        let add = || add_beside(&word, &kernel);
        let [one, two] = thread::scope(|scope| {
            [scope.spawn(add), scope.spawn(add)].map(|thread| thread.join().unwrap())
        });
        kernel.wait()?;
        assert_eq!(by_device.load(SeqCst), rig.scaled(100_000, 1000));
        assert_eq!(word.load(SeqCst), by_device.load(SeqCst) + one?.0 + two?.0);
    }
    Ok(())
}

#[test]
fn a_cancel_leaves_the_lock_free_and_the_value_exact() -> Test {
    let rig = Rig::new()?;
    let plan = atomics::load(rig.gpu)?
        .contend
        .plan(&rig.stream, Blocks::new(3).threads(4).deadline(LONG))?;
    let word = rig.stream.atomic(0)?.with_deadline(LONG);
    let by_device = rig.gpu.device_word(0)?;
    let mut by_host = 0;
    for round in 0..rig.scaled(200, 20) {
        let before = word.load(SeqCst);
        let kernel = plan.launch(&word, u32::MAX, &by_device)?;
        word.wait_until(|now| now > before + round, LONG)?;
        kernel.cancel();
        by_host += add_beside(&word, &kernel)?.0;
        assert_eq!(rig.stream.acknowledge()?, Some(Error::Cancelled));
        assert_eq!(word.fetch_add(0, SeqCst)?, by_device.load(SeqCst) + by_host);
    }
    Ok(())
}

#[test]
fn a_host_that_gives_up_changes_nothing() -> Test {
    let rig = Rig::new()?;
    let plan = atomics::load(rig.gpu)?
        .contend
        .plan(&rig.stream, Blocks::new(1).threads(2).deadline(LONG))?;
    let word = rig.stream.atomic(0)?.with_deadline(Duration::ZERO);
    let by_device = rig.gpu.device_word(0)?;
    let mut by_host = 0;
    until(|| {
        let (added, refused) = add_beside(&word, &plan.launch(&word, 1000, &by_device)?)?;
        by_host += added;
        Ok(refused > 0)
    })?;
    rig.stream.synchronize()?;
    assert_eq!(word.load(SeqCst), by_device.load(SeqCst) + by_host);
    Ok(())
}

#[test]
fn a_descheduled_holder_stalls_the_kernel_and_then_finishes_its_turn() -> Test {
    static IS_HELD_UP: AtomicBool = AtomicBool::new(false);
    extern "C" fn hold_up(_: libc::c_int) {
        while IS_HELD_UP.load(SeqCst) {
            thread::sleep(Duration::from_millis(1));
        }
    }
    // SAFETY: the handler only loads and sleeps, and nothing else uses this signal.
    unsafe { libc::signal(libc::SIGUSR1, hold_up as *const () as libc::sighandler_t) };

    let rig = Rig::new()?;
    let plan = atomics::load(rig.gpu)?
        .contend
        .plan(&rig.stream, Blocks::new(1).threads(1).deadline(SHORT))?;
    let word = rig.stream.atomic(0)?.with_deadline(LONG);
    let by_device = rig.gpu.device_word(0)?;
    let is_over = Arc::new(AtomicBool::new(false));
    let holder = thread::spawn({
        let word = word.clone();
        let is_over = Arc::clone(&is_over);
        move || {
            (0..)
                .take_while(|_| !is_over.load(Relaxed))
                .try_fold(0, |sum, _| word.fetch_add(1, SeqCst).map(|_| sum + 1))
        }
    });
    let stalled = until(|| {
        let before = word.load(SeqCst);
        word.wait_until(|now| now > before, LONG)?;
        IS_HELD_UP.store(true, SeqCst);
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(holder.as_pthread_t(), libc::SIGUSR1) };
        plan.launch(&word, 100, &by_device)?;
        let failure = rig.stream.acknowledge()?;
        IS_HELD_UP.store(false, SeqCst);
        let Some(Error::Stalled(stall)) = failure else { return Ok(false) };
        assert!(
            stall.to_string().ends_with("(block 0, thread 0): its lock stayed taken"),
            "{stall}"
        );
        Ok(stall.kind() == WaitKind::Lock)
    });
    is_over.store(true, Relaxed);
    assert_eq!(holder.join().unwrap()? + by_device.load(SeqCst), word.load(SeqCst));
    stalled
}

/// Whether the trap left the lock taken. The host must then be told why.
fn trap_leaves_the_lock_taken(rig: &Rig) -> Test<bool> {
    let plan = atomics::load(rig.gpu)?
        .trap_beside_a_holder
        .plan(&rig.stream, Blocks::new(3).threads(1))?;
    let word = rig.stream.atomic(0)?.with_deadline(LONG);
    assert_fails!(plan.launch(&word)?.wait(), Error::ContextLost(_));
    let before = word.load(SeqCst);
    let added = word.fetch_add(1, SeqCst);
    assert!(matches!(added, Err(Error::ContextLost(_))) || added == Ok(before), "{added:?}");
    assert_eq!(word.load(SeqCst), before + u64::from(added.is_ok()));
    Ok(added.is_err())
}

#[test]
fn a_holder_that_traps_gives_the_host_an_error() -> Test {
    in_own_process("lock::a_holder_that_traps_gives_the_host_an_error", &[], || {
        trap_leaves_the_lock_taken(&Rig::new()?)?;
        let mut seeds = 0..;
        until(|| {
            let simulator = Simulator::with_seed(Profile::hopper(), seeds.next().unwrap());
            trap_leaves_the_lock_taken(&Rig::on(simulator)?)
        })
    })
}
