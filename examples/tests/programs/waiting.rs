use crate::{output_of, program};

#[test]
fn signal_releases_any_number_of_kernels() {
    let signal = || {
        let mut signal = program(env!("CARGO_BIN_EXE_signal"));
        // The first kernel waits for all the other launches, however slow the host is.
        signal.env("GPU_SYNC_DEADLINE", "20");
        signal
    };
    for waiters in ["0", "4", "127", "1000"] {
        assert!(output_of(signal().arg(waiters)).contains(&format!("released  {waiters} kernels")));
    }
}

#[test]
fn overlap_gives_each_block_an_sm_of_its_own() {
    let output = output_of(program(env!("CARGO_BIN_EXE_overlap")).args(["--tiles-per-sm", "1"]));
    let map = output.lines().nth(2).unwrap();
    let [transfer, compute] = ['T', 'c'].map(|mark| map.matches(mark).count());
    assert!(
        output.contains(&format!("{transfer} transfer (T), {compute} compute (c)")),
        "{output}"
    );
}

#[test]
fn unchanged_names_the_stock_barrier_and_goes_on() {
    let output = output_of(&mut program(env!("CARGO_BIN_EXE_unchanged")));
    let report = "stalled for 200 ms at the grid barrier in unchanged.cu:9: 3 of 4 blocks arrived";
    assert!(output.contains(report) && output.contains("[1.0, 2.0, 3.0, 4.0]"), "{output}");
}

#[test]
fn stall_names_the_source_line_and_the_missing_block_and_goes_on() {
    let output = output_of(&mut program(env!("CARGO_BIN_EXE_stall")));
    for part in ["stalled for 200 ms", "normalize.cu:", "block 2 had exited", "[0.6, 0.8]"] {
        assert!(output.contains(part), "{output}");
    }
}
