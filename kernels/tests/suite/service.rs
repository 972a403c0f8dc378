//! Kernels that stay on the device and answer requests.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{array, hint, thread};

use gpu_sync::{Config, Cooperative, Error, Resident, Service, Unmet, WaitKind};
use gpu_sync_sim::Profile;

use crate::controls::{free_memory, load_a_module};
use crate::rig::{LONG, Rig, SHORT, Test, assert_says, beside, block_on, until};
use crate::signals::{one_thread, signals};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    pub(crate) unsafe mod service {
        fn tally(request: Request<[u32; 4], [u32; 4]>, handled: &mut [u32]);
        fn reverse(request: Request<[u8; 1001], [u8; 1003]>);
        fn dot(request: Request<f64, f64>, grid: Grid, x: &[f64]);
        fn echo(request: Request<u32, u32>, payload: HostWord<u64>, reply: DeviceWord<u64>);
        fn make_mistake(request: Request<u32, u32>, grid: Grid, watch: Watch, words: &mut [u32]);
    }
}

type Tally = Service<[u32; 4], [u32; 4]>;

fn one_block_and_whole_grid() -> [Config<Resident>; 2] {
    [
        Resident::one_block().threads(32),
        Resident::grid(Cooperative::one_block_per_sm()).threads([7, 5]),
    ]
}

pub(crate) fn staying(config: Config<Resident>) -> Config<Resident> {
    config.idle_time(Duration::MAX).longest_residency(Duration::MAX)
}

/// Runs `ask` against `tally`, and checks that it made as many requests as the kernel handled.
fn with_tally(rig: &Rig, config: Config<Resident>, ask: impl FnOnce(&Tally) -> Test<u32>) -> Test {
    let plan = service::load(rig.gpu)?.tally.plan(&rig.stream, config)?;
    let mut handled = rig.stream.zeroed(1)?;
    let service = plan.launch(&mut handled)?;
    let asked = ask(&service)?;
    let threads = plan.blocks() as u32 * plan.threads().count() as u32;
    assert_eq!(service.request(&[9; 4], LONG)?, [asked, 9, threads, 0]);
    drop(service);
    assert_eq!(rig.stream.download(&handled)?, [asked + 1]);
    Ok(())
}

/// Makes one request, which must be the service's `number`th.
fn ask(service: &Tally, number: u32) -> Test {
    assert_eq!(service.request(&[number; 4], LONG)?[..2], [number, number]);
    Ok(())
}

#[test]
fn requests_from_many_threads_are_each_answered_once() -> Test {
    let rig = Rig::new()?;
    let each = rig.scaled(20_000, 60);
    for config in one_block_and_whole_grid() {
        with_tally(&rig, config, |service| {
            let ask_many = |first: u32| -> Test<Vec<u32>> {
                let ask_one = |own| {
                    let [place, echoed, ..] = service.request(&[own; 4], LONG)?;
                    assert_eq!(echoed, own);
                    Ok(place)
                };
                (first..first + each).map(ask_one).collect()
            };
            let of_threads = thread::scope(|scope| {
                [0, 1, 2, 3]
                    .map(|thread| scope.spawn(move || ask_many(thread << 24)))
                    .map(|thread| thread.join().unwrap())
            });
            let mut places = of_threads.into_iter().collect::<Test<Vec<_>>>()?.concat();
            places.sort_unstable();
            assert!(places.into_iter().eq(0..4 * each));
            Ok(4 * each)
        })?;
    }
    Ok(())
}

#[test]
fn more_futures_than_the_ring_holds_are_answered_in_order() -> Test {
    let rig = Rig::new()?;
    for config in one_block_and_whole_grid() {
        with_tally(&rig, config.longest_residency(Duration::from_micros(200)), |service| {
            let futures: Vec<_> = (0..300)
                .map(|number| (number, service.request_async(&[number; 4], LONG)))
                .collect();
            for (number, future) in futures.into_iter().rev() {
                let answer = if number % 2 == 1 { block_on(future) } else { future.wait() };
                assert_eq!(answer?[..2], [number, number]);
            }
            Ok(300)
        })?;
    }
    Ok(())
}

