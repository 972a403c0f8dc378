use crate::{output_of, program};

#[test]
fn preempt_renders_the_same_image_both_ways() {
    let arguments = ["--tiles", "3", "--iterations", "600"];
    let output = output_of(program(env!("CARGO_BIN_EXE_preempt")).args(arguments));
    assert!(output.contains("48×48, identical both ways"), "{output}");
    assert_eq!(output.matches("urgent kernels started in").count(), 2, "{output}");
}

#[test]
fn serve_gives_percentiles_for_both_ways() {
    let output = output_of(program(env!("CARGO_BIN_EXE_serve")).args(["--queries", "20"]));
    assert!(output.contains("20 each way, with every answer checked"), "{output}");
    assert_eq!(output.matches("µs (median)").count(), 2, "{output}");
}

#[test]
fn soak_runs_every_trial_and_gives_all_memory_back() {
    let output = output_of(program(env!("CARGO_BIN_EXE_soak")).args(["--seconds", "1"]));
    assert_eq!(output.matches(" passed, 0 refused").count(), 17, "{output}");
    assert!(output.contains("as at the start"), "{output}");
}

#[test]
fn soak_is_refused_nothing_while_a_waiter_is_always_live() {
    let output = output_of(program(env!("CARGO_BIN_EXE_soak")).args(["--seconds", "1", "--busy"]));
    assert_eq!(output.matches(" passed, 0 refused").count(), 17, "{output}");
    assert!(output.contains("overlapping waiters"), "{output}");
}
