//! Words that the host and kernels update at the same time.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::thread;

use gpu_sync::{Blocks, Completion, DeviceWord, Error, HostWord, Unmet};
use gpu_sync_sim::Profile;

use crate::rig::{LONG, Rig, SHORT, Test, assert_says, block_on};
use crate::signals::one_thread;

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    pub(crate) unsafe mod atomics {
        fn on_atomic_u32(word: Atomic<u32>, operation: u32, ordering: u32, expected: u32, value: u32, old: &mut [u32]);
        fn on_atomic_i64(word: Atomic<i64>, operation: u32, ordering: u32, expected: i64, value: i64, old: &mut [i64]);
        fn on_word_i32(word: DeviceWord<i32>, operation: u32, ordering: u32, expected: i32, value: i32, old: &mut [i32]);
        fn on_word_u64(word: DeviceWord<u64>, operation: u32, ordering: u32, expected: u64, value: u64, old: &mut [u64]);
        fn count_up(counter: Counter<u32>, own: DeviceWord<u64>, times: u32);
        fn drain(watch: Watch, counter: Counter<i64>, times: u32, least: &mut [i64]);
        fn toggle(counter: Counter<i64>, times: u32);
        fn note_range(counter: Counter<i64>, times: u32, range: &mut [i64]);
        fn contend(word: Atomic<u64>, times: u32, added: DeviceWord<u64>);
        fn trap_beside_a_holder(watch: Watch, word: Atomic<u64>);
        fn echo_by_words(watch: Watch, ping: HostWord<u32>, pong: DeviceWord<u32>, payload: HostWord<u64>, reply: DeviceWord<u64>, rounds: u32);
        fn echo_by_counter(watch: Watch, flag: Counter<u32>, payload: HostWord<u64>, reply: DeviceWord<u64>, rounds: u32);
        fn echo_by_atomic(watch: Watch, flag: Atomic<u32>, payload: HostWord<u64>, reply: DeviceWord<u64>, rounds: u32);
    }
}

/// In the order of `gpu_sync::Ordering` in the device header.
const ORDERINGS: [Ordering; 5] = [Relaxed, Acquire, Release, AcqRel, SeqCst];
const OPERATIONS: u32 = 10;

/// The chosen device, and a simulator with native host atomics, which no PCIe device has.
pub(crate) fn with_and_without_host_atomics() -> Test<[Rig; 2]> {
    Ok([Rig::new()?, Rig::simulated(Profile::hopper().host_atomics(true))?])
}

/// Applies random operations through `$apply`, which gives the old value, and checks each.
macro_rules! check_operations {
    ($type:ty, $word:ident, |$operation:ident, $ordering:ident, $expected:ident, $value:ident| $apply:expr) => {
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..200 {
            let $operation = step % OPERATIONS;
            let $ordering = step / OPERATIONS % 5;
            let old = $word.load(ORDERINGS[$ordering as usize]);
            let $value = random.u64(..) as $type;
            let $expected = if random.bool() { old } else { !old };
            let swapped = if $expected == old { $value } else { old };
            let sum = old.wrapping_add($value);
            let difference = old.wrapping_sub($value);
            let least = old.min($value);
            let most = old.max($value);
            let and = old & $value;
            let or = old | $value;
            let xor = old ^ $value;
            let new = [$value, sum, difference, least, most, and, or, xor, swapped, $value];
            assert_eq!(
                ($apply, $word.load(SeqCst)),
                (old, new[$operation as usize]),
                "step {step}"
            );
        }
    };
}

#[test]
fn every_operation_of_a_kernel_gives_what_rusts_does() -> Test {
    for Rig { gpu, stream, .. } in &with_and_without_host_atomics()? {
        let kernels = atomics::load(*gpu)?;
        macro_rules! check {
            ($type:ty, $kernel:ident, $word:expr) => {
                let word = $word;
                let mut old = gpu.pinned(1)?;
                let plan = kernels.$kernel.plan(stream, one_thread())?;
                check_operations!($type, word, |operation, ordering, expected, value| {
                    plan.launch(&word, operation, ordering, expected, value, &mut old)?;
                    old.to_vec()?[0]
                });
            };
        }
        check!(u32, on_atomic_u32, stream.atomic(7)?);
        check!(i64, on_atomic_i64, stream.atomic(-7)?);
        check!(i32, on_word_i32, gpu.device_word(-7)?);
        check!(u64, on_word_u64, gpu.device_word(7)?);
    }
    Ok(())
}

