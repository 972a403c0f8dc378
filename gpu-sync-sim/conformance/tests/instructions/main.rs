//! Each form of each instruction that computes, against what a GPU has given.
//!
//! `recorded.txt` holds a digest of each form's results over all its inputs, or for an approximate
//! one some results themselves. With a GPU, the tests also compare every result with the GPU's, and
//! show those that differ. To record again, run them on a GPU of compute capability 9.0 with
//! `GPU_SYNC_RECORD` set to a new file, and sort that file's lines.

mod forms;
mod inputs;
mod kernel;

use std::collections::HashMap;
use std::env;
use std::fs::OpenOptions;
use std::io::Write;

use gpu_sync_sim::{Profile, Simulator};

use crate::inputs::{CASES, Kind};
use crate::kernel::Form;

const RECORDED: &str = include_str!("recorded.txt");

/// The cases whose results are recorded for an approximate form.
fn samples() -> impl Iterator<Item = usize> {
    (0..32).map(|index| index * 33).chain(CASES - 8..CASES)
}

fn summary(form: &Form, results: &[u64]) -> String {
    if form.tolerance().is_some() {
        return Vec::from_iter(samples().map(|case| format!("{:x}", results[case]))).join(" ");
    }
    let mix = |digest: u64, result: &u64| {
        (digest.rotate_left(29) ^ result).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    format!("{:016x}", results.iter().fold(1, mix))
}

fn agree(form: &Form, left: u64, right: u64) -> bool {
    let is_close = |(tolerance, floor): (f64, f64)| {
        let mut pairs = form.result.values(left).into_iter().zip(form.result.values(right));
        pairs.all(|(a, b)| {
            a == b
                || (a.is_nan() && b.is_nan())
                || (a - b).abs() <= tolerance * a.abs().min(b.abs()).max(floor)
        })
    };
    left == right || form.tolerance().is_some_and(is_close)
}

/// Describes the first few cases in which the results differ.
fn differences(
    form: &Form,
    simulated: &[u64],
    real: impl Iterator<Item = (usize, u64)>,
) -> Option<String> {
    let differing =
        Vec::from_iter(real.filter(|&(case, real)| !agree(form, simulated[case], real)));
    let describe = |&(case, real): &(usize, u64)| {
        let inputs = Vec::from_iter(
            form.sources
                .iter()
                .enumerate()
                .map(|(operand, kind): (_, &Kind)| kind.input(operand, case)),
        );
        format!(" {inputs:x?} gives {:x}, not {real:x};", simulated[case])
    };
    let examples: String =
        differing.iter().step_by(differing.len().div_ceil(4).max(1)).map(describe).collect();
    (!differing.is_empty())
        .then(|| format!("{form} differs in {} cases:{examples}", differing.len()))
}

fn difference_from_record(form: &Form, simulated: &[u64], record: Option<&str>) -> Option<String> {
    let Some(record) = record else { return Some(format!("{form} is not recorded")) };
    if form.tolerance().is_some() {
        let real = record.split(' ').map(|word| u64::from_str_radix(word, 16).unwrap());
        return differences(form, simulated, samples().zip(real));
    }
    (summary(form, simulated) != record).then(|| format!("{form} differs from its record"))
}

fn check(forms: &[Form]) {
    let simulated = kernel::run(Simulator::new(Profile::hopper()).gpu().unwrap(), forms);
    let mut failures = Vec::new();
    let gpu = gpu_sync_sim::open().unwrap();
    let mut lines = String::new();
    if !gpu.is_simulated() && gpu.limits().compute_capability() >= (9, 0) {
        for ((form, simulated), real) in forms.iter().zip(&simulated).zip(kernel::run(gpu, forms)) {
            lines += &format!("{form} => {}\n", summary(form, &real));
            failures.extend(differences(form, simulated, real.into_iter().enumerate()));
        }
    }
    if let Some(path) = env::var_os("GPU_SYNC_RECORD").filter(|_| !lines.is_empty()) {
        OpenOptions::new()
            .create(true)
            .append(true)
            .open(path)
            .unwrap()
            .write_all(lines.as_bytes())
            .unwrap();
    } else {
        let records =
            HashMap::<_, _>::from_iter(RECORDED.lines().filter_map(|line| line.split_once(" => ")));
        for (form, simulated) in forms.iter().zip(&simulated) {
            failures.extend(difference_from_record(
                form,
                simulated,
                records.get(&*form.to_string()).copied(),
            ));
        }
    }
    assert!(
        failures.is_empty(),
        "{} of {} forms:\n{}",
        failures.len(),
        forms.len(),
        failures.join("\n")
    );
}

macro_rules! families {
    ($($family:ident),*) => {$(
        #[test]
        fn $family() {
            check(&forms::$family());
        }
    )*};
}

families!(
    integers,
    bits,
    comparisons,
    floats,
    narrow_floats,
    approximations,
    integer_conversions,
    float_conversions,
    atomics,
    loads_and_stores,
    warps,
    matrices
);
