//! Our kernels on cudarc's streams and slices. cudarc calls the real driver, so all need a GPU.

use std::ops::Range;
use std::thread;

use cudarc::driver::{CudaContext, CudaSlice, DevicePtr, DriverError, sys};
use gpu_sync::{Error, Hazard, Stream};
use gpu_sync_kernels::parking;

use crate::graphs::graphs;
use crate::legacy::{interop, legacy};
use crate::rig::{LONG, Rig, SHORT, Test, assert_says};
use crate::signals::one_thread;

const SLOW: u32 = 20_000;

#[test]
#[ignore = "needs a GPU"]
fn slices_and_views_are_used_in_place_on_the_default_stream() -> Test {
    let rig = Rig::new()?;
    let theirs = CudaContext::new(0)?.default_stream();
    let stream = Stream::from_cudarc(&theirs)?;
    let axpy = interop::load(rig.gpu)?.axpy.plan(&stream, one_thread())?;
    let scale = legacy::load(rig.gpu)?.scale.plan(&stream, one_thread())?;
    let x = theirs.clone_htod(&[1.0, 2.0, 3.0f32])?;
    let mut y = theirs.alloc_zeros::<f32>(3)?;
    stream.with_cudarc((&x, &mut y), |(x, y)| axpy.launch(SLOW, 2.0, x, y))?;
    stream.with_cudarc((&x.slice(2..), &mut y.slice_mut(..1)), |(x, y)| {
        scale.launch(x, y, None, 10.0, 1)
    })?;
    assert_eq!(theirs.clone_dtoh(&y)?, [30.0, 4.0, 6.0]);

    let address = x.device_ptr(&theirs).0;
    stream.with_cudarc(&x, |x| {
        stream.lend(|loan| loan.reads(x).map(|lent| assert_eq!(lent, address)))
    })?;

    // With only that stream, cudarc tracks no events.
    let on_ours = interop::load(rig.gpu)?.axpy.plan(&rig.stream, one_thread())?;
    stream.with_cudarc((&x, &mut y), |(x, y)| axpy.launch(SLOW, 1.0, x, y))?;
    rig.stream.with_cudarc((&x, &mut y), |(x, y)| on_ours.launch(SLOW / 2, 1.0, x, y))?;
    assert_eq!(theirs.clone_dtoh(&y)?, [32.0, 8.0, 12.0]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn its_events_order_our_work_with_its_other_streams_and_its_frees() -> Test {
    let rig = Rig::new()?;
    let context = CudaContext::new(0)?;
    let first = context.new_stream()?;
    let second = context.new_stream()?;
    let third = context.new_stream()?;
    let axpy = interop::load(rig.gpu)?.axpy;
    let borrowed = Stream::from_cudarc(&second)?;
    let on_borrowed = axpy.plan(&borrowed, one_thread())?;
    let on_ours = axpy.plan(&rig.stream, one_thread())?;
    let mut x = first.clone_htod(&[1.0f32])?;
    let mut y = first.alloc_zeros::<f32>(1)?;
    let mut z = first.alloc_zeros::<f32>(1)?;
    borrowed.with_cudarc((&x, &mut y), |(x, y)| on_borrowed.launch(SLOW, 2.0, x, y))?;
    third.memset_zeros(&mut x)?;
    rig.stream.with_cudarc((&y, &mut z), |(y, z)| on_ours.launch(SLOW, 3.0, y, z))?;
    drop(y);
    let _scribbled = first.clone_htod(&[f32::NAN])?;
    assert_eq!(third.clone_dtoh(&z)?, [6.0]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_lent_slice_cannot_be_kept_but_an_adopted_one_can() -> Test {
    let rig = Rig::new()?;
    let context = CudaContext::new(0)?;
    let theirs = context.new_stream()?;
    let stream = Stream::from_cudarc(&theirs)?;
    let other = &rig.stream;
    let axpy = interop::load(rig.gpu)?.axpy.plan(&stream, one_thread())?;
    let x = theirs.clone_htod(&[2.0f32])?;
    let mut y = theirs.alloc_zeros::<f32>(1)?;
    let mut graph = other.graph()?;
    stream.with_cudarc((&x, &mut y), |(x, mut y)| {
        assert_says(graph.launch(axpy.call(0, 1.0, x, &mut y)), "it is lent only for this call");
        assert_says(stream.pointer_table([x]), "it is lent only for this call");
        assert_says(other.download(x), "it is lent to another stream");
        axpy.launch(SLOW, 1.0, x, y)
    })?;
    let x = stream.adopt_cudarc(x)?;
    let mut y = stream.adopt_cudarc(y)?;
    graph.launch(axpy.call(0, 10.0, &x, &mut y))?;
    drop(x);
    graph.finish()?.replay()?;
    assert_eq!(other.download(&y)?, [22.0]);

    let apart = CudaContext::new_non_primary(0, 0)?.default_stream();
    assert_fails!(Stream::from_cudarc(&apart), Error::Invalid { what: "cudarc context", .. });
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_free_follows_our_read_even_where_cudarcs_events_would_not_hold_it_back() -> Test {
    let rig = Rig::new()?;
    let context = CudaContext::new(0)?;
    let home = context.default_stream();
    let extra = context.new_stream()?;
    let axpy = interop::load(rig.gpu)?.axpy.plan(&rig.stream, one_thread())?;
    let mut y = rig.stream.zeroed(1)?;
    let x = home.clone_htod(&[1.0f32])?;
    rig.stream.with_cudarc(&x, |x| axpy.launch(5 * SLOW, 2.0, x, &mut y))?;
    extra.clone_dtoh(&x)?;
    drop((extra, x));
    let _scribbled = home.clone_htod(&[f32::NAN])?;
    assert_eq!(rig.stream.download(&y)?, [2.0]);

    let x = home.clone_htod(&[1.0f32])?;
    context.record_err::<()>(Err(DriverError(sys::CUresult::CUDA_ERROR_UNKNOWN)));
    assert_says(rig.stream.with_cudarc(&x, |_| Ok(())), "it has recorded");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_waiter_with_cudarcs_event_behind_it_takes_a_hardware_queue() -> Test {
    let rig = Rig::new()?;
    let context = CudaContext::new(0)?;
    let spin = legacy::load(rig.gpu)?.spin;
    let words = rig.gpu.mapped(2)?;
    let new = |_| -> Test<_> {
        Ok((
            spin.plan(&rig.gpu.stream()?, one_thread())?,
            context.new_stream()?.alloc_zeros::<i32>(1)?,
        ))
    };
    let mut all = (0..8).map(new).collect::<Test<Vec<_>>>()?;
    context.synchronize()?;
    let park = |(plan, out): &mut (legacy::spin, CudaSlice<i32>)| {
        plan.stream().with_cudarc(out, |out| plan.launch(&words, out))
    };
    let parked = thread::scope(|scope| {
        let parking = scope.spawn(|| all.iter_mut().map(park).collect::<Result<Vec<_>, _>>());
        thread::sleep(10 * SHORT);
        assert!(!parking.is_finished());
        words.store(0, 1).and(parking.join().unwrap())
    })?;
    Ok(parked.iter().try_for_each(|waiter| waiter.wait())?)
}

#[test]
#[ignore = "needs a GPU"]
fn a_slice_stays_ordered_if_the_closure_makes_another_context_current() -> Test {
    let rig = Rig::new()?;
    let other = CudaContext::new_non_primary(0, 0)?;
    let theirs = CudaContext::new(0)?.default_stream();
    let axpy = interop::load(rig.gpu)?.axpy.plan(&rig.stream, one_thread())?;
    let x = theirs.clone_htod(&[1.0f32])?;
    let mut y = theirs.alloc_zeros::<f32>(1)?;
    rig.stream.with_cudarc((&x, &mut y), |(x, y)| -> Test {
        axpy.launch(SLOW, 2.0, x, y)?;
        Ok(other.bind_to_thread()?)
    })?;
    assert_eq!(theirs.clone_dtoh(&y)?, [2.0]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_slice_whose_own_stream_is_being_captured_is_refused() -> Test {
    let rig = Rig::new()?;
    let theirs = CudaContext::new(0)?.new_stream()?;
    let x = theirs.alloc_zeros::<f32>(1)?;
    theirs.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
    assert_says(rig.stream.with_cudarc(&x, |_| Ok(())), "its own stream is being captured");
    theirs.end_capture(
        sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH,
    )?;
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_new_slice_is_used_only_once_its_own_stream_has_reached_the_allocation() -> Test {
    let rig = Rig::new()?;
    let context = CudaContext::new(0)?;
    let idle = context.new_stream()?;
    let home = context.new_stream()?;
    let slow = interop::load(rig.gpu)?.axpy.plan(&Stream::from_cudarc(&home)?, one_thread())?;
    let x = rig.stream.upload(&[1.0])?;
    let mut y = rig.stream.zeroed(1)?;
    let others = [idle.alloc_zeros::<f32>(1)?, idle.alloc_zeros::<f32>(1)?];
    for is_adopted in [false, true] {
        let earlier = slow.launch(10 * SLOW, 1.0, &x, &mut y)?;
        // SAFETY: it is filled before anything reads it. Until then no event stands for it.
        let mut new = unsafe { home.alloc::<f32>(1) }?;
        let filled = if is_adopted {
            rig.stream.fill(&mut rig.stream.adopt_cudarc(new)?, 1.0)?
        } else {
            let slices = (&others[0], &mut new, &others[1]);
            rig.stream.with_cudarc(slices, |(_, new, _)| rig.stream.fill(new, 1.0))?
        };
        filled.wait()?;
        assert!(earlier.is_done()?, "adopted: {is_adopted}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_releaser_is_refused_if_its_slices_own_stream_is_behind_the_waiter() -> Test {
    for waits_at_home in [true, false] {
        let rig = Rig::new()?;
        let kernels = parking::load(rig.gpu)?;
        let home = CudaContext::new(0)?.new_stream()?;
        let x = home.alloc_zeros::<f32>(1)?;
        let y = home.alloc_zeros::<f32>(1)?;
        let (go, ready) = rig.stream.signals(1)?;
        let payloads = rig.gpu.mapped(1)?;
        let held = kernels.release.plan(&rig.gpu.stream()?, one_thread())?;
        let free = kernels.release.plan(&rig.stream, one_thread())?;
        let waiting = if waits_at_home { Stream::from_cudarc(&home)? } else { rig.gpu.stream()? };
        let park = kernels.park.plan(&waiting, one_thread())?;
        let parked = waiting.with_cudarc(&x, |_| park.launch(&ready, &payloads, 0))?;
        // The waiter must be seen even when no handle to its stream is left.
        drop((park, waiting));
        let refusal = held.stream().with_cudarc(&y, |_| held.launch(&go, &payloads, 1));
        free.launch(&go, &payloads, 1)?;
        parked.wait_for(LONG)?;
        assert_fails!(refusal, Error::WouldStall { hazard: Hazard::HiddenWait { .. }, .. });
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn nested_calls_let_a_waiter_and_its_releaser_use_slices_of_one_stream() -> Test {
    let rig = Rig::new()?;
    let kernels = parking::load(rig.gpu)?;
    let home = CudaContext::new(0)?.new_stream()?;
    let x = home.alloc_zeros::<f32>(1)?;
    let y = home.alloc_zeros::<f32>(1)?;
    let (go, ready) = rig.stream.signals(1)?;
    let payloads = rig.gpu.mapped(1)?;
    let park = kernels.park.plan(&rig.gpu.stream()?, one_thread())?;
    let release = kernels.release.plan(&rig.stream, one_thread())?;
    let parked = park.stream().with_cudarc(&x, |_| {
        release.stream().with_cudarc(&y, |_| {
            let parked = park.launch(&ready, &payloads, 0)?;
            release.launch(&go, &payloads, 7).map(|_| parked)
        })
    })?;
    parked.wait_for(LONG)?;
    assert_eq!(payloads.load(0)?, 7);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_failure_follows_a_slice_to_another_stream_until_it_is_acknowledged() -> Test {
    let rig = Rig::new()?;
    let theirs = CudaContext::new(0)?.default_stream();
    let poke = graphs::load(rig.gpu)?.poke.plan(&rig.stream, one_thread())?;
    let mut x = theirs.alloc_zeros::<u32>(4)?;
    let index = rig.stream.upload(&[2])?;
    rig.stream.with_cudarc(&mut x.slice_mut(..2), |half| poke.launch(&index, half))?;

    let read = |range: Range<usize>| -> gpu_sync::Result<Vec<u32>> {
        let stream = rig.gpu.stream()?;
        stream.with_cudarc(&x.slice(range), |part| stream.download(part))
    };
    assert_fails!(read(1..3), Error::BadIndex(_));
    assert_eq!(read(2..4)?, [0, 0]);
    rig.stream.acknowledge()?;
    assert_eq!(read(0..4)?, [0; 4]);
    Ok(())
}
