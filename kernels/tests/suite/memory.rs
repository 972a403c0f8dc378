//! Buffers: their contents, their order across streams, and their lifetimes.

use std::fmt::Debug;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{mem, thread};

use bytemuck::Pod;
use gpu_sync::{AccessWindow, Blocks, Caching, Error};
use gpu_sync_sim::Profile;

use crate::graphs::graphs;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says, until};
use crate::signals::one_thread;

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    pub(crate) unsafe mod memory {
        fn copy_after_flag(watch: Watch, flag: Mapped<u32>, from: &[u32], into: &mut [u32]);
        fn slow_copy(microseconds: u32, from: &[u32], into: &mut [u32]);
        fn hold(grid: Grid, words: &[u32]);
        fn square(watch: Watch, words: Mapped<i64>, last: i64);
    }
}

#[test]
fn copies_of_any_size_arrive_whole() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    for len in [0, 1, 1000, (4 << 20) + 1, (9 << 20) + 5] {
        let values: Vec<u8> = (0..len).map(|i| (i % 251) as u8).collect();
        let uploaded = stream.upload(&values)?;
        let mut on_device = stream.zeroed(len)?;
        let mut first = gpu.pinned(len)?;
        let mut second = gpu.pinned(len)?;
        stream.copy(&uploaded, &mut first)?;
        stream.copy(&first, &mut second)?;
        stream.copy(&second, &mut on_device)?;
        assert!(second.to_vec()? == values && stream.download(&second)? == values, "{len}");
        assert!(stream.download(&on_device)? == values, "{len}");
    }
    Ok(())
}

#[test]
fn sub_ranges_touch_only_their_elements() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let mut words = stream.zeroed::<u16>(8)?;
    stream.write(&[1, 2], words.slice_mut(1..3)?)?;
    let (front, back) = words.split_at_mut(4)?;
    stream.copy(front.slice(1..3)?, back.slice(2..)?)?;
    assert_eq!(stream.download(&words)?, [0, 1, 2, 0, 0, 0, 1, 2]);

    let mut pinned = gpu.pinned::<u16>(4)?;
    let mut middle = [0; 3];
    pinned.write_at(2, &[7, 8])?;
    stream.copy(words.slice(2..=2)?, pinned.slice_mut(1..2)?)?;
    pinned.read_at(1, &mut middle)?;
    assert_eq!(middle, [2, 7, 8]);
    Ok(())
}

fn assert_fills<T: Pod + PartialEq + Debug>(rig: &Rig, value: T) -> Test {
    for len in [0, 1, 50_001] {
        let expected = [vec![T::zeroed()], vec![value; len], vec![T::zeroed()]].concat();
        let mut on_device = rig.stream.zeroed(len + 2)?;
        let mut pinned = rig.gpu.pinned(len + 2)?;
        rig.stream.fill(on_device.slice_mut(1..=len)?, value)?;
        rig.stream.fill(pinned.slice_mut(1..=len)?, value)?;
        assert!(rig.stream.download(&on_device)? == expected, "{len} of {value:?}");
        assert!(pinned.to_vec()? == expected, "{len} of {value:?}, pinned");
    }
    Ok(())
}

#[test]
fn any_value_can_fill_any_range() -> Test {
    let rig = Rig::new()?;
    assert_fills(&rig, ())?;
    assert_fills(&rig, 7u8)?;
    assert_fills(&rig, [1u8, 2])?;
    assert_fills(&rig, [1u8, 2, 3])?;
    assert_fills(&rig, -1.5f32)?;
    assert_fills(&rig, u64::MAX)?;
    assert_fills(&rig, 0.1f64)
}

#[test]
fn memory_is_zeroed_even_when_it_is_used_again() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    for _ in 0..3 {
        let mut on_device = stream.zeroed(99)?;
        let mut pinned = gpu.pinned(99)?;
        let mapped = gpu.mapped(99)?;
        for contents in [stream.download(&on_device)?, pinned.to_vec()?, mapped.to_vec()?] {
            assert_eq!(contents, [0u32; 99]);
        }
        mapped.fill(1);
        stream.fill(&mut pinned, 1)?;
        stream.fill(&mut on_device, 1)?.wait()?;
    }
    Ok(())
}

#[test]
fn bad_ranges_lengths_and_sizes_are_errors_that_lose_nothing() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let mut words = stream.upload(&[1, 2, 3])?;
    let mapped = gpu.mapped::<u32>(2)?;
    assert_says(words.slice(2..5), "elements 2..5 are not within a buffer of 3");
    assert_says(stream.write(&[9, 9], &mut words), "cannot copy 2 elements into 3");
    assert_fails!(stream.read(&words, &mut [0; 4]), Error::LengthMismatch { .. });
    assert_fails!(words.split_at_mut(4), Error::OutOfRange { .. });
    assert_fails!(gpu.pinned::<u8>(2)?.write_at(usize::MAX, &[1]), Error::OutOfRange { .. });
    assert_fails!(mapped.store(2, 1), Error::OutOfRange { .. });
    for len in [gpu.limits().memory() / 4, 1 << 50, usize::MAX] {
        assert_fails!(stream.zeroed::<u32>(len), Error::OutOfMemory { .. });
    }
    assert_fails!(gpu.pinned::<u32>(usize::MAX), Error::OutOfMemory { .. });
    assert_eq!(stream.download(&words)?, [1, 2, 3]);
    Ok(())
}

