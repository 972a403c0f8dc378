//! The figures that are not one time against another.

use std::{fs, iter};

use gpu_sync::{Blocks, Group};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::bench::{LargeMessage, register_use};
use serde_json::{Value, json};

use crate::grid::Collective;
use crate::launch::Accumulator;
use crate::measure::{Samples, Side, check_all};
use crate::rig::Rig;

/// Objects that all have the same keys.
pub(crate) type Table = Vec<Value>;
type Measure = fn(&Rig) -> Result<Table, Failure>;

pub(crate) const SURVEYS: &[(&str, Measure)] =
    &[("registers", registers), ("scaling", scaling), ("channels", channels), ("memory", memory)];

fn registers(rig: &Rig) -> Result<Table, Failure> {
    let kernels = register_use::load(rig.gpu)?;
    macro_rules! describe {
        ($($kernel:ident),*) => {
            vec![$(json!({
                "kernel": stringify!($kernel),
                "registers": kernels.$kernel.registers(),
                "added": i64::from(kernels.$kernel.registers()) - i64::from(kernels.alone.registers()),
                "spilled_bytes": kernels.$kernel.local_memory(),
                "shared_bytes": kernels.$kernel.static_shared_memory(),
            })),*]
        };
    }
    Ok(describe![
        alone,
        wait_until,
        barrier,
        all_reduce_u32,
        all_reduce_f64,
        scan_u32,
        team_all_reduce_u32,
        exchange,
        work_queue,
        group_barrier,
        signals,
        channels,
        yield_point,
        service
    ])
}

fn scaling(rig: &Rig) -> Result<Table, Failure> {
    let collectives = [
        ("barrier", Collective::Barrier),
        ("all_reduce_f64", Collective::SumF64),
        ("all_reduce_relaxed_f64", Collective::RelaxedSumF64),
        ("all_reduce_relaxed_u32", Collective::RelaxedSumU32),
    ];
    let mut table = Table::new();
    for (name, collective) in collectives {
        let capacity = collective.capacity(rig)?;
        let few = [1, 4, 16, 64].into_iter().filter(|&blocks| blocks < rig.sms());
        let many = iter::successors(Some(rig.sms()), |blocks| Some(2 * blocks));
        for blocks in few.chain(many.take_while(|&blocks| blocks < capacity)).chain([capacity]) {
            let times = collective.measure(rig, blocks)?;
            table.push(
                json!({ "name": name, "blocks": blocks, "ours_us": times.ours, "baseline_us": times.stock }),
            );
        }
    }
    Ok(table)
}

/// Blocks on half of the SMs send, and as many receive.
fn channels(rig @ Rig { stream, kernels, .. }: &Rig) -> Result<Table, Failure> {
    const COUNT: u32 = 200;
    let blocks = rig.sms() / 2;
    let mut sum = stream.zeroed::<u32>(1)?;
    macro_rules! throughput {
        ($message:ty, $send:ident, $receive:ident, $threads:expr, $senders:expr) => {{
            let config = Blocks::new(blocks).threads($threads);
            let send = kernels.$send.plan(stream, config)?;
            let receive = kernels.$receive.plan(stream, config)?;
            let group = Group::new(stream, &[&send, &receive])?;
            let (sender, receiver) = stream.channel::<$message>(4 * $senders)?;
            let mut samples = Samples::default();
            let bytes = size_of::<$message>() as u32;
            for _ in 0..21 {
                stream.fill(&mut sum, 0)?;
                let calls = [send.call(&sender, COUNT), receive.call(&receiver, COUNT, &mut sum)];
                samples.time_on_device($senders * COUNT, stream, || Ok(group.launch(calls).map(drop)?))?;
                let expected = (COUNT * (COUNT - 1) / 2).wrapping_mul($senders * bytes / 4);
                check_all(Side::Ours, &stream.download(&sum)?, &expected)?;
            }
            let each = samples.percentile(50);
            json!({
                "message_bytes": bytes,
                "senders": $senders,
                "million_messages_per_s": 1.0 / each,
                "gb_per_s": f64::from(bytes) / each / 1e3,
            })
        }};
    }
    Ok(vec![
        throughput!([u32; 4], send_quads, receive_quads, 1, blocks),
        throughput!([u32; 4], send_quads, receive_quads, 32, 32 * blocks),
        throughput!(LargeMessage, send_large, receive_large, 1024, blocks),
    ])
}

/// The process's resident memory over ten million launches.
fn memory(rig: &Rig) -> Result<Table, Failure> {
    const LAUNCHES: u32 = 1_000_000;
    let mut accumulator = Accumulator::new(rig)?;
    let launch_more = |batches| {
        accumulator.sample(LAUNCHES, &mut Samples::default())?;
        Ok(json!({ "launches": batches * LAUNCHES, "resident_kib": resident_kib()? }))
    };
    (1..=10).map(launch_more).collect()
}

fn resident_kib() -> Result<u64, Failure> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(line.ok_or("the system does not report resident memory")?.trim().parse()?)
}
