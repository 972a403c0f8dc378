//! Tests of the public interface, on files that they write.

use std::io::Write;

use proptest::prelude::*;
use tempfile::NamedTempFile;

use super::{Matrix, read_vector};

const SAMPLE: &str = "%%MatrixMarket matrix coordinate real symmetric\n\
                      3 3 5\n1 1 4\n2 1 -1\n2 2 5\n3 2 2\n3 3 6\n";

fn file(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents.as_ref()).unwrap();
    file
}

/// A Matrix Market file whose lines are separated by semicolons in `text`.
fn market(text: &str) -> String {
    format!("%%MatrixMarket matrix {}\n", text.replace("; ", "\n"))
}

#[track_caller]
fn read(contents: impl AsRef<[u8]>) -> Matrix {
    Matrix::read(file(contents).path()).unwrap()
}

#[track_caller]
fn assert_refused(contents: impl AsRef<[u8]>, expected: &str) {
    let message = Matrix::read(file(contents).path()).unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn stores_both_triangles_in_order() {
    let matrix = read(SAMPLE);
    assert_eq!(matrix.rows(), 3);
    assert_eq!(matrix.row_starts(), [0, 2, 5, 7]);
    assert_eq!(matrix.columns(), [0, 1, 0, 1, 2, 1, 2]);
    assert_eq!(matrix.values(), [4.0, -1.0, -1.0, 5.0, 2.0, 2.0, 6.0]);
    assert_eq!(matrix.diagonal(), [4.0, 5.0, 6.0]);
    assert_eq!(matrix.multiply(&[1.0, 2.0, 3.0]), [2.0, 15.0, 22.0]);
}

#[test]
fn every_layout_gives_the_same_matrix() {
    for text in [
        "array real general; 3 3; 4; -1; 0; -1; 5; 2; 0; 2; 6",
        "array double symmetric; 3 3; 4.d0; -1.0+00; 0; +.5e1; 2; 6",
        "coordinate integer general; 3 3 7; 3 3 6; 1 2 -1; 2 1 -1; 2 2 5; 2 3 2; 3 2 2; 1 1 4",
        // Mixed triangles, and indices written as reals.
        "coordinate real symmetric; 3 3 5; 1 1 4; 1 2 -1; 2 2 5; 3.0 2e0 2; 3 3 6",
        // Repeats add up.
        "coordinate real symmetric; 3 3 7; 1 1 1; 3 2 3; 2 1 -1; 2 2 5; 3 2 -1; 3 3 6; 1 1 3",
        // Mirror images do not.
        "coordinate real symmetric; 3 3 7; 1 1 4; 1 2 -1; 2 1 -1; 2 2 5; 2 3 2; 3 2 2; 3 3 6",
    ] {
        assert_eq!(read(market(text)), read(SAMPLE), "{text}");
    }
}

#[test]
fn every_way_of_saving_gives_the_same_matrix() {
    let with_bom = format!("\u{feff}{SAMPLE}");
    let variants: [Vec<u8>; 10] = [
        SAMPLE.replace('\n', "\r\n").into(),
        SAMPLE.replace('\n', "\r").into(),
        SAMPLE.replace(' ', " \t").into(),
        SAMPLE.replace('\n', " % note\n\n  # note\n ").into(),
        SAMPLE.to_uppercase().into(),
        SAMPLE.trim_end().into(),
        [b"\n% caf\xe9\n", SAMPLE.as_bytes(), b"%\xff"].concat(),
        with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        with_bom.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        with_bom.into(),
    ];
    for bytes in variants {
        assert_eq!(read(&bytes), read(SAMPLE), "{}", bytes.escape_ascii());
    }
}

#[test]
fn rounding_differences_are_averaged() {
    let matrix = read(market("array real general; 2 2; 4; 1.000000000001; 0.999999999999; 4"));
    assert_eq!(matrix.values(), [4.0, 1.0, 1.0, 4.0]);
    let matrix = read(market("array real general; 2 2; 4; 2e-17; 0; 4"));
    assert_eq!(matrix.values(), [4.0, 1e-17, 1e-17, 4.0]);
}

#[test]
fn an_error_names_the_file_the_line_and_the_value() {
    let file = file(SAMPLE.replace("2 2 5", "\n2 2 1e999").replace('\n', "\r\n"));
    assert_eq!(
        Matrix::read(file.path()).unwrap_err().to_string(),
        format!("{}:6: \"1e999\" is not finite in double precision", file.path().display())
    );
}

#[test]
fn refuses_bad_headers() {
    for (text, expected) in [
        ("coordinate pattern general", "values, found \"pattern\""),
        ("coordinate complex general", "values, found \"complex\""),
        ("coordinate real skew-symmetric", "storage, found \"skew-symmetric\""),
        ("coordinate real general", "truncated"),
        ("coordinate real general; 2 3 1", "not square: it is 2 x 3"),
        ("coordinate real general; 0 0 0", "no rows"),
        ("coordinate real general; -2 -2 1", "zero or more, found \"-2\""),
        ("coordinate real general; 2 2 99999999999999999999999", "too large"),
        ("array real general; 4000000000 4000000000", "too large"),
        ("coordinate real general; 2 2 4000000000; 1 1 1", "after 1 of 4000000000 entries"),
        ("coordinate real general; 4294967295 4294967295 1; 1 1 1", "row 2 has no diagonal"),
    ] {
        assert_refused(market(text), expected);
    }
}

#[test]
fn refuses_bad_entries() {
    for (entries, expected) in [
        ("1 1 1; 2 2 1", "truncated: the file ends after 2 of 3 entries"),
        ("1 1 1; 2 2 1; 2 1 0; 1 2 0", ":6: more entries than the 3 expected"),
        ("1 1; 2 2 1; 2 1 0", ":3: expected an entry"),
        ("1 1 1 5; 2 2 1; 2 1 0", ":3: expected an entry"),
        ("0 1 1", "row index \"0\" is out of range"),
        ("1 3 1", "column index \"3\" is out of range"),
        ("1.5 1 1", "whole number, found \"1.5\""),
        ("1 1 1e308; 2 2 1; 1 1 1e308", "not finite: (1, 1) = inf"),
        ("1 1 -1; 2 1 1; 1 2 1.001", "not symmetric: (2, 1) = 1.0 but (1, 2) = 1.001"),
        ("1 1 1; 2 2 0; 2 1 0", "(2, 2) = 0.0 is not positive"),
        ("2 2 1; 2 2 1; 2 1 1", "row 1 has no diagonal"),
        ("1 1 1e200; 2 2 4e200; 2 1 -3e200", "(2, 1) = -3e200 outweighs"),
    ] {
        assert_refused(market(&format!("coordinate real symmetric; 2 2 3; {entries}")), expected);
    }
    let one_triangle = SAMPLE.replace("symmetric", "general");
    assert_refused(one_triangle, "not symmetric: (2, 1) = -1.0 but (1, 2) = 0.0");
}

#[test]
fn refuses_other_files() {
    assert_refused("", "empty");
    assert_refused("1 1 1\n1 1 1\n", "expected a banner");
    assert_refused(b"\x1f\x8b\x08\0", "gzip");
    assert_refused(b"\x7fELF\x02\x01\x01\0", "binary");
    assert_refused("1".repeat(2 << 20), ":1: the line is longer");
    let directory = tempfile::tempdir().unwrap();
    assert!(Matrix::read(directory.path()).unwrap_err().to_string().contains("cannot read"));
}

#[test]
fn refuses_a_fixed_width_file_cut_anywhere() {
    let text = market("coordinate real general; 2 2 2; 1 1 1.250000e+01; 2 2 2.500000e+01");
    let text = text.trim_end();
    assert_eq!(read(text).values(), [12.5, 25.0]);
    for end in 0..text.len() {
        assert!(Matrix::read(file(&text[..end]).path()).is_err(), "{}", &text[..end]);
    }
    assert_refused(&text[..text.len() - 1], ":4: truncated");
    assert_refused(&text[..text.len() - 27], ":3: truncated");
}

#[test]
fn reads_vectors() {
    for text in [
        "# b\n1.5\n0\n\n-2d0".to_owned(),
        market("array real general; 3 1; 1.5; 0; -2"),
        market("array real general; 1 3; 1.5; 0; -2"),
        market("coordinate real general; 3 1 3; 1 1 1; 3 1 -2; 1 1 .5"),
        market("coordinate real general; 1 3 2; 1 3 -2; 1 1 1.5"),
    ] {
        assert_eq!(read_vector(file(&text).path(), 3).unwrap(), [1.5, 0.0, -2.0], "{text}");
    }
}

#[test]
fn refuses_bad_vectors() {
    for (text, expected) in [
        ("1\n2\n", "found 2 x 1"),
        ("1\n2\n3\n4\n", ":4: more entries than the 3 expected"),
        ("1 2 3\n", "one number a line"),
        ("1\nnan\n3\n", ":2: \"nan\" is not finite"),
        (SAMPLE, "found 3 x 3"),
    ] {
        let message = read_vector(file(text).path(), 3).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn poisson_is_the_five_point_stencil() {
    assert_eq!(Matrix::poisson(1).unwrap().values(), [4.0]);
    let two_by_two = market("array real symmetric; 4 4; 4; -1; -1; 0; 4; 0; -1; 4; -1; 4");
    assert_eq!(Matrix::poisson(2).unwrap(), read(two_by_two));
    let row_sums = Matrix::poisson(3).unwrap().multiply(&[1.0; 9]);
    assert_eq!(row_sums, [2.0, 1.0, 2.0, 1.0, 0.0, 1.0, 2.0, 1.0, 2.0]);
    assert!(Matrix::poisson(0).unwrap_err().to_string().contains("no rows"));
    assert!(Matrix::poisson(u32::MAX).unwrap_err().to_string().contains("too large"));
}

#[test]
fn the_residual_holds_at_any_scale() {
    let identity = read(market("array real symmetric; 2 2; 1; 0; 1"));
    for scale in [1.0, 1e-200, 1e-320, 1e200, 4e307] {
        let residual = identity.relative_residual(&[0.0, 4.0 * scale], &[3.0 * scale, 4.0 * scale]);
        assert!((residual - 0.6).abs() < 1e-15, "{residual} at {scale:e}");
    }
    assert_eq!(identity.relative_residual(&[0.0; 2], &[0.0; 2]), 0.0);
    assert_eq!(identity.relative_residual(&[1.0; 2], &[0.0; 2]), f64::INFINITY);
    assert!(identity.relative_residual(&[f64::NAN, 1.0], &[1.0; 2]).is_nan());
}

proptest! {
    #[test]
    fn a_damaged_file_is_refused_or_keeps_the_invariants(
        damage in prop::collection::vec(
            (SAMPLE.find('\n').unwrap()..SAMPLE.len(), prop::sample::select(b"01239 -.d%\n\xff")),
            1..4,
        ),
    ) {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        for (at, byte) in damage {
            bytes[at] = byte;
        }
        if let Ok(matrix) = Matrix::read(file(bytes).path()) {
            let positive = matrix.diagonal().into_iter().filter(|&value| value > 0.0);
            prop_assert_eq!(positive.count(), matrix.rows());
            for row in matrix.row_starts().windows(2) {
                let columns = &matrix.columns()[row[0] as usize..row[1] as usize];
                prop_assert!(columns.is_sorted_by(|a, b| a < b));
            }
        }
    }
}
