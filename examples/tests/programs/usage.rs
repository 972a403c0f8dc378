//! What every example does about help and mistakes.

use crate::{assert_refuses, output_of, program, without_a_gpu};

macro_rules! built {
    ($($name:literal),*) => { [$(($name, env!(concat!("CARGO_BIN_EXE_", $name)))),*] };
}

const EXAMPLES: [(&str, &str); 15] = built![
    "bench",
    "bfs",
    "callbacks",
    "doctor",
    "embed",
    "heat",
    "nested",
    "overlap",
    "preempt",
    "serve",
    "signal",
    "soak",
    "solve",
    "stall",
    "unchanged"
];

#[test]
fn each_says_what_it_does_with_no_gpu() {
    for (name, built) in EXAMPLES {
        let help = output_of(without_a_gpu(&mut program(built)).arg("--help"));
        let (purpose, _) = help.split_once(&format!("\n\nUsage: {name}")).expect(&help);
        assert!(purpose.split(' ').count() > 5, "{help}");
    }
}

#[test]
fn each_names_an_unknown_option_in_its_first_line() {
    for (name, built) in EXAMPLES {
        let output = program(built).arg("--bogus").output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.starts_with("error: unexpected argument '--bogus'"), "{name}: {message}");
        assert_eq!(output.status.code(), Some(2), "{name}");
    }
}

#[test]
fn each_fails_in_one_line_without_the_gpu_that_it_is_told_to_use() {
    for (_, built) in EXAMPLES {
        let mut command = program(built);
        assert_refuses(without_a_gpu(&mut command).env("GPU_SYNC_DEVICE", "gpu"), "no usable GPU");
    }
}
