use std::fmt::Write;
use std::fs;
use std::process::Command;

use gpu_sync_examples::solver::{Goal, Solver};
use gpu_sync_examples::sparse::Matrix;
use gpu_sync_kernels::{Part, Piece};
use tempfile::TempDir;

use crate::{assert_refuses, json_of, output_of, program, without_a_gpu};

fn solve() -> Command {
    program(env!("CARGO_BIN_EXE_solve"))
}

struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn solve(&self, matrix: &str) -> Command {
        let mut command = solve();
        let path = self.0.path().join("a matrix.mtx");
        fs::write(&path, matrix).unwrap();
        command.arg(path);
        command
    }

    fn solve_for(&self, matrix: &str, rhs: &str) -> Command {
        let mut command = self.solve(matrix);
        let path = self.0.path().join("b.txt");
        fs::write(&path, rhs).unwrap();
        command.arg("--rhs").arg(path);
        command
    }
}

fn tridiagonal(rows: usize, diagonal: &str, beside: &str) -> String {
    let mut text = "%%MatrixMarket matrix coordinate real symmetric\n".to_owned();
    writeln!(text, "{rows} {rows} {}\n1 1 {diagonal}", 2 * rows - 1).unwrap();
    for row in 2..=rows {
        writeln!(text, "{row} {} {beside}\n{row} {row} {diagonal}", row - 1).unwrap();
    }
    text
}

/// What must not change from run to run.
fn result_of(command: &mut Command) -> (u64, f64) {
    let report = json_of(command);
    (report["iterations"].as_u64().unwrap(), report["residual"].as_f64().unwrap())
}

#[test]
fn the_solution_is_right_and_has_the_same_bits_every_time() {
    let matrix = Matrix::poisson(40).unwrap();
    let solver = Solver::new(gpu_sync_sim::open().unwrap(), &matrix).unwrap();
    let expected: Vec<f64> = (0..matrix.rows()).map(|row| (row as f64).sin()).collect();
    let goal = Goal { tolerance: 1e-12, max_iterations: 1000 };
    let [first, second] =
        [(); 2].map(|()| solver.solve(&matrix.multiply(&expected), goal).unwrap());
    assert!(first.x.iter().zip(&expected).all(|(x, expected)| (x - expected).abs() < 1e-9));
    assert!(first.x == second.x && first.iterations == second.iterations);
}

#[test]
fn rows_of_any_length_are_solved_whether_or_not_they_fit_on_chip() {
    const ROWS: usize = Part::HALO + 3;
    for longest in [Piece::ENTRIES, Piece::ENTRIES + 1, 100, ROWS - 2, ROWS] {
        // The first row has that many entries, and the rest two at most.
        let mut text = "%%MatrixMarket matrix coordinate real symmetric\n".to_owned();
        writeln!(text, "{ROWS} {ROWS} {}", ROWS + longest - 1).unwrap();
        (1..=ROWS).for_each(|row| writeln!(text, "{row} {row} {}", ROWS + row).unwrap());
        (2..=longest).for_each(|row| writeln!(text, "{row} 1 -1").unwrap());
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let (iterations, residual) = result_of(solve().arg(file.path()));
        assert!(iterations < 10 && residual <= 1e-8, "{longest}: {iterations}, {residual}");
    }
}

#[test]
fn the_first_line_names_the_device() {
    let output = output_of(without_a_gpu(&mut solve()));
    assert!(output.starts_with("device      gpu-sync simulator"), "{output}");
    assert!(output.contains("1024 rows") && output.contains("recomputed on the host"), "{output}");
}

#[test]
fn asking_for_a_gpu_that_is_not_there_gives_one_line() {
    assert_refuses(without_a_gpu(&mut solve()).env("GPU_SYNC_DEVICE", "gpu"), "no usable GPU");
}

#[test]
fn json_is_one_object_with_five_keys() {
    let report = json_of(solve().args(["--side", "10"]));
    assert!(report.keys().eq(["device", "rows", "iterations", "residual", "seconds"]));
    assert_eq!(report["rows"], 100);
    assert!(report["residual"].as_f64().unwrap() <= 1e-8);
}

#[test]
fn every_spelling_of_a_file_gives_the_same_result() {
    let files = Files::new();
    let plain = tridiagonal(30, "2.0", "-1.0");
    let expected = result_of(&mut files.solve(&plain));
    // The right-hand side is symmetric, so it lies in half of the eigenvectors.
    assert_eq!(expected.0, 15);
    for variant in [
        format!("\u{feff}{}", plain.replace('\n', "\r\n\r\n")),
        plain.to_uppercase().replace("\n2 ", "\n% a comment\n2 "),
        tridiagonal(30, "2", "-1").replace("real", "integer"),
        tridiagonal(30, "0.2D+01", "-.1d1"),
    ] {
        assert_eq!(result_of(&mut files.solve(&variant)), expected, "{variant}");
    }
}

#[test]
fn the_scale_of_the_values_does_not_matter() {
    let files = Files::new();
    for (diagonal, beside) in [("2e300", "-1e300"), ("2e-300", "-1e-300")] {
        assert_eq!(result_of(&mut files.solve(&tridiagonal(30, diagonal, beside))).0, 15);
    }
}

#[test]
fn a_system_that_one_step_solves_meets_a_tolerance_near_rounding() {
    let files = Files::new();
    for (value, rhs) in [("9", "7"), ("137", "15")] {
        let mut command = files.solve_for(&tridiagonal(1, value, "0"), rhs);
        let (iterations, _) = result_of(command.args(["--tolerance", "1e-15"]));
        assert!(iterations <= 2, "{value}: {iterations}");
    }
}

#[test]
fn the_right_hand_side_can_be_given() {
    let files = Files::new();
    let matrix = tridiagonal(4, "2", "-1");
    assert_eq!(result_of(&mut files.solve_for(&matrix, "1\n0\n0\n0\n")).0, 4);
    assert_eq!(result_of(&mut files.solve_for(&matrix, "0\n0\n0\n0\n")), (0, 0.0));
    assert_refuses(&mut files.solve_for(&matrix, "1\n2\n3\n"), "expected a vector of 4 values");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let files = Files::new();
    let good = tridiagonal(30, "2", "-1");
    let general = "%%MatrixMarket matrix coordinate real general\n";
    for (matrix, cause) in [
        (good.split_inclusive('\n').take(20).collect(), "truncated"),
        (format!("{general}2 3 1\n1 1 1\n"), "not square"),
        (format!("{general}2 2 3\n1 1 4\n2 1 1\n2 2 4\n"), "not symmetric"),
        (tridiagonal(30, "-2", "1"), "not positive definite"),
        // Every small minor is positive, and A·1 has no part along the negative eigenvector.
        (tridiagonal(4, "1.5", "1"), "not positive definite"),
        (format!("{general}2 2 4\n1 1 1\n2 1 -1\n1 2 -1\n2 2 1\n"), "singular"),
        (tridiagonal(30, "2", "nan"), "not finite"),
        (tridiagonal(30, "1.7e308", "0.5e308"), "overflow"),
        (format!("{general}99999999999 99999999999 1\n1 1 1\n"), "too large"),
        (format!("{general}4000000000 4000000000 4000000000\n1 1 1\n"), "truncated"),
    ] {
        assert_refuses(&mut files.solve(&matrix), cause);
    }
    assert_refuses(solve().arg("no such file"), "no such file: cannot read");
    assert_refuses(files.solve(&good).args(["--max-iterations", "3"]), "after 3 iterations");
}
