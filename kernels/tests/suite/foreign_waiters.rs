//! Foreign kernels that spin, and say nothing of when they start or end.

use std::thread;

use gpu_sync::{
    Buffer, Completion, Cooperative, Deadline, Error, Hazard, Mapped, Stream, Unmet, Volatile,
};

use crate::legacy::legacy;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says, block_on, in_own_process, until};
use crate::signals::one_thread;

const PAYLOAD: i32 = 1234;

fn set(words: &Mapped<i32>) -> Test {
    Ok(words.store(1, PAYLOAD).and(words.store(0, 1))?)
}

/// Parks `count` kernels on as many streams, and releases them with a variant's first launch.
fn park_and_release(
    rig: &Rig,
    kernels: &legacy::Kernels,
    words: Volatile<'_, i32>,
    count: usize,
    variant: usize,
) -> Test {
    let park = |_| -> Test<(Completion, Buffer<i32>)> {
        let stream = rig.gpu.stream()?;
        let mut out = stream.zeroed(1)?;
        Ok((kernels.spin.plan(&stream, one_thread().deadline(LONG))?.launch(words, &mut out)?, out))
    };
    let parked = (0..count).map(park).collect::<Test<Vec<_>>>()?;
    assert_fails!(parked[count - 1].0.wait_for(SHORT), Error::TimedOut { .. });
    let release = kernels.release.get(&format!("release<{variant}>"))?;
    release.plan(&rig.stream, one_thread())?.launch(words, PAYLOAD)?.wait()?;
    for (kernel, out) in parked {
        kernel.wait()?;
        assert_eq!(rig.stream.download(&out)?, [PAYLOAD], "released by {release:?}");
    }
    Ok(())
}

fn release_with_every_variant(rig: &Rig, count: usize) -> Test {
    if let Ok(simulator) = rig.simulator() {
        simulator.set_local_memory("_Z7releaseIL5Needs4EEvPVii", 16 << 10);
    }
    let kernels = legacy::load(rig.gpu)?;
    for variant in 0..kernels.release.all().len() {
        match variant % 2 {
            0 => park_and_release(rig, &kernels, (&rig.stream.zeroed(2)?).into(), count, variant),
            _ => park_and_release(rig, &kernels, (&rig.gpu.mapped(2)?).into(), count, variant),
        }?;
    }
    assert_eq!(kernels.release.all().len(), 5);
    Ok(())
}

// The driver sets things up only at a process's first such launch, so each test has its own.
own_process_tests!(
    fn four_are_released_by_a_foreign_kernel_that_was_never_launched(rig: Rig) {
        release_with_every_variant(&rig, 4)?;
    }

    fn a_hundred_are_released_by_a_foreign_kernel_that_was_never_launched(rig: Rig) {
        release_with_every_variant(&rig, 100)?;
    }
);

/// A kernel that spins on the rig's stream until its words are [`set`].
struct Parked {
    kernels: legacy::Kernels,
    words: Mapped<i32>,
    out: Buffer<i32>,
    kernel: Completion,
}

impl Parked {
    fn on(stream: &Stream, deadline: impl Into<Deadline>) -> Test<Self> {
        let kernels = legacy::load(stream.gpu())?;
        let words = stream.gpu().mapped(2)?;
        let mut out = stream.zeroed(1)?;
        let kernel =
            kernels.spin.plan(stream, one_thread().deadline(deadline))?.launch(&words, &mut out)?;
        Ok(Self { kernels, words, out, kernel })
    }
}

#[test]
fn stalling_calls_are_refused_until_it_has_ended_though_nobody_waits() -> Test {
    let rig = Rig::new()?;
    let parked = Parked::on(&rig.stream, LONG)?;
    assert_says(legacy::load(rig.gpu), "loading a module is refused while `spin`");
    // SAFETY: it is the image that the declarations are of.
    assert_says(
        unsafe { legacy::from_module(parked.kernels.spin.module()) },
        "loading a foreign kernel is refused",
    );
    set(&parked.words)?;
    until(|| Ok(legacy::load(rig.gpu).is_ok()))
}

#[test]
fn every_host_wait_for_it_ends_at_its_deadline_and_can_be_made_again() -> Test {
    let rig = Rig::new()?;
    let other = rig.gpu.stream()?;
    let mut pinned = rig.gpu.pinned(1)?;
    let parked = Parked::on(&rig.stream, SHORT)?;
    let assert_expired = |result: gpu_sync::Result<()>| {
        assert_fails!(
            result,
            Error::Expired { deadline: SHORT, unmet: Unmet::End { kernel: "spin", .. }, .. }
        );
    };
    assert_expired(parked.kernel.wait());
    assert_expired(block_on((&parked.kernel).into_future()));
    assert_expired(rig.stream.acknowledge().map(drop));
    let queue_is_free = rig.gpu.stream()?;
    assert_expired(queue_is_free.download(&parked.out).map(drop));
    queue_is_free.fill(&mut queue_is_free.zeroed(1)?, 1)?.wait()?;
    assert_expired(other.copy(&parked.out, &mut pinned)?.wait());
    assert_expired(pinned.write_at(0, &[1]));
    assert_expired(rig.stream.download(&parked.out).map(drop));
    set(&parked.words)?;
    until(|| Ok(parked.kernel.is_done()?))?;
    assert_eq!(pinned.to_vec()?, [PAYLOAD]);
    Ok(())
}

