use crate::{assert_refuses, output_of, program};

#[test]
fn signal_releases_as_many_kernels_as_can_wait_and_refuses_more() {
    let signal = || {
        let mut signal = program(env!("CARGO_BIN_EXE_signal"));
        // The first kernel waits for all the other launches, however slow the host is.
        signal.env("GPU_SYNC_DEADLINE", "20");
        signal
    };
    for waiters in ["0", "4", "127"] {
        assert!(output_of(signal().arg(waiters)).contains(&format!("released  {waiters} kernels")));
    }
    assert_refuses(signal().arg("1000"), "at most 127 grids may wait at once");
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
fn stall_names_the_source_line_and_the_missing_block_and_goes_on() {
    let output = output_of(&mut program(env!("CARGO_BIN_EXE_stall")));
    for part in ["stalled for 200 ms", "normalize.cu:", "block 2 had exited", "[0.6, 0.8]"] {
        assert!(output.contains(part), "{output}");
    }
}