#[test]
fn every_operation_of_the_host_takes_every_ordering() -> Test {
    macro_rules! check {
        ($type:ty, $word:expr $(, $try:tt)?) => {
            let word = $word;
            check_operations!($type, word, |operation, ordering, expected, value| {
                let ordering = ORDERINGS[ordering as usize];
                match operation {
                    0 => word.swap(value, ordering)$($try)?,
                    1 => word.fetch_add(value, ordering)$($try)?,
                    2 => word.fetch_sub(value, ordering)$($try)?,
                    3 => word.fetch_min(value, ordering)$($try)?,
                    4 => word.fetch_max(value, ordering)$($try)?,
                    5 => word.fetch_and(value, ordering)$($try)?,
                    6 => word.fetch_or(value, ordering)$($try)?,
                    7 => word.fetch_xor(value, ordering)$($try)?,
                    8 => match word.compare_exchange(expected, value, ordering)$($try)? {
                        Ok(_) => expected,
                        Err(_) => !expected,
                    },
                    _ => (word.load(ordering), word.store(value, ordering)$($try)?).0,
                }
            });
        };
    }
    for Rig { gpu, stream, .. } in &with_and_without_host_atomics()? {
        assert_eq!(stream.atomic(0u32)?.is_native(), gpu.limits().has_host_atomics());
        check!(i32, stream.atomic(-7)?, ?);
        check!(u64, stream.atomic(7)?, ?);
        check!(u32, gpu.host_word(7)?);
        check!(i64, gpu.host_word(-7)?);
    }
    Ok(())
}

#[test]
fn a_million_updates_from_each_side_leave_a_counter_at_two_million() -> Test {
    let rig = Rig::new()?;
    let plan = atomics::load(rig.gpu)?.count_up.plan(&rig.stream, Blocks::new(10).threads(100))?;
    // A counter has one word for the host and one for the device. Both wrap during this test.
    let start = u32::MAX - 1000;
    let own = rig.gpu.device_word(0)?;
    let counter = rig.gpu.counter(start)?;
    let launched = plan.launch(&counter, &own, 1000)?;
    own.wait_until(|added| added > 0, LONG)?;
    let add_half =
        || (0..500_000).for_each(|_| (counter.add(3, Relaxed), counter.sub(2, Relaxed)).0);
    thread::scope(|scope| (scope.spawn(add_half), add_half()).1);
    launched.wait()?;
    assert_eq!(
        (counter.load(Relaxed).wrapping_sub(start), own.load(Relaxed)),
        (2_000_000, 1_000_000)
    );
    Ok(())
}

#[test]
fn a_counter_never_shows_a_subtraction_without_its_addition() -> Test {
    let rig = Rig::new()?;
    let plan = atomics::load(rig.gpu)?.drain.plan(&rig.stream, one_thread().deadline(LONG))?;
    let counter = rig.gpu.counter(0)?;
    let times = rig.scaled(20_000, 500);
    let mut least = rig.stream.zeroed(1)?;
    plan.launch(&counter, times, &mut least)?;
    for _ in 0..times {
        counter.add(1, Release);
        assert!(counter.wait_until(|count| count < 2, LONG)? >= 0);
    }
    assert_eq!((rig.stream.download(&least)?, counter.load(SeqCst)), (vec![0], 0));
    Ok(())
}

/// Plays the host's part against `echo`. `flag` sets the host's flag, and waits for the kernel's.
fn ping_pong(
    rig: &Rig,
    rounds: u32,
    launch: impl FnOnce(&HostWord<u64>, &DeviceWord<u64>, u32) -> gpu_sync::Result<Completion>,
    flag: impl Fn(u32) -> gpu_sync::Result<u32>,
) -> Test {
    let payload = rig.gpu.host_word(0)?;
    let reply = rig.gpu.device_word(0)?;
    let launched = launch(&payload, &reply, rounds)?;
    for round in 1..=rounds {
        let sent = u64::from(round).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        payload.store(sent, Relaxed);
        flag(round)?;
        assert_eq!(reply.load(Relaxed), !sent, "round {round}");
    }
    Ok(launched.wait()?)
}