#[test]
fn requests_that_race_the_idle_exit_are_each_answered_once() -> Test {
    let rig = Rig::new()?;
    let idle = Duration::from_micros(rig.scaled(20, 200));
    let mut random = fastrand::Rng::with_seed(1);
    for config in one_block_and_whole_grid() {
        with_tally(&rig, config.idle_time(idle), |service| {
            // The gap between requests is adjusted until they race the kernel's idle exit.
            let mut gap = idle;
            let mut found = [0; 2];
            until(|| {
                let start = Instant::now();
                let jittered = gap.mul_f64(0.7 + 0.4 * random.f64());
                while start.elapsed() < jittered {
                    hint::spin_loop();
                }
                let is_resident = service.is_resident();
                let number = found[0] + found[1];
                gap = gap.mul_f64(if is_resident { 1.01 } else { 0.9 });
                found[usize::from(is_resident)] += 1;
                match number % 4 {
                    0 => {
                        assert_eq!(block_on(service.request_async(&[number; 4], LONG))?[0], number)
                    }
                    _ => ask(service, number)?,
                }
                Ok(found.iter().all(|&times| times >= rig.scaled(2000, 15)))
            })?;
            Ok(found[0] + found[1])
        })?;
    }
    Ok(())
}

#[test]
fn it_leaves_when_idle_or_overdue_and_comes_back() -> Test {
    let rig = Rig::new()?;
    for config in one_block_and_whole_grid().map(staying) {
        for config in [
            config.idle_time(Duration::ZERO),
            config.idle_time(SHORT),
            config.longest_residency(Duration::ZERO),
            config.longest_residency(SHORT),
        ] {
            with_tally(&rig, config, |service| {
                for number in 0..3 {
                    until(|| Ok(!service.is_resident()))?;
                    ask(service, number)?;
                }
                Ok(3)
            })?;
        }
    }
    Ok(())
}

#[test]
fn a_quiesced_service_stays_away_and_loses_no_request() -> Test {
    let rig = Rig::new()?;
    for config in one_block_and_whole_grid().map(staying) {
        with_tally(&rig, config, |service| {
            ask(service, 0)?;
            assert!(service.is_resident());
            let first = service.quiesce(LONG)?;
            let second = service.quiesce(LONG)?;
            free_memory(rig.gpu)?;
            let held = service.request_async(&[1; 4], LONG);
            drop(first);
            let unmet = assert_fails!(service.request(&[2; 4], SHORT), Error::Expired { unmet, .. } => unmet);
            assert!(
                matches!(unmet, Unmet::Answer { is_quiesced: true, .. }) && !service.is_resident()
            );
            drop(second);
            assert_eq!(block_on(held)?[..2], [1, 1]);
            beside(
                || Ok(service.quiesce(LONG).map(drop).map(|()| thread::sleep(SHORT / 20))?),
                || (3..100).try_for_each(|number| ask(service, number)),
            )?;
            Ok(100)
        })?;
    }
    Ok(())
}

#[test]
fn a_request_makes_no_driver_call_but_a_slow_waits_look_at_the_context() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let simulator = rig.simulator()?;
    with_tally(&rig, staying(Resident::one_block().threads(32)), |service| {
        let mut asked = 0;
        until(|| {
            let before = simulator.total_calls();
            (asked..asked + 20).try_for_each(|number| ask(service, number))?;
            asked += 20;
            Ok(simulator.total_calls() == before)
        })?;
        Ok(asked)
    })
}

#[test]
fn any_bits_are_a_request_and_an_answer() -> Test {
    let rig = Rig::new()?;
    let words = [0, !0, 1, (-0f32).to_bits(), f32::NAN.to_bits(), f32::INFINITY.to_bits()];
    one_block_and_whole_grid().into_iter().try_for_each(|config| {
        with_tally(&rig, config, |service| {
            for (number, word) in (0..).zip(words) {
                assert_eq!(service.request(&[word; 4], LONG)?[..2], [number, word]);
            }
            Ok(words.len() as u32)
        })
    })
}

