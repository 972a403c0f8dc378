//! Copies into the buffer of a kernel that is running.

use gpu_sync::{Blocks, Error, Hazard, Resident, Volatile};

use crate::deadlocks::deadlocks;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says};
use crate::service::{service, staying};
use crate::signals::{one_thread, signals};

#[test]
fn a_service_sees_each_copy_that_ended_before_the_request() -> Test {
    let rig = Rig::new()?;
    let copies = rig.gpu.stream()?;
    let weights = rig.stream.zeroed(1)?;
    let config = staying(Resident::one_block().threads(32));
    let dot = service::load(rig.gpu)?.dot.plan(&rig.stream, config)?.launch(&weights)?;
    for weight in (0..rig.scaled(200, 6)).map(f64::from) {
        copies.write_volatile(&[weight], &weights)?.wait()?;
        assert_eq!(dot.request(&2.0, LONG)?, 2.0 * weight);
    }
    Ok(())
}

#[test]
fn a_running_kernel_sees_each_copy_once_the_signal_behind_it_is_raised() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let copies = rig.gpu.stream()?;
    let len = rig.scaled(300_000, 100);
    let rounds = rig.scaled(200, 6);
    let sum =
        deadlocks::load(rig.gpu)?.sum_each_delivery.plan(stream, Blocks::new(1).threads(32))?;
    let raise = signals::load(rig.gpu)?.raise_each.plan(&copies, one_thread())?;
    let (deliver, delivered) = stream.host_signals(1)?;
    let (take, taken) = stream.host_signals(1)?;
    let input = stream.zeroed(len)?;
    let mut sums = stream.zeroed(rounds as usize)?;
    sum.launch(&delivered, &take, rounds, &input, &mut sums)?;
    for round in 1..=rounds {
        let values = vec![round; len];
        match round % 2 {
            0 => copies.write_volatile(&values, &input).and(copies.notify(&deliver, 0, 1))?,
            _ => drop(
                copies
                    .copy_volatile(&copies.upload(&values)?, &input)
                    .and(raise.launch(&deliver, 0, 1))?,
            ),
        }
        taken.wait(0, round.into(), LONG)?;
    }
    assert_eq!(
        stream.download(&sums)?,
        Vec::from_iter((1..=rounds).map(|round| round * len as u32))
    );
    Ok(())
}

#[test]
fn a_kernel_can_wait_for_the_copied_word_itself_and_later_uses_follow_the_copy() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let copies = rig.gpu.stream()?;
    let words = stream.upload(&[5, 0, 5])?;
    let mut seen = stream.zeroed(1)?;
    let await_word = deadlocks::load(rig.gpu)?.await_word.plan(stream, one_thread())?;
    let waiter = await_word.launch(words.slice(1..)?, &mut seen)?;
    assert_fails!(waiter.wait_for(SHORT), Error::TimedOut { .. });
    copies.write_volatile(&[7], Volatile::from(&words).offset(1)?)?;
    assert_eq!(rig.gpu.stream()?.download(&words)?, [5, 7, 5]);
    assert_eq!(stream.download(&seen)?, [7]);
    Ok(())
}

#[test]
fn a_signal_behind_an_ordinary_copy_is_refused_with_the_remedy() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let copies = rig.gpu.stream()?;
    let sum = deadlocks::load(rig.gpu)?.sum_each_delivery.plan(stream, one_thread())?;
    let (deliver, delivered) = stream.host_signals(1)?;
    let mut input = stream.zeroed(1)?;
    sum.launch(&delivered, &stream.signals(1)?.0, 1, &input, &mut stream.zeroed(1)?)?;
    copies.write(&[1], &mut input)?;
    let refusal = copies.notify(&deliver, 0, 1);
    assert_fails!(refusal.clone(), Error::WouldStall { hazard: Hazard::HiddenWait { .. }, .. });
    assert_says(refusal, "use `write_volatile`");
    Ok(deliver.notify(0, 1).and(copies.synchronize())?)
}

#[test]
fn a_target_that_is_too_short_or_on_the_host_is_refused() -> Test {
    let rig = Rig::new()?;
    let words = rig.stream.zeroed::<u32>(2)?;
    assert_fails!(rig.stream.write_volatile(&[1, 2, 3], &words), Error::OutOfRange { .. });
    assert_says(rig.stream.copy_volatile(&words, &words), "overlap");
    assert_says(rig.stream.write_volatile(&[1u32], &rig.gpu.mapped(1)?), "Store to them directly");
    assert_eq!(rig.stream.download(&words)?, [0, 0]);
    Ok(())
}