#[test]
fn the_host_and_a_running_kernel_share_mapped_words() -> Test {
    let rig = Rig::new()?;
    let square = memory::load(rig.gpu)?
        .square
        .plan(&rig.stream, Blocks::new(1).threads(1).deadline(LONG))?;
    let all = rig.gpu.mapped(3)?;
    let words = all.slice(1..)?;
    let squaring = square.launch(&words, 50)?;
    for number in 1..=50 {
        words.store(0, number)?;
        until(|| Ok(words.load(1)? == number * number))?;
    }
    squaring.wait()?;
    assert_eq!(all.to_vec()?, [0, 50, 2500]);
    Ok(())
}

#[test]
fn streams_take_turns_with_a_buffer() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let slow_copy = memory::load(rig.gpu)?.slow_copy.plan(stream, Blocks::new(1).threads(32))?;
    let mut from = other.zeroed(64)?;
    let mut into = rig.gpu.pinned(64)?;
    for value in 1..=20 {
        other.fill(&mut from, value)?;
        slow_copy.launch(500, &from, &mut into)?;
        other.fill(&mut from, 0)?;
        assert_eq!(other.download(&into)?, [value; 64]);
    }
    Ok(())
}

#[test]
fn any_number_of_streams_take_turns_with_a_buffer() -> Test {
    let rig = Rig::new()?;
    let slow_copy = memory::load(rig.gpu)?.slow_copy;
    let mut random = fastrand::Rng::with_seed(5);
    let plan = |_| slow_copy.plan(&rig.gpu.stream()?, Blocks::new(1).threads(32));
    let plans = (0..5).map(plan).collect::<Result<Vec<_>, _>>()?;
    let mut buffers = [0, 1, 2].map(|value| rig.stream.upload(&[value; 32]).unwrap());
    let mut expected = [0, 1, 2];
    for value in 3..300 {
        let plan = &plans[random.usize(..5)];
        let from = random.usize(..3);
        let into = (from + random.usize(1..3)) % 3;
        let [source, target] = buffers.get_disjoint_mut([from, into])?;
        match random.u8(..8) {
            0 => assert_eq!(plan.stream().download(source)?, [expected[from]; 32]),
            1..4 => expected[into] = plan.stream().fill(target, value).map(|_| value)?,
            _ => {
                expected[into] =
                    plan.launch(random.u32(..200), source, target).map(|_| expected[from])?
            }
        }
    }
    Ok(())
}

#[test]
fn streams_that_only_read_a_buffer_do_not_wait_for_each_other() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let flag = rig.gpu.mapped(1)?;
    let copy_after_flag =
        memory::load(rig.gpu)?.copy_after_flag.plan(stream, Blocks::new(1).threads(32))?;
    let from = stream.upload(&[6; 8])?;
    let mut into = stream.zeroed(8)?;
    let copying = copy_after_flag.launch(&flag, &from, &mut into)?;
    assert_eq!(other.download(&from)?, [6; 8]);
    flag.fill(1);
    Ok(copying.wait()?)
}

#[test]
fn queued_work_keeps_all_that_it_uses_while_new_memory_is_overwritten() -> Test {
    const WORDS: usize = 1 << 16;
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let flag = rig.gpu.mapped(1)?;
    let mut copies = [(); 4].map(|()| stream.zeroed(WORDS).unwrap());
    {
        let kernels = memory::load(rig.gpu)?;
        let other = rig.gpu.stream()?;
        let config = Blocks::new(1).threads(32).deadline(LONG);
        let waiting_copy = kernels.copy_after_flag.plan(&other, config)?;
        let slow = kernels.slow_copy.plan(&other, config)?;
        let on_device = stream.upload(&[1; WORDS])?;
        let mut pinned = rig.gpu.pinned(WORDS)?;
        pinned.write_at(0, &[1; WORDS])?;
        let [first, second, third, fourth] = &mut copies;
        waiting_copy.launch(&flag, &on_device, first)?;
        slow.launch(0, &pinned, second)?;
        other.write(&[1; WORDS], third)?;
        mem::forget(other.copy(&on_device, fourth)?);
    }
    for _ in 0..20 {
        let mut on_device = stream.zeroed(WORDS)?;
        let mut pinned = rig.gpu.pinned(WORDS)?;
        pinned.write_at(0, &[2u32; WORDS])?;
        stream.copy(&pinned, &mut on_device)?.wait()?;
    }
    flag.fill(1);
    for copy in &copies {
        assert!(stream.download(copy)? == [1; WORDS]);
    }
    Ok(())
}

