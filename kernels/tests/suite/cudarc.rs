//! Our kernels on cudarc's streams and slices. cudarc calls the real driver, so all need a GPU.

use cudarc::driver::{CudaContext, DevicePtr};
use gpu_sync::{Error, Stream};

use crate::legacy::{interop, legacy};
use crate::rig::{Rig, Test, assert_says};
use crate::signals::one_thread;

const SLOW: u32 = 20_000;

#[test]
#[ignore = "needs a GPU"]
fn slices_and_views_are_used_in_place_on_the_default_stream() -> Test {
    let rig = Rig::new()?;
    let theirs = CudaContext::new(0)?.default_stream();
    let stream = Stream::from_cudarc(&theirs)?;
    let (axpy, scale) = (
        interop::load(rig.gpu)?.axpy.plan(&stream, one_thread())?,
        legacy::load(rig.gpu)?.scale.plan(&stream, one_thread())?,
    );
    let (x, mut y) = (theirs.clone_htod(&[1.0, 2.0, 3.0f32])?, theirs.alloc_zeros::<f32>(3)?);
    stream.with_cudarc((&x, &mut y), |(x, y)| axpy.launch(SLOW, 2.0, x, y))?;
    stream.with_cudarc((&x.slice(2..), &mut y.slice_mut(..1)), |(x, y)| {
        scale.launch(x, y, None, 10.0, 1)
    })?;
    assert_eq!(theirs.clone_dtoh(&y)?, [30.0, 4.0, 6.0]);

    let address = x.device_ptr(&theirs).0;
    stream
        .with_cudarc(&x, |x| stream.lend(|loan| loan.reads(x).map(|it| assert_eq!(it, address))))?;
    assert_says(rig.stream.with_cudarc(&x, |_| Ok(())), "cudarc is tracking no events");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn its_events_order_our_work_with_its_other_streams_and_its_frees() -> Test {
    let (rig, context) = (Rig::new()?, CudaContext::new(0)?);
    let (first, second, third) =
        (context.new_stream()?, context.new_stream()?, context.new_stream()?);
    let (axpy, borrowed) = (interop::load(rig.gpu)?.axpy, Stream::from_cudarc(&second)?);
    let (on_borrowed, on_ours) =
        (axpy.plan(&borrowed, one_thread())?, axpy.plan(&rig.stream, one_thread())?);
    let (mut x, mut y, mut z) =
        (first.clone_htod(&[1.0f32])?, first.alloc_zeros::<f32>(1)?, first.alloc_zeros::<f32>(1)?);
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
    let (rig, context) = (Rig::new()?, CudaContext::new(0)?);
    let theirs = context.new_stream()?;
    let (stream, other) = (Stream::from_cudarc(&theirs)?, &rig.stream);
    let axpy = interop::load(rig.gpu)?.axpy.plan(&stream, one_thread())?;
    let (x, mut y, mut graph) =
        (theirs.clone_htod(&[2.0f32])?, theirs.alloc_zeros::<f32>(1)?, other.graph()?);
    stream.with_cudarc((&x, &mut y), |(x, mut y)| {
        assert_says(graph.launch(axpy.call(0, 1.0, x, &mut y)), "it is lent only for this call");
        assert_says(stream.pointer_table([x]), "it is lent only for this call");
        assert_says(other.download(x), "it is lent to another stream");
        axpy.launch(SLOW, 1.0, x, y)
    })?;
    let (x, mut y) = (stream.adopt_cudarc(x)?, stream.adopt_cudarc(y)?);
    graph.launch(axpy.call(0, 10.0, &x, &mut y))?;
    drop(x);
    graph.finish()?.replay()?;
    assert_eq!(other.download(&y)?, [22.0]);

    let apart = CudaContext::new_non_primary(0, 0)?.default_stream();
    assert_fails!(Stream::from_cudarc(&apart), Error::Invalid { what: "cudarc context", .. });
    Ok(())
}
