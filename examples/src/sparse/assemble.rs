//! Turns a file's entries into one triangle of a symmetric matrix, or says why they are not one.

use super::Entry;
use super::error::Cause;
use super::header::Storage;

/// The relative difference up to which mirror images count as equal: rounding in the last of twelve
/// or more digits, and too little to show in a residual of 1e-8.
const SYMMETRY_TOLERANCE: f64 = 1e-10;

/// Returns the lower triangle, column by column, with every diagonal entry present and positive.
pub(super) fn lower_triangle(
    mut entries: Vec<Entry>,
    rows: u32,
    storage: Storage,
) -> Result<Vec<Entry>, Cause> {
    // Mirror images become neighbours. The sort is stable, so repeats add up in the file's order.
    entries.sort_by_key(|entry| (entry.pair(), entry.row < entry.column));
    sum_repeats(&mut entries)?;
    let diagonal: Vec<_> = entries.iter().copied().filter(|e| e.row == e.column).collect();
    let lower = entries
        .chunk_by(|a, b| a.pair() == b.pair())
        .map(|images| merge_images(images, &diagonal, storage))
        .collect::<Result<Vec<_>, _>>()?;
    check_diagonal(&diagonal, rows)?;
    check_minors(&lower, &diagonal)?;
    Ok(lower)
}

/// Adds up neighbouring entries that have the same position.
pub(super) fn sum_repeats(entries: &mut Vec<Entry>) -> Result<(), Cause> {
    entries.dedup_by(|repeat, first| {
        let same = (repeat.row, repeat.column) == (first.row, first.column);
        if same {
            first.value += repeat.value;
        }
        same
    });
    let overflowed = entries.iter().find(|entry| !entry.value.is_finite());
    overflowed.map_or(Ok(()), |&entry| Err(Cause::SumNotFinite(entry)))
}

impl Entry {
    /// The position's indices in rising order, which it shares with its mirror image.
    fn pair(self) -> (u32, u32) {
        (self.row.min(self.column), self.row.max(self.column))
    }
}

/// Merges an entry, and its mirror image if the file has one, into the lower triangle.
fn merge_images(images: &[Entry], diagonal: &[Entry], storage: Storage) -> Result<Entry, Cause> {
    let entry = images[0];
    let mirror = images.get(1).copied().unwrap_or_else(|| {
        let implied = storage == Storage::Symmetric || entry.row == entry.column;
        Entry {
            row: entry.column,
            column: entry.row,
            value: if implied { entry.value } else { 0.0 },
        }
    });
    let (column, row) = entry.pair();
    if entry.value != mirror.value {
        // Terms that cancel leave noise on the scale of the diagonal, not of what remains of them.
        let diagonal = magnitude_at(diagonal, row).min(magnitude_at(diagonal, column));
        let scale = diagonal.max(entry.value.abs());
        if (entry.value - mirror.value).abs() > SYMMETRY_TOLERANCE * scale {
            return Err(Cause::NotSymmetric(entry, mirror));
        }
    }
    Ok(Entry { row, column, value: entry.value.midpoint(mirror.value) })
}

/// Looks up a diagonal that may still have gaps.
fn magnitude_at(diagonal: &[Entry], row: u32) -> f64 {
    diagonal
        .binary_search_by_key(&row, |entry| entry.row)
        .map_or(0.0, |at| diagonal[at].value.abs())
}

fn check_diagonal(diagonal: &[Entry], rows: u32) -> Result<(), Cause> {
    (0..rows as usize).try_for_each(|row| {
        match diagonal.get(row).filter(|entry| entry.row as usize == row) {
            Some(entry) if entry.value > 0.0 => Ok(()),
            Some(&entry) => Err(Cause::NonPositiveDiagonal(entry)),
            None => Err(Cause::MissingDiagonal(row + 1)),
        }
    })
}

/// Refuses a negative 2×2 principal minor.
fn check_minors(lower: &[Entry], diagonal: &[Entry]) -> Result<(), Cause> {
    for &entry in lower.iter().filter(|entry| entry.row != entry.column) {
        let first = diagonal[entry.column as usize];
        let second = diagonal[entry.row as usize];
        // Square roots cannot overflow as the products would; the margin covers their rounding.
        let bound = first.value.sqrt() * second.value.sqrt() * (1.0 + 4.0 * f64::EPSILON);
        if entry.value.abs() > bound {
            return Err(Cause::NegativeMinor(entry, first, second));
        }
    }
    Ok(())
}