#[test]
fn another_library_frees_and_loads_under_continuous_requests() -> Test {
    let rig = Rig::new()?;
    let gpu = rig.gpu;
    let pairs = |config| [free_memory, load_a_module].map(|call| (config, call));
    for (config, call) in one_block_and_whole_grid().into_iter().flat_map(pairs) {
        with_tally(&rig, staying(config).longest_residency(SHORT / 4), |service| {
            let mut asked = 0;
            for _ in 0..5 {
                let other = thread::spawn(move || call(gpu));
                until(|| ask(service, asked).map(|()| (asked += 1, other.is_finished()).1))?;
                other.join().unwrap()?;
            }
            Ok(asked)
        })?;
    }
    Ok(())
}

#[test]
fn buffers_come_and_go_in_bounded_memory_beside_a_busy_service_and_waiters() -> Test {
    const WORDS: usize = 1 << 18;
    let rig = Rig::new()?;
    let gpu = rig.gpu;
    let stream = rig.gpu.stream()?;
    let rounds = rig.scaled(2000, 100);
    let wait = signals::load(gpu)?.wait_for.plan(&gpu.stream()?, one_thread().deadline(LONG))?;
    with_tally(&rig, staying(Resident::one_block().threads(32)), |service| {
        let before = gpu.memory_use()?;
        let churn = || {
            let mut device = stream.zeroed::<u32>(WORDS)?;
            let pinned = gpu.pinned::<u32>(WORDS)?;
            Ok(stream.copy(&pinned, &mut device)?.wait()?)
        };
        beside(churn, || {
            (0..rounds).try_for_each(|round| {
                let (notifier, listener) = wait.stream().host_signals(1)?;
                let waiting = wait.launch(&listener, 0, 1, 0, &mut wait.stream().zeroed(1)?)?;
                ask(service, round)?;
                churn()?;
                Ok(notifier.notify(0, 1).and_then(|()| waiting.wait())?)
            })
        })?;
        let after = gpu.memory_use()?;
        assert!(service.is_resident());
        assert!(
            after.device() <= before.device() + (64 << 20)
                && after.pinned() <= before.pinned() + (32 << 20),
            "{after:?}"
        );
        Ok(rounds)
    })
}

#[test]
fn long_messages_of_any_size_arrive_whole_in_blocks_of_any_size() -> Test {
    let rig = Rig::new()?;
    let reverse = service::load(rig.gpu)?.reverse;
    for (blocks, threads) in [(1, 1), (3, 5), (2, 64)] {
        let config = Resident::grid(Cooperative::blocks(blocks)).threads(threads);
        let service = reverse.plan(&rig.stream, config)?.launch()?;
        for round in 0..rig.scaled(300, 4) {
            let byte = |at: usize| (at * round) as u8;
            let expected = array::from_fn(|at| 1000usize.checked_sub(at).map_or(0, byte));
            assert_eq!(service.request(&array::from_fn(byte), LONG)?, expected);
        }
    }
    Ok(())
}

#[test]
fn a_whole_grid_reduces_over_a_buffer_that_others_may_only_read() -> Test {
    let rig = Rig::new()?;
    let config =
        Resident::grid(Cooperative::one_block_per_sm()).threads(32).longest_residency(SHORT / 20);
    let plan = service::load(rig.gpu)?.dot.plan(&rig.stream, config)?;
    let mut x = rig.stream.upload(&[0.5; 1000])?;
    let service = plan.launch(&x)?;
    for factor in (0..rig.scaled(2000, 10)).map(f64::from) {
        assert_eq!(service.request(&factor, LONG)?, 500.0 * factor);
    }
    assert_eq!(rig.stream.download(&x)?, [0.5; 1000]);
    assert_says(rig.stream.fill(&mut x, 2.0), "the memory is in use by `dot`");
    drop(service);
    rig.stream.fill(&mut x, 2.0)?;
    assert_eq!(plan.launch(&x)?.request(&1.0, LONG)?, 2000.0);
    Ok(())
}

#[test]
fn a_request_and_its_answer_order_other_memory() -> Test {
    let rig = Rig::new()?;
    let payload = rig.gpu.host_word(0)?;
    let reply = rig.gpu.device_word(0)?;
    for config in one_block_and_whole_grid() {
        let service =
            service::load(rig.gpu)?.echo.plan(&rig.stream, config)?.launch(&payload, &reply)?;
        for round in 0..rig.scaled(200_000, 50) {
            payload.store(round.into(), Relaxed);
            service.request(&round, LONG)?;
            assert_eq!(reply.load(Relaxed), !u64::from(round));
        }
    }
    Ok(())
}

