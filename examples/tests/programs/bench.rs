use std::process::Command;

use crate::{assert_refuses, json_of, program, without_a_gpu};

fn bench() -> Command {
    program(env!("CARGO_BIN_EXE_bench"))
}

#[test]
fn it_refuses_the_simulator() {
    assert_refuses(bench().env("GPU_SYNC_DEVICE", "sim"), "the simulator says nothing about speed");
    assert_refuses(without_a_gpu(&mut bench()), "no usable GPU");
}

#[test]
#[ignore = "needs a GPU"]
fn a_row_has_both_times_and_their_ratio() {
    let report = json_of(bench().arg("barrier"));
    let [row] = &report["rows"].as_array().unwrap()[..] else { panic!("{report:?}") };
    let [ours, baseline, ratio] =
        ["ours_us", "baseline_us", "ratio"].map(|key| row[key].as_f64().unwrap());
    assert_eq!((&row["name"], &row["baseline"]), (&"barrier".into(), &"grid.sync()".into()));
    assert!((baseline / ours - ratio).abs() < 1e-9);
}
