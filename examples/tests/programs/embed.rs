use std::process::Command;

use crate::{assert_refuses, output_of, program, without_a_gpu};

fn embed() -> Command {
    program(env!("CARGO_BIN_EXE_embed"))
}

#[test]
fn it_says_that_it_needs_a_gpu() {
    assert_refuses(without_a_gpu(&mut embed()), "no usable GPU");
}

#[test]
#[ignore = "needs a GPU"]
fn it_catches_the_stall_and_goes_on() {
    let output = output_of(embed().args(["--replays", "7"]));
    let [_, before, stall, after] = output.lines().collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    assert_eq!([before, after], ["replayed  7 times"; 2]);
    assert!(
        stall.contains("`normalize` stalled for 200 ms") && stall.ends_with("block 1 had exited"),
        "{stall}"
    );
}