#[test]
fn only_the_time_that_it_runs_counts_against_its_deadline() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let (notifier, listener) = rig.stream.host_signals(1)?;
    let kernels = legacy::load(rig.gpu)?;
    let words = rig.gpu.mapped(2)?;
    let mut out = stream.zeroed(1)?;
    let spin = kernels.spin.plan(stream, one_thread().deadline(10 * SHORT))?;
    set(&words)?;
    stream.after_signal(&listener, 0, 1, LONG)?;
    spin.launch(&words, &mut out)?;
    let last = stream.after_signal(&listener, 0, 2, LONG)?;
    for _ in 0..2 {
        assert_fails!(last.wait_for(20 * SHORT), Error::TimedOut { .. });
        notifier.notify(0, 1)?;
    }
    Ok(last.wait()?)
}

#[test]
fn a_write_that_would_have_to_wait_for_it_is_refused() -> Test {
    let rig = Rig::new()?;
    let kernels = legacy::load(rig.gpu)?;
    let other = rig.gpu.stream()?;
    let mut words = rig.stream.zeroed(2)?;
    let mut out = rig.stream.zeroed(1)?;
    kernels.spin.plan(&rig.stream, one_thread())?.launch(&words, &mut out)?;
    rig.stream.copy(&words, &mut rig.stream.zeroed(2)?)?;
    let refusal = kernels.of_int.plan(&other, one_thread())?.launch(&mut words);
    assert_fails!(
        refusal,
        Error::WouldStall { hazard: Hazard::HiddenWait { waiter: "spin", .. }, .. }
    );
    kernels.release.all()[0].plan(&other, one_thread())?.launch(&words, PAYLOAD)?;
    assert_eq!(other.download(&out)?, [PAYLOAD]);
    Ok(())
}

#[test]
fn a_releaser_that_would_not_fit_is_refused() -> Test {
    let rig = Rig::new()?;
    let kernels = legacy::load(rig.gpu)?;
    let words = rig.gpu.mapped(2)?;
    let mut out = rig.stream.zeroed(1)?;
    let whole = Cooperative::one_block_per_sm().threads(1);
    let release = kernels.release.all()[0].plan(&rig.gpu.stream()?, whole)?;
    let kernel = kernels
        .spin
        .plan(&rig.stream, Cooperative::one_block_on_each_of(1).threads(1))?
        .launch(&words, &mut out)?;
    assert_fails!(
        release.launch(&words, PAYLOAD),
        Error::WouldStall { hazard: Hazard::Room { .. }, .. }
    );
    set(&words)?;
    Ok(kernel.wait()?)
}

#[test]
fn work_behind_it_is_held_only_while_it_runs() -> Test {
    let rig = Rig::new()?;
    let parked = Parked::on(&rig.stream, LONG)?;
    let nothing = parked.kernels.nothing.plan(&rig.stream, one_thread())?;
    (0..2000).try_for_each(|_| nothing.launch().map(drop))?;
    assert!(crate::rig::is_held(&rig.stream.completion()));
    set(&parked.words)?;
    rig.stream.synchronize()?;
    (0..2000).try_for_each(|_| nothing.launch().map(drop))?;
    assert!(!crate::rig::is_held(&rig.stream.completion()));
    Ok(rig.stream.synchronize()?)
}

#[test]
fn its_end_is_seen_while_later_work_still_runs() -> Test {
    let rig = Rig::new()?;
    let axpy = crate::legacy::interop::load(rig.gpu)?.axpy.plan(&rig.stream, one_thread())?;
    let x = rig.stream.zeroed(1)?;
    let mut y = rig.stream.zeroed(1)?;
    let parked = Parked::on(&rig.stream, LONG)?;
    let later = axpy.launch(500_000, 1.0, &x, &mut y)?;
    set(&parked.words)?;
    parked.kernel.wait()?;
    assert!(!later.is_done()?);
    Ok(())
}

#[test]
fn a_thousand_in_a_row_from_two_threads_are_never_refused() -> Test {
    let rig = Rig::new()?;
    let spin = legacy::load(rig.gpu)?.spin;
    let words = rig.gpu.mapped(2)?;
    set(&words)?;
    let gpu = rig.gpu;
    let launches = rig.scaled(1000, 300);
    let run = || -> Test {
        let plan = spin.plan(&gpu.stream()?, one_thread())?;
        let mut out = plan.stream().zeroed(1)?;
        (0..launches).try_for_each(|_| plan.launch(&words, &mut out).map(drop))?;
        assert_eq!(plan.stream().download(&out)?, [PAYLOAD]);
        Ok(())
    };
    thread::scope(|scope| {
        [scope.spawn(run), scope.spawn(run)]
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn blocking_launches_are_refused_by_name() -> Test {
    in_own_process(
        "foreign_waiters::blocking_launches_are_refused_by_name",
        &[("CUDA_LAUNCH_BLOCKING", "1")],
        || {
            let refusal = Parked::on(&Rig::new()?.stream, LONG).err().ok_or("it was launched")?;
            assert!(refusal.to_string().starts_with("CUDA_LAUNCH_BLOCKING"), "{refusal}");
            Ok(())
        },
    )
}
