//! Arguments that are, or hold, bare pointers.

use gpu_sync::{Blocks, Buffer, Error, Slice, Stream};

use crate::legacy::{Layer, Window, interop, legacy};
use crate::rig::{Rig, Test, beside};
use crate::signals::one_thread;

/// About 20 ms on a GPU.
pub(crate) const SLOW: i32 = 40_000_000;

/// Allocates and overwrites memory, to corrupt any buffer that has been freed too early.
pub(crate) fn scribble(stream: &Stream) -> Test<Vec<Buffer<i32>>> {
    Ok((0..64).map(|_| stream.upload(&[-1000; 2])).collect::<Result<_, _>>()?)
}

#[test]
fn none_is_a_null_pointer() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let scale = legacy::load(rig.gpu)?.scale.plan(&rig.stream, one_thread())?;
    let from = stream.upload(&[1.0, 2.0])?;
    let mut into = rig.gpu.pinned(2)?;
    for (bias, expected) in [(Some(stream.upload(&[0.5, 0.25])?), [2.5, 4.25]), (None, [2.0, 4.0])]
    {
        scale.launch(&from, &mut into, bias.as_ref().map(Slice::from), 2.0, 2)?;
        assert_eq!(into.to_vec()?, expected);
    }
    Ok(())
}

#[test]
fn a_struct_is_laid_out_as_in_c_and_orders_its_buffers() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let run_layer = legacy::load(rig.gpu)?.run_layer.plan(stream, Blocks::new(1).threads(4))?;
    let slow_axpy = interop::load(rig.gpu)?.axpy.plan(&other, one_thread())?;
    let ones = stream.upload(&[1.0; 5])?;
    let mut rows = stream.upload(&[0.0, 1.0, 2.0, 3.0, 4.0])?;
    let mut out = stream.zeroed(3)?;
    slow_axpy.launch(20_000, 10.0, &ones, &mut rows)?;
    let window = Window { first: 1, rows: [rows.slice(..)?, rows.slice(2..)?, (&ones).into()] };
    run_layer
        .launch(1000, Layer { tag: 100, window, bias: None, out: (&mut out).into(), width: 2 })?;
    assert_eq!(other.download(&out)?, [1125.0, 1127.0, 0.0]);
    Ok(())
}

#[test]
fn an_over_aligned_parameter_and_its_neighbours_arrive_whole() -> Test {
    let rig = Rig::new()?;
    let plan = legacy::load(rig.gpu)?.read_aligned.plan(&rig.stream, Blocks::new(1).threads(32))?;
    let mut out = rig.stream.zeroed(32)?;
    plan.launch(1, std::array::from_fn(|lane| 100 * lane as u32), 20, &mut out)?;
    assert_eq!(rig.stream.download(&out)?, Vec::from_iter((0..32).map(|lane| 100 * lane + 21)));
    Ok(())
}

#[test]
fn a_table_keeps_its_targets_and_queued_work_keeps_the_table() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let sum_rows = legacy::load(rig.gpu)?.sum_rows.plan(stream, Blocks::new(1).threads(2))?;
    let rows =
        (1..=20).map(|row| other.upload(&[row, 100 * row])).collect::<Result<Vec<_>, _>>()?;
    let table = other.pointer_table(&rows)?;
    let mut out = stream.zeroed(2)?;
    drop(rows);
    let _first = scribble(&other)?;
    sum_rows.launch(&table, table.len() as i32, SLOW, &mut out)?;
    drop(table);
    let _second = scribble(&other)?;
    assert_eq!(other.download(&out)?, [210, 21_000]);
    Ok(())
}

#[test]
fn a_launch_with_a_table_is_ordered_with_every_use_of_its_targets() -> Test {
    let rig = Rig::new()?;
    let kernels = legacy::load(rig.gpu)?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let sum_rows = kernels.sum_rows.plan(stream, one_thread())?;
    let fill_rows = kernels.fill_rows.plan(&other, Blocks::new(2).threads(1))?;
    let mut rows = stream.upload(&[1, 2])?;
    let mut out = stream.zeroed(1)?;
    let read = stream.pointer_table([rows.slice(..1)?, rows.slice(1..)?])?;
    let written = stream.pointer_table(<[_; 2]>::from(rows.split_at_mut(1)?))?;
    sum_rows.launch(&read, 2, SLOW, &mut out)?;
    fill_rows.launch(&written, 50)?;
    assert_eq!(
        (rig.gpu.stream()?.download(&rows)?, stream.download(&out)?),
        (vec![50, 51], vec![3])
    );
    Ok(())
}

#[test]
fn the_host_never_reads_a_pinned_target_while_a_table_lets_a_kernel_write_it() -> Test {
    let rig = Rig::new()?;
    let width = rig.scaled(1024, 64);
    let stream = &rig.stream;
    let fill_rows = legacy::load(rig.gpu)?.fill_rows.plan(stream, Blocks::new(1).threads(width))?;
    let mut row = rig.gpu.pinned(width as usize)?;
    let table = stream.pointer_table([&mut row])?;
    let read = || {
        let values = row.to_vec()?;
        assert!(values.iter().all(|&value| value == values[0]), "it was half written");
        Ok(())
    };
    beside(read, || {
        Ok((0..rig.scaled(5000, 200))
            .try_for_each(|base| fill_rows.launch(&table, base)?.wait())?)
    })
}

#[test]
fn another_devices_target_is_refused() -> Test {
    let rig = Rig::new()?;
    let other = Rig::simulated(gpu_sync_sim::Profile::hopper())?;
    assert_fails!(
        rig.stream.pointer_table([&other.stream.zeroed::<i32>(1)?]),
        Error::WrongDevice { .. }
    );
    Ok(())
}
