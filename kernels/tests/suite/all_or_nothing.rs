//! A call that fails has queued nothing, written nothing and ordered nothing.

use std::time::Duration;

use gpu_sync::{Completion, Cooperative, Error, Hazard, Items, Notifier, Pinned, Stream};
use gpu_sync_sim::Profile;

use crate::graphs::graphs;
use crate::inheritance::inheritance;
use crate::rig::{LONG, MEDIUM, Rig, Test};
use crate::signals::{one_thread, signals};

const CHUNK: usize = 4 << 20;

/// Makes a stream wait for a signal, which is raised when this is dropped.
pub(crate) struct BlockedStream(Notifier<Pinned>, pub(crate) Completion);

impl BlockedStream {
    pub(crate) fn new(stream: &Stream) -> Test<Self> {
        Self::with_deadline(stream, LONG)
    }

    pub(crate) fn with_deadline(stream: &Stream, deadline: Duration) -> Test<Self> {
        let (notifier, listener) = stream.host_signals(1)?;
        Ok(Self(notifier, stream.after_signal(&listener, 0, 1, deadline)?))
    }
}

impl Drop for BlockedStream {
    fn drop(&mut self) {
        self.0.notify(0, 1).unwrap();
    }
}

/// Queues so many small operations.
fn fill_queue(stream: &Stream, operations: usize) -> Test {
    let mut word = stream.zeroed::<u32>(1)?;
    Ok((1..operations).try_for_each(|_| stream.fill(&mut word, 0).map(drop))?)
}

#[track_caller]
fn assert_too_deep<T>(result: gpu_sync::Result<T>) {
    assert_fails!(result, Error::WouldStall { hazard: Hazard::QueueDepth { .. }, .. });
}

#[test]
fn a_write_or_a_fill_that_is_refused_behind_a_waiter_writes_nothing() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    // From now on the stream holds no work, so what would overfill its queue is refused.
    stream.as_raw();
    let ones = vec![[1u8; 3]; 3 * CHUNK];
    let mut on_device = stream.zeroed(ones.len())?;
    let mut pinned = rig.gpu.pinned(ones.len())?;

    let held = BlockedStream::with_deadline(stream, 2 * MEDIUM)?;
    fill_queue(stream, 248)?;
    assert_too_deep(stream.write(&ones, &mut on_device));
    assert_too_deep(stream.write(&ones, &mut pinned));
    assert_too_deep(stream.fill(&mut on_device, [1, 2, 3]));
    assert_too_deep(stream.fill(&mut pinned, [1, 2, 3]));
    // The refused calls must not make other streams wait for this one either.
    let other = rig.gpu.stream()?;
    assert!(
        other.download(&on_device)?.iter().chain(&pinned.to_vec()?).all(|&bytes| bytes == [0; 3])
    );
    assert!(!held.1.is_done()?);

    drop(held);
    stream.synchronize()?;
    assert!(
        stream.download(&on_device)?.iter().chain(&pinned.to_vec()?).all(|&bytes| bytes == [0; 3])
    );
    Ok(())
}

#[test]
fn a_write_of_many_chunks_arrives_whole_behind_a_waiter_or_not() -> Test {
    let rig = Rig::new()?;
    let words = Vec::from_iter(0..(5 * CHUNK / 4 + 3) as u32);
    // The two writes differ, to show if the second reuses a staging buffer too early.
    let inverted = Vec::from_iter(words.iter().map(|word| !word));
    for is_held in [false, true] {
        let mut on_device = rig.stream.zeroed(words.len())?;
        let mut pinned = rig.gpu.pinned(words.len())?;
        let held = is_held.then(|| BlockedStream::new(&rig.stream)).transpose()?;
        rig.stream.write(&words, &mut on_device)?;
        rig.stream.write(&inverted, &mut pinned)?;
        drop(held);
        assert!(rig.stream.download(&on_device)? == words && pinned.to_vec()? == inverted);
    }
    Ok(())
}

#[test]
fn a_write_that_runs_out_of_pinned_memory_waits_for_its_earlier_chunks() -> Test {
    const OUT_OF_MEMORY: u32 = 2;
    let ones = vec![1u8; 4 * CHUNK];
    for is_held in [false, true] {
        let rig = Rig::simulated(Profile::hopper())?;
        let mut x = rig.stream.zeroed(ones.len())?;
        let held = is_held.then(|| BlockedStream::new(&rig.stream)).transpose()?;
        rig.simulator()?.fail_call("cuMemHostAlloc", 1, OUT_OF_MEMORY)?;
        let written = rig.stream.write(&ones, &mut x);
        rig.simulator()?.call_off_failures();
        drop(held);
        written?;
        assert!(rig.stream.download(&x)? == ones);
    }
    Ok(())
}

#[test]
fn a_write_that_the_driver_fails_half_way_fails_its_stream() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let mut x = rig.stream.zeroed(2 * CHUNK)?;
    rig.simulator()?.fail_call("cuMemcpyAsync", 1, 999)?;
    assert_fails!(rig.stream.write(&vec![1u8; 2 * CHUNK], &mut x), Error::Driver(_));
    assert_fails!(rig.gpu.stream()?.download(&x), Error::Driver(_));
    assert!(rig.stream.acknowledge()?.is_some());
    Ok(())
}

#[test]
fn work_that_is_refused_for_its_last_buffer_does_not_follow_the_writer_of_its_first() -> Test {
    let rig = Rig::new()?;
    let other = rig.gpu.stream()?;
    let add_into = graphs::load(rig.gpu)?.add_into.plan(&other, one_thread())?;
    let config = Items::new(1).threads(1);
    let job = inheritance::load(rig.gpu)?.write_halves_as_job.plan(&rig.gpu.stream()?, config)?;
    let mut first = rig.stream.zeroed::<u32>(1)?;
    let mut last = other.zeroed::<u32>(1)?;
    let _job = job.launch(&rig.gpu.host_word(2)?, &mut last)?;

    let held = BlockedStream::new(&rig.stream)?;
    rig.stream.fill(&mut first, 1)?;
    assert_fails!(add_into.launch(&first, &mut last), Error::InUse { .. });
    assert_fails!(other.copy(&first, &mut last), Error::InUse { .. });
    other.record_event()?.completion().wait_for(LONG / 4)?;
    assert!(!held.1.is_done()?);
    Ok(())
}

#[test]
fn a_launch_that_does_not_fit_does_not_inherit_the_failure_of_its_input() -> Test {
    let rig = Rig::new()?;
    let kernels = signals::load(rig.gpu)?;
    let failing = rig.gpu.stream()?;
    let waiting = rig.gpu.stream()?;
    let mut words = failing.zeroed(1)?;
    let poke = graphs::load(rig.gpu)?.poke.plan(&failing, one_thread())?;
    assert_fails!(poke.launch(&failing.upload(&[1])?, &mut words)?.wait(), Error::BadIndex(_));

    let config = Cooperative::largest().threads(256);
    let publish = kernels.publish.plan(&rig.stream, config)?;
    let (notifier, listener) = waiting.host_signals(1)?;
    let wait = kernels.wait_for.plan(&waiting, config.deadline(LONG))?;
    wait.launch(&listener, 0, 1, 0, &mut waiting.zeroed(256 * wait.blocks())?)?;
    let refused = publish.launch(&mut words, 0, &notifier);
    notifier.notify(0, 1)?;
    assert_fails!(refused, Error::WouldStall { hazard: Hazard::Room { .. }, .. });
    Ok(rig.stream.synchronize().and(waiting.synchronize())?)
}
