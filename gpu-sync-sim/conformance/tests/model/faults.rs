//! A kernel that goes wrong kills the context, and the simulator says why.

use crate::support::fixture::{Fixture, Launch, STARTED, VALUE, eventually};

#[track_caller]
fn assert_fault(how: u32, code: u32, explanation: &str) {
    let fixture = Fixture::new();
    let faulty = fixture.kernel("misbehave");
    let follower = fixture.kernel("count_launches");
    // Run it harmlessly first: setting up `assert` later would block behind `wait_for_flag`.
    Launch { number: u32::MAX, ..faulty.clone() }.start();
    fixture.kernel("wait_for_flag").start();
    Launch { threads: 64, number: how, ..faulty }.start();
    follower.start();
    fixture.set_flag();

    assert_eq!(code!(cuStreamSynchronize(fixture.stream)), code);
    assert_eq!(follower.try_start(), code);
    assert_eq!(fixture.word(VALUE), 0);
    let [message] = fixture.simulator.diagnostics().try_into().unwrap();
    assert!(message.starts_with("`misbehave`") && message.contains(explanation), "{message}");
}

#[test]
fn a_trap_kills_the_context() {
    assert_fault(0, 719, "trapped");
}

#[test]
fn a_failed_assertion_is_quoted() {
    assert_fault(1, 710, "`how != 1` at kernels/model.cu:");
}

#[test]
fn a_stack_overflow_is_caught() {
    assert_fault(2, 714, "KiB of stack");
}

#[test]
fn a_lane_must_be_in_its_own_mask() {
    assert_fault(3, 715, "is not in the mask 0x00000001");
}

#[test]
fn a_deadlock_within_a_block_is_described() {
    assert_fault(
        4,
        702,
        "for the lanes 0xffffffff, and 63 threads wait at the barrier at model.cu:",
    );
}

#[test]
fn a_bad_pointer_kills_the_context_and_not_the_process() {
    assert_fault(5, 700, "used the bad address 0x14");
    assert_fault(5, 700, "used the bad address 0x14");
}

#[test]
fn poison_stops_a_running_kernel() {
    let fixture = Fixture::new();
    Launch { number: 7, ..fixture.kernel("release_then_write") }.start();
    eventually(|| fixture.word(STARTED) == 1);
    fixture.simulator.poison(700);
    fixture.set_flag();
    assert_eq!(code!(cuStreamSynchronize(fixture.stream)), 700);
    assert_eq!(fixture.word(VALUE), 0);
}
