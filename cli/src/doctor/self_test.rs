//! A short run of each thing that the library relies on a device for.

use std::time::Duration;

use gpu_sync::{Blocks, Buffer, Config, Cooperative, Error, Gpu, Group, Resident, Result, Stream};
use gpu_sync_kernels::assorted::{self, Kernels};

use super::device::remedy_for;
use super::environment;
use super::report::{Entry, Log};

/// The host's timeout for each check's microseconds of work. It holds even if deadlines are off.
const LIMIT: Duration = Duration::from_secs(5);
/// The deadline of the kernel that stalls on purpose.
const DEADLINE: Duration = Duration::from_millis(10);
const LEN: usize = 1000;

/// Says whether the result is right.
type Check = fn(&Kernels, &Stream) -> Result<bool>;

const CHECKS: [(&str, Check); 7] = [
    ("all_reduce", all_reduce),
    ("group", group),
    ("signal", signal),
    ("host_step", host_step),
    ("service", service),
    ("partition", partition),
    ("stall_report", stall_report),
];

pub(crate) fn run(log: &Log, gpu: Gpu, device: &str) {
    let fail = |step, cause: &str, remedy| log.problem(format!("{step} failed: {cause}"), remedy);
    let step = format!("loading kernels on {device}");
    log.begin(&step);
    let loaded = assorted::load(gpu);
    log.add(Entry::Check("loading".into(), loaded.is_ok()));
    let kernels = match loaded {
        Ok(kernels) => kernels,
        Err(error) => return fail(step, &error.to_string(), remedy_for(&error)),
    };

    for (name, check) in CHECKS {
        let step = format!("the {} check on {device}", name.replace('_', " "));
        log.begin(&step);
        // That kernel needs its deadline. Under CUDA_LAUNCH_BLOCKING the host could not cancel it.
        if name == "stall_report" && !environment::reports_stall_within(DEADLINE, LIMIT / 2) {
            log.add(Entry::Check(name.into(), false));
            fail(
                step,
                "deadlines are off, or too long to wait for",
                "Unset GPU_SYNC_DEADLINE".into(),
            );
            continue;
        }
        let outcome = gpu.stream().and_then(|stream| {
            let outcome = check(&kernels, &stream);
            // A waiter that is left behind would fail the later checks.
            stream.completion().cancel();
            stream.acknowledge().and(outcome)
        });
        log.add(Entry::Check(name.into(), outcome == Ok(true)));
        match outcome {
            Ok(true) => {}
            Ok(false) => {
                fail(step, "its result is wrong", "Try another GPU, and report this".into())
            }
            Err(error) => fail(step, &error.to_string(), remedy_for(&error)),
        }
    }
}

fn one_warp() -> Config<Blocks> {
    Blocks::new(1).threads(32)
}

fn are_all(stream: &Stream, words: &Buffer<u32>, expected: u32) -> Result<bool> {
    stream.completion().wait_for(LIMIT)?;
    Ok(stream.download(words)? == [expected; LEN])
}

fn all_reduce(kernels: &Kernels, stream: &Stream) -> Result<bool> {
    let mut words = stream.upload(&[1; LEN])?;
    let everywhere = Cooperative::one_block_per_sm().threads(64);
    kernels.add_after_sum.plan(stream, everywhere)?.launch(2, &mut words)?;
    are_all(stream, &words, 3)
}

fn group(kernels: &Kernels, stream: &Stream) -> Result<bool> {
    let mut first = stream.zeroed(LEN)?;
    let mut second = stream.zeroed(LEN)?;
    let member = kernels.add_after_group_sync.plan(stream, one_warp())?;
    let pair = Group::new(stream, &[&member, &member])?;
    pair.launch([member.call(1, &mut first), member.call(2, &mut second)])?;
    Ok(are_all(stream, &first, 1)? && are_all(stream, &second, 2)?)
}

/// A kernel is released by the first launch of another.
fn signal(kernels: &Kernels, stream: &Stream) -> Result<bool> {
    let other = stream.gpu().stream()?;
    let (notifier, listener) = other.signals(1)?;
    let mut words = stream.zeroed(LEN)?;
    kernels.add_after_signal.plan(stream, one_warp())?.launch(&listener, 1, 4, &mut words)?;
    kernels.notify.plan(&other, one_warp())?.launch(&notifier)?;
    are_all(stream, &words, 4)
}

fn host_step(kernels: &Kernels, stream: &Stream) -> Result<bool> {
    let add = kernels.add.plan(stream, one_warp())?;
    let mut word = stream.gpu().pinned(1)?;
    add.launch(2, &mut word)?;
    stream.host_step(&mut word, LIMIT, |word| word[0] *= 10)?;
    add.launch(3, &mut word)?.wait_for(LIMIT)?;
    Ok(word.to_vec()? == [23])
}

fn service(kernels: &Kernels, stream: &Stream) -> Result<bool> {
    let plan = kernels.answer.plan(stream, Resident::one_block().threads(32))?;
    Ok(plan.launch(&stream.upload(&[40])?)?.request(&2, LIMIT)? == 42)
}

fn partition(kernels: &Kernels, stream: &Stream) -> Result<bool> {
    let ([small], rest) = stream.gpu().partition([1])?;
    let adds_up = small.sms() + rest.sms() == stream.sms();
    Ok(adds_up && all_reduce(kernels, &small.stream()?)?)
}

/// A block misses a barrier and is named, and then the stream works again.
fn stall_report(kernels: &Kernels, stream: &Stream) -> Result<bool> {
    let pair = Cooperative::blocks(2).threads(32).deadline(DEADLINE);
    let launches = stream.gpu().device_word(0)?;
    let mut words = stream.zeroed(LEN)?;
    let stall = match kernels
        .skip_barrier
        .plan(stream, pair)?
        .launch(&launches, &mut words)?
        .wait_for(LIMIT)
    {
        Err(Error::Stalled(stall)) => stall,
        other => return other.map(|()| false),
    };
    let absent = stall
        .attendance()
        .and_then(|attendance| attendance.absent().first())
        .map(|absent| absent.block());
    stream.acknowledge()?;
    Ok(absent == Some(1) && all_reduce(kernels, stream)?)
}
