//! What waits for what, and what may overlap.

use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::CUlaunchAttributeID as Id;

use crate::support::fixture::{
    Fixture, Launch, NOT_READY, SEEN, VALUE, eventually, stream, untimed_event,
};

/// Returns what a programmatic dependent launch reads from a word that its predecessor writes after
/// the trigger.
fn dependent_reads(profile: Profile, waits: bool) -> u32 {
    let fixture = Fixture::on(Simulator::new(profile));
    let id = Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    let reader = Launch { number: waits.into(), ..fixture.kernel("read_value") }
        .with(id, |value| value.programmaticStreamSerializationAllowed = 1);
    Launch { number: 7, ..fixture.kernel("release_then_write") }.start();
    reader.start();
    fixture.set_flag();
    fixture.synchronize();
    fixture.word(SEEN)
}

#[test]
fn a_dependent_launch_reads_stale_data_unless_it_waits() {
    assert_eq!(dependent_reads(Profile::hopper(), false), 0);
    assert_eq!(dependent_reads(Profile::hopper(), true), 7);
}

#[test]
fn turing_runs_a_dependent_launch_in_order() {
    assert_eq!(dependent_reads(Profile::turing(), false), 7);
}

#[test]
fn a_programmatic_event_fires_only_at_the_kernels_end() {
    let fixture = Fixture::new();
    let event = untimed_event();
    let reader = Launch { stream: stream(), ..fixture.kernel("read_value") };
    Launch { number: 7, ..fixture.kernel("release_then_write") }
        .with(Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, |value| {
            value.programmaticEvent.event = event
        })
        .start();
    cu!(cuStreamWaitEvent(reader.stream, event, 0));
    reader.start();
    fixture.set_flag();
    cu!(cuStreamSynchronize(reader.stream));
    assert_eq!(fixture.word(SEEN), 7);
}

#[test]
fn a_launch_completion_event_fires_while_the_kernel_runs() {
    let fixture = Fixture::new();
    let event = untimed_event();
    let id = Id::CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT;
    fixture
        .kernel("wait_for_flag")
        .with(id, |value| value.launchCompletionEvent.event = event)
        .start();
    eventually(|| code!(cuEventQuery(event)) == 0);
    assert_eq!(code!(cuStreamQuery(fixture.stream)), NOT_READY);
}

#[test]
fn a_stream_waits_for_the_record_that_an_event_had_at_the_call() {
    let fixture = Fixture::new();
    let event = untimed_event();
    let follower = Launch { stream: stream(), ..fixture.kernel("count_launches") };
    fixture.kernel("wait_for_flag").start();
    cu!(cuEventRecord(event, fixture.stream));
    cu!(cuStreamWaitEvent(follower.stream, event, 0));
    cu!(cuEventRecord(event, stream()));
    follower.start();
    fixture.let_device_run();
    assert_eq!((code!(cuEventQuery(event)), fixture.word(VALUE)), (0, 0));
    fixture.set_flag();
    cu!(cuStreamSynchronize(follower.stream));
    assert_eq!(fixture.word(VALUE), 101);
}

#[test]
fn the_seed_decides_the_order_of_blocks() {
    let order = |seed| {
        let fixture = Fixture::on(Simulator::with_seed(Profile::hopper(), seed));
        Launch { blocks: 40, threads: 64, ..fixture.kernel("log_number") }.start();
        fixture.synchronize();
        fixture.log(40)
    };
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

#[test]
fn a_blocks_threads_take_no_more_device_time_than_one_does() {
    let fixture = Fixture::new();
    // Each thread's loop takes about 0.4 ms of device time. Added up, they would far exceed 5 ms.
    Launch { blocks: 2, threads: 1024, number: 20_000, ..fixture.kernel("time_busy_block") }
        .start();
    fixture.synchronize();
    assert!((1..5_000_000).contains(&fixture.word(VALUE)), "{} ns", fixture.word(VALUE));
}
