//! What waits for what, and what may overlap.

use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::CUlaunchAttributeID as Id;

use crate::rig::{Launch, NOT_READY, Rig, SEEN, VALUE, eventually, stream, untimed_event};

/// What a dependent launch reads, of a value that its predecessor writes after releasing it.
fn dependent_reads(profile: Profile, waits: bool) -> u32 {
    let rig = Rig::on(Simulator::new(profile));
    let id = Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    let reader = Launch { number: waits.into(), ..rig.kernel("read_value") }
        .with(id, |it| it.programmaticStreamSerializationAllowed = 1);
    Launch { number: 7, ..rig.kernel("release_then_write") }.start();
    reader.start();
    rig.open_gate();
    rig.synchronize();
    rig.word(SEEN)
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
    let (rig, event) = (Rig::new(), untimed_event());
    let reader = Launch { stream: stream(), ..rig.kernel("read_value") };
    Launch { number: 7, ..rig.kernel("release_then_write") }
        .with(Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, |it| it.programmaticEvent.event = event)
        .start();
    cu!(cuStreamWaitEvent(reader.stream, event, 0));
    reader.start();
    rig.open_gate();
    cu!(cuStreamSynchronize(reader.stream));
    assert_eq!(rig.word(SEEN), 7);
}

#[test]
fn a_launch_completion_event_fires_while_the_kernel_runs() {
    let (rig, event) = (Rig::new(), untimed_event());
    let id = Id::CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT;
    rig.kernel("hold").with(id, |it| it.launchCompletionEvent.event = event).start();
    eventually(|| code!(cuEventQuery(event)) == 0);
    assert_eq!(code!(cuStreamQuery(rig.stream)), NOT_READY);
}

#[test]
fn a_stream_waits_for_the_record_that_an_event_had_at_the_call() {
    let (rig, event) = (Rig::new(), untimed_event());
    let follower = Launch { stream: stream(), ..rig.kernel("count_launches") };
    rig.kernel("hold").start();
    cu!(cuEventRecord(event, rig.stream));
    cu!(cuStreamWaitEvent(follower.stream, event, 0));
    cu!(cuEventRecord(event, stream()));
    follower.start();
    rig.settle();
    assert_eq!((code!(cuEventQuery(event)), rig.word(VALUE)), (0, 0));
    rig.open_gate();
    cu!(cuStreamSynchronize(follower.stream));
    assert_eq!(rig.word(VALUE), 101);
}

#[test]
fn the_seed_decides_the_order_of_blocks() {
    let order = |seed| {
        let rig = Rig::on(Simulator::with_seed(Profile::hopper(), seed));
        Launch { blocks: 40, threads: 64, ..rig.kernel("log_number") }.start();
        rig.synchronize();
        rig.log(40)
    };
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

#[test]
fn a_blocks_threads_take_no_more_device_time_than_one_does() {
    let rig = Rig::new();
    // Each thread's loop is charged about 0.4 ms. All of them in turn take far longer than 5 ms.
    Launch { blocks: 2, threads: 1024, number: 20_000, ..rig.kernel("time_busy_block") }.start();
    rig.synchronize();
    assert!((1..5_000_000).contains(&rig.word(VALUE)), "{} ns", rig.word(VALUE));
}