#[test]
fn no_payload_is_stale_in_either_direction() -> Test {
    for rig in &with_and_without_host_atomics()? {
        let kernels = atomics::load(rig.gpu)?;
        let config = one_thread().deadline(LONG);
        let ping = rig.gpu.host_word(0)?;
        let pong = rig.gpu.device_word(0)?;
        let plan = kernels.echo_by_words.plan(&rig.stream, config)?;
        let flag =
            |round| (ping.store(round, Release), pong.wait_until(|value| value == round, LONG)).1;
        ping_pong(
            rig,
            rig.scaled(1_000_000, 300),
            |a, b, n| plan.launch(&ping, &pong, a, b, n),
            flag,
        )?;

        let counter = rig.gpu.counter(0)?;
        let plan = kernels.echo_by_counter.plan(&rig.stream, config)?;
        let flag = |_| (counter.add(1, Release), counter.wait_until(|value| value == 0, LONG)).1;
        ping_pong(rig, rig.scaled(100_000, 300), |a, b, n| plan.launch(&counter, a, b, n), flag)?;

        let word = rig.stream.atomic(0)?;
        let plan = kernels.echo_by_atomic.plan(&rig.stream, config)?;
        let flag =
            |_| word.store(1, Release).and_then(|()| word.wait_until(|value| value == 0, LONG));
        ping_pong(rig, rig.scaled(100_000, 300), |a, b, n| plan.launch(&word, a, b, n), flag)?;
    }
    Ok(())
}

#[test]
fn a_handshake_needs_no_call_but_its_launch() -> Test {
    let rig = Rig::new()?;
    let plan =
        atomics::load(rig.gpu)?.echo_by_counter.plan(&rig.stream, one_thread().deadline(LONG))?;
    let flag = rig.gpu.counter(0)?;
    let payload = rig.gpu.host_word(0)?;
    let reply = rig.gpu.device_word(0)?;
    for round in 0..1000 {
        plan.launch(&flag, &payload, &reply, 1)?;
        payload.store(round, Relaxed);
        flag.add(1, Release);
        flag.wait_until(|value| value == 0, LONG)?;
        assert_eq!(reply.load(Relaxed), !round);
    }
    Ok(())
}

#[test]
fn each_kind_can_be_awaited_and_says_what_it_last_held() -> Test {
    let rig = Rig::new()?;
    let kernels = atomics::load(rig.gpu)?;
    macro_rules! check {
        ($word:ident = $new:expr, $raise:expr) => {
            let $word = $new;
            let message = "the condition never held, and the last value was -7";
            assert_says($word.wait_until(|value| value > 0, SHORT), message);
            let unmet = assert_fails!(block_on($word.wait_until_async(|value| value > 0, SHORT)), Error::Expired { unmet, .. } => unmet);
            assert!(matches!(unmet, Unmet::Predicate { value: -7, .. }));
            let raised = $word.wait_until_async(|value| value > 0, LONG);
            let awaiting = thread::spawn(move || block_on(raised));
            thread::sleep(SHORT);
            $raise;
            assert_eq!(awaiting.join().unwrap()?, 3);
            assert_eq!($word.wait_until_async(|value| value > 0, LONG).wait()?, 3);
        };
    }
    let add = kernels.on_word_i32.plan(&rig.stream, one_thread())?;
    check!(
        word = rig.gpu.device_word(-7)?,
        add.launch(&word, 1, 4, 0, 10, &mut rig.stream.zeroed(1)?)?
    );
    check!(word = rig.gpu.host_word(-7i64)?, word.store(3, SeqCst));
    check!(word = rig.gpu.counter(-7i32)?, word.add(10, SeqCst));
    check!(word = rig.stream.atomic(-7i64)?, word.fetch_max(3, SeqCst)?);
    Ok(())
}

#[test]
fn a_conditions_panic_reaches_whoever_awaits_it() -> Test {
    let word = Rig::new()?.gpu.host_word(0u32)?;
    let here = thread::current().id();
    let future =
        word.wait_until_async(move |_| thread::current().id() != here && panic!("mine"), LONG);
    let payload = panic::catch_unwind(AssertUnwindSafe(|| block_on(future))).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"mine"));
    assert_fails!(block_on(word.wait_until_async(|_| false, SHORT)), Error::Expired { .. });
    Ok(())
}

#[test]
fn either_side_reads_only_values_that_a_counter_really_held() -> Test {
    let rig = Rig::new()?;
    let kernels = atomics::load(rig.gpu)?;
    let counter = rig.gpu.counter(0i64)?;
    let times = rig.scaled(50_000, 20_000);

    let toggling = kernels.toggle.plan(&rig.stream, one_thread())?.launch(&counter, times)?;
    while !toggling.is_done()? {
        (0..10_000).for_each(|_| assert!(matches!(counter.load(SeqCst), 0 | 1)));
    }

    let mut range = rig.stream.zeroed(2)?;
    let reading =
        kernels.note_range.plan(&rig.stream, one_thread())?.launch(&counter, times, &mut range)?;
    while !reading.is_done()? {
        for _ in 0..10_000 {
            counter.add(1, SeqCst);
            counter.sub(1, SeqCst);
        }
    }
    let range = rig.stream.download(&range)?;
    assert!(matches!(range[..], [0, 0 | 1]), "{range:?}");
    Ok(())
}