#[test]
fn a_request_that_fails_gets_no_answer_and_nor_do_later_ones() -> Test {
    let rig = Rig::new()?;
    let config = Resident::grid(Cooperative::blocks(3)).threads(64).deadline(SHORT);
    let plan = service::load(rig.gpu)?.make_mistake.plan(&rig.stream, config)?;
    let mut words = rig.stream.zeroed(1)?;
    for mistake in [1, 2, 3, 5, 6] {
        let service = plan.launch(&mut words)?;
        let [before, failing, after] =
            [0, mistake, 0].map(|request| service.request_async(&request, LONG));
        let failure = block_on(after).unwrap_err();
        match (mistake, &failure) {
            (1, Error::BadIndex(_))
            | (3 | 6, Error::PartialBlock { present: 32, .. })
            | (5, Error::PartialBlock { present: 63, .. }) => {}
            (2, Error::Stalled(stall)) if stall.kind() == WaitKind::Barrier => {}
            _ => panic!("mistake {mistake} gave: {failure}"),
        }
        assert_eq!(
            [before.wait(), failing.wait(), service.request(&0, LONG)],
            [Ok(7), Err(failure.clone()), Err(failure.clone())]
        );
        assert_eq!(rig.stream.download(&words), Err(failure.clone()));
        assert_eq!(rig.stream.acknowledge()?, Some(failure));
    }
    Ok(())
}

#[test]
fn dropping_it_cancels_a_request_that_would_never_end() -> Test {
    let rig = Rig::new()?;
    let plan = service::load(rig.gpu)?
        .make_mistake
        .plan(&rig.stream, staying(Resident::one_block().threads(32)))?;
    let mut words = rig.stream.zeroed(1)?;
    let service = plan.launch(&mut words)?;
    service.request(&0, LONG)?;
    assert_says(service.request(&4, SHORT), "`make_mistake` had not answered");
    assert_says(service.quiesce(SHORT), "`make_mistake` had not left the device");
    let behind = service.request_async(&0, LONG);
    drop(service);
    assert_fails!(block_on(behind), Error::Cancelled);
    assert_fails!(rig.stream.download(&words), Error::Cancelled);
    Ok(())
}

#[test]
fn no_answer_comes_from_the_output_of_failed_work() -> Test {
    let rig = Rig::new()?;
    let kernels = service::load(rig.gpu)?;
    let other = rig.gpu.stream()?;
    let mut x = other.zeroed(10)?;
    let held = other.after_signal(&other.host_signals(1)?.1, 0, 1, SHORT)?;
    other.fill(&mut x, 1.0)?;
    let service = kernels.dot.plan(&rig.stream, Resident::one_block().threads(32))?.launch(&x)?;
    assert_eq!(service.request(&1.0, LONG).err(), Some(held.wait().unwrap_err()));
    Ok(())
}

#[test]
fn a_failed_relaunch_and_a_dead_context_end_every_wait() -> Test {
    for is_poisoned in [false, true] {
        let rig = Rig::simulated(Profile::hopper())?;
        let plan =
            service::load(rig.gpu)?.tally.plan(&rig.stream, Resident::one_block().threads(1))?;
        let service = plan.launch(&mut rig.stream.zeroed(1)?)?;
        drop(service.quiesce(LONG)?);
        match is_poisoned {
            true => rig.simulator()?.poison(719),
            false => rig.simulator()?.fail_call("cuLaunchKernelEx", 0, 999)?,
        }
        let failure = block_on(service.request_async(&[0; 4], LONG)).unwrap_err();
        assert!(
            matches!(
                (is_poisoned, &failure),
                (true, Error::ContextLost(_)) | (false, Error::Driver(_))
            ),
            "{failure}"
        );
        assert_eq!(service.request(&[0; 4], LONG), Err(failure));
    }
    Ok(())
}

#[test]
fn a_wrong_type_of_answer_is_refused_at_loading() -> Test {
    gpu_sync::kernels! {
        // SAFETY: it is never launched.
        unsafe mod service { fn dot(request: Request<f64, f32>, grid: Grid, x: &[f64]); }
    }
    assert_says(
        service::load(Rig::new()?.gpu),
        "`request` expects f32, but the kernel answers f64",
    );
    Ok(())
}