#[test]
fn a_buffer_dropped_under_an_ordinary_kernel_is_not_reused_early() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let slow_copy = memory::load(rig.gpu)?.slow_copy.plan(&other, Blocks::new(1).threads(32))?;
    let mut copy = other.zeroed(4096)?;
    for value in 1..=20 {
        slow_copy.launch(1000, &stream.upload(&[value; 4096])?, &mut copy)?;
        let _scribbles = [stream.upload(&[0u32; 4096])?, other.upload(&[0; 4096])?];
        assert!(other.download(&copy)? == [value; 4096]);
    }
    Ok(())
}

#[test]
fn a_buffer_dropped_under_two_streams_outlasts_both() -> Test {
    // The simulator overwrites memory as it frees it.
    let rig = Rig::simulated(Profile::hopper())?;
    let run_until = graphs::load(rig.gpu)?.run_until;
    let flag = rig.gpu.host_word(0)?;
    let source = rig.stream.upload(&[7u32])?;
    let mut copies = Vec::new();
    for (stream, count) in [(rig.stream.clone(), 1), (rig.gpu.stream()?, 2)] {
        let mut copy = stream.zeroed(1)?;
        run_until.plan(&stream, one_thread())?.launch(&flag, count)?;
        stream.copy(&source, &mut copy)?;
        copies.push((stream, copy, count));
    }
    drop(source);
    rig.gpu.stream()?.synchronize()?;
    for (stream, copy, count) in copies {
        flag.store(count, SeqCst);
        assert_eq!(stream.download(&copy)?, [7]);
    }
    Ok(())
}

#[test]
fn events_time_the_work_between_them() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let flag = rig.gpu.mapped(1)?;
    let waiting_copy = memory::load(rig.gpu)?
        .copy_after_flag
        .plan(stream, Blocks::new(1).threads(1).deadline(LONG))?;
    let from = stream.zeroed(0)?;
    let mut into = stream.zeroed(0)?;
    let start = stream.record_event()?;
    waiting_copy.launch(&flag, &from, &mut into)?;
    let end = stream.record_event()?;
    start.completion().wait()?;
    thread::sleep(2 * SHORT);
    assert!(!end.completion().is_done()?);
    flag.fill(1);
    assert!(end.elapsed_since(&start)? >= SHORT);
    assert_eq!(start.elapsed_since(&end)?, Duration::ZERO);
    Ok(())
}

#[test]
fn what_belongs_to_another_device_is_refused() -> Test {
    let rig = Rig::new()?;
    let foreign = Rig::simulated(Profile::hopper())?;
    let stream = &rig.stream;
    let config = Blocks::new(1).threads(1);
    let kernel = memory::load(rig.gpu)?.copy_after_flag;
    let plan = kernel.plan(stream, config)?;
    let mut ours = stream.upload(&[1])?;
    let mut theirs = foreign.stream.upload(&[2])?;
    let flag = rig.gpu.mapped(1)?;
    let empty = stream.zeroed(0)?;
    let mut event = foreign.gpu.launch_event()?;
    for refusal in [
        plan.launch(&flag, &theirs, &mut ours).map(drop),
        plan.launch(&flag, &empty, &mut foreign.gpu.pinned(1)?).map(drop),
        plan.launch(&foreign.gpu.mapped(1)?, &empty, &mut ours).map(drop),
        plan.call(&flag, &empty, &mut ours).launch_completion_event(&mut event).launch().map(drop),
        kernel.plan(&foreign.stream, config).map(drop),
        stream.copy(&theirs, &mut ours).map(drop),
        stream.write(&[3], &mut theirs).map(drop),
        stream.fill(&mut theirs, 3).map(drop),
        stream.download(&theirs).map(drop),
        stream.after(&foreign.stream.completion()),
        stream.after_launch_event(&event),
        stream.graph()?.fill(&mut theirs, 3).map(drop),
        stream.graph()?.launch(plan.call(&flag, &theirs, &mut ours)).map(drop),
        stream.host_step(&mut foreign.gpu.pinned::<u32>(1)?, LONG, |_| ()).map(drop),
        stream.after_signal(&foreign.stream.host_signals(1)?.1, 0, 1, LONG).map(drop),
        stream.record_event()?.elapsed_since(&foreign.stream.record_event()?).map(drop),
    ] {
        assert_fails!(refusal, Error::WrongDevice { .. });
    }
    let window = config.access_window(AccessWindow::new(&theirs, Caching::Normal));
    assert_fails!(
        kernel.plan(stream, window),
        Error::WrongDevice { .. } | Error::Unsupported { .. }
    );
    assert_eq!([stream.download(&ours)?, foreign.stream.download(&theirs)?], [[1], [2]]);
    Ok(())
}
