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
fn every_row_checks_its_results_and_has_both_times_and_their_ratio() {
    let report = json_of(&mut bench());
    let rows = report["rows"].as_array().unwrap();
    assert!(rows.iter().any(|row| row["name"] == "barrier" && row["baseline"] == "grid.sync()"));
    for row in rows {
        let [ours, p99, baseline, ratio] = ["ours_us", "ours_p99_us", "baseline_us", "ratio"]
            .map(|key| row[key].as_f64().unwrap());
        assert!((baseline / ours - ratio).abs() < 1e-9 && ours <= p99, "{row}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn no_primitive_makes_a_small_kernel_spill() {
    let report = json_of(bench().args(["barrier", "--survey", "registers"]));
    assert_eq!(report["rows"].as_array().unwrap().len(), 1);
    let kernels = report["registers"].as_array().unwrap();
    assert!(
        kernels.len() > 1 && kernels.iter().all(|kernel| kernel["spilled_bytes"] == 0),
        "{kernels:?}"
    );
}
