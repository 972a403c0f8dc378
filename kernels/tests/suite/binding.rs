//! Arguments that are given to a plan once.

use gpu_sync::{Buffer, Error, Slice, Stream};

use crate::legacy::legacy;
use crate::pointers::{SLOW, scribble};
use crate::rig::{Rig, SHORT, Test, assert_says};
use crate::signals::one_thread;

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    unsafe mod interop {
        fn axpy(microseconds: u32, #[bound] a: f32, #[bound] x: &[f32], y: &mut [f32]);
        fn greet(watch: Watch, flags: Mapped<i32>, out: &mut [i32]);
    }
}

/// They add up to 820.
pub(crate) fn forty_buffers(stream: &Stream) -> Test<Vec<Buffer<i32>>> {
    Ok((1..=40).map(|weight| stream.upload(&[weight])).collect::<Result<_, _>>()?)
}

pub(crate) fn slices(buffers: &[Buffer<i32>]) -> [Slice<'_, i32>; 40] {
    std::array::from_fn(|index| (&buffers[index]).into())
}

#[test]
fn forty_buffers_are_bound_once_and_kept() -> Test {
    let rig = Rig::new()?;
    let kernels = legacy::load(rig.gpu)?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let weights = forty_buffers(&other)?;
    let mut out = stream.zeroed(2)?;
    kernels.sum_forty.plan(stream, one_thread())?.launch(slices(&weights), 0, &mut out)?;
    let bound = kernels.bound_forty.plan(stream, one_thread())?.bind(slices(&weights))?;
    drop(weights);
    stream.synchronize()?;
    let _scribbled = scribble(&other)?;
    bound.launch(5, out.slice_mut(1..)?)?;
    assert_eq!(stream.download(&out)?, [820, 825]);
    Ok(())
}

#[test]
fn bound_memory_can_be_read_and_is_written_only_after_the_last_launch() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let mut row = other.upload(&[7])?;
    let mut out = stream.zeroed(1)?;
    let plan = legacy::load(rig.gpu)?
        .bound_rows
        .plan(stream, one_thread())?
        .bind(&stream.pointer_table([&row])?, 1)?;
    assert_fails!(other.fill(&mut row, 0), Error::InUse { kernel: "bound_rows", .. });
    assert_fails!(other.write_volatile(&[0], &row), Error::InUse { kernel: "bound_rows", .. });
    assert_eq!(other.download(&row)?, [7]);
    plan.launch(SLOW, &mut out)?;
    drop(plan);
    other.fill(&mut row, 0)?;
    assert_eq!((stream.download(&out)?, stream.download(&row)?), (vec![7], vec![0]));
    Ok(())
}

#[test]
fn a_graph_keeps_what_its_plan_was_bound_to() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let mut x = stream.upload(&[2.0])?;
    let mut y = stream.zeroed(1)?;
    let mut graph = other.graph()?;
    graph.launch(
        interop::load(rig.gpu)?
            .axpy
            .plan(stream, one_thread())?
            .bind(3.0, &x)?
            .call(10_000, &mut y),
    )?;
    let graph = graph.finish()?;
    assert_fails!(stream.fill(&mut x, 0.0), Error::InUse { .. });
    graph.replay()?;
    graph.replay()?;
    drop(graph);
    stream.fill(&mut x, 0.0)?;
    assert_eq!(stream.download(&y)?, [12.0]);
    Ok(())
}

#[test]
fn a_launch_fails_with_the_work_that_wrote_its_bound_memory() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let bound_rows = legacy::load(rig.gpu)?.bound_rows;
    let greet = interop::load(rig.gpu)?.greet;
    let mut row = other.zeroed(1)?;
    let mut out = stream.zeroed(1)?;
    greet.plan(&other, one_thread().deadline(SHORT))?.launch(&rig.gpu.mapped(2)?, &mut row)?;
    let plan = bound_rows.plan(stream, one_thread())?.bind(&stream.pointer_table([&row])?, 1)?;
    assert_says(plan.launch(0, &mut out)?.wait(), "`greet` stalled");
    Ok(())
}

#[test]
fn a_graph_on_another_stream_fails_with_the_work_that_wrote_its_bound_memory() -> Test {
    let rig = Rig::new()?;
    let writing = rig.gpu.stream()?;
    let bound_rows = legacy::load(rig.gpu)?.bound_rows;
    let greet = interop::load(rig.gpu)?.greet.plan(&writing, one_thread().deadline(SHORT))?;
    let mut row = writing.zeroed(1)?;
    let rows = rig.stream.pointer_table([&row])?;
    let replaying = rig.gpu.stream()?;
    let mut graph = replaying.graph()?;
    let mut out = replaying.zeroed(1)?;
    assert_fails!(greet.launch(&rig.gpu.mapped(2)?, &mut row)?.wait(), Error::Stalled(_));

    let plan = bound_rows.plan(&rig.stream, one_thread())?.bind(&rows, 1)?;
    graph.launch(plan.call(0, &mut out))?;
    assert_says(graph.finish()?.replay()?.wait(), "`greet` stalled");
    Ok(())
}

#[test]
fn memory_that_is_written_cannot_be_bound() -> Test {
    let rig = Rig::new()?;
    let unbound = legacy::load(rig.gpu)?.bound_output.plan(&rig.stream, one_thread())?;
    assert_says(
        unbound.bind(&mut rig.stream.zeroed(1)?),
        "argument 1 of `bind` is neither a value nor memory that the kernel only reads",
    );
    Ok(())
}

#[test]
fn binding_does_not_make_the_stream_wait_for_the_writer_of_the_memory() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let bound_rows = legacy::load(rig.gpu)?.bound_rows.plan(stream, one_thread())?;
    let greet = interop::load(rig.gpu)?.greet.plan(&other, one_thread())?;
    let flags = rig.gpu.mapped(2)?;
    let mut row = other.zeroed(1)?;
    let mut out = stream.zeroed(1)?;
    let rows = stream.pointer_table([&row])?;
    greet.launch(&flags, &mut row)?;
    let plan = bound_rows.bind(&rows, 1)?;
    stream.synchronize()?;
    plan.launch(0, &mut out)?;
    flags.store(1, 1)?;
    assert_eq!(stream.download(&out)?, [1]);
    Ok(())
}
