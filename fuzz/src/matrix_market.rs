//! The solver's file reader.

use std::collections::BTreeMap;
use std::io::Write;

use gpu_sync_examples::sparse::{Matrix, read_vector};

/// Any file gives either a one-line error or a matrix that meets the kernels' preconditions.
pub fn matrix_market(bytes: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
    file.write_all(bytes).expect("room for the file");
    let assert_one_line = |message: String| assert!(!message.contains(['\n', '\r']), "{message:?}");
    match Matrix::read(file.path()) {
        Ok(matrix) => assert_well_formed(&matrix),
        Err(error) => assert_one_line(error.to_string()),
    }
    match read_vector(file.path(), 3) {
        Ok(vector) => assert!(vector.len() == 3 && vector.iter().all(|value| value.is_finite())),
        Err(error) => assert_one_line(error.to_string()),
    }
}

fn assert_well_formed(matrix: &Matrix) {
    let mut entries = BTreeMap::new();
    for (row, ends) in (0..).zip(matrix.row_starts().windows(2)) {
        for at in ends[0] as usize..ends[1] as usize {
            assert_eq!(entries.insert((row, matrix.columns()[at]), matrix.values()[at]), None);
        }
    }
    assert_eq!(entries.len(), matrix.values().len());
    for (&(row, column), value) in &entries {
        assert!(value.is_finite() && entries[&(column, row)] == *value);
    }
    assert!((0..matrix.rows() as u32).all(|row| entries[&(row, row)] > 0.0));
}
