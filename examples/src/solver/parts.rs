//! Cutting a matrix into the parts that blocks keep in their registers.

use std::collections::HashSet;
use std::ops::Range;

use gpu_sync::bytemuck;
use gpu_sync_kernels::{Part, Piece};

use crate::sparse::Matrix;

/// Shared memory serves this many `f64` at once, to half a warp, if each is in a bank of its own.
const BANKS: usize = 16;

/// Gives each block as many consecutive rows as it can hold, with their values divided by `scale`.
/// There is no result if that takes more than `most_blocks`.
pub(super) fn cut(matrix: &Matrix, scale: f64, most_blocks: usize) -> Option<Vec<Part>> {
    let mut ranges = Vec::new();
    let mut first = 0;
    while first < matrix.rows() {
        let rows = rows_that_fit(matrix, first);
        if rows.is_empty() || ranges.len() == most_blocks {
            return None;
        }
        first = rows.end;
        ranges.push(rows);
    }
    let mut parts = bytemuck::zeroed_vec(ranges.len());
    parts.iter_mut().zip(ranges).for_each(|(part, rows)| fill(part, matrix, rows, scale));
    Some(parts)
}

fn entries_of(matrix: &Matrix, rows: Range<usize>) -> Range<usize> {
    matrix.row_starts()[rows.start] as usize..matrix.row_starts()[rows.end] as usize
}

fn rows_that_fit(matrix: &Matrix, first: usize) -> Range<usize> {
    let mut pieces = 0;
    let mut halo = HashSet::<u32>::new();
    let fits = |&row: &usize| {
        let columns = &matrix.columns()[entries_of(matrix, row..row + 1)];
        pieces += columns.len().div_ceil(Piece::ENTRIES).max(1);
        halo.remove(&(row as u32));
        halo.extend(columns.iter().filter(|&&column| !(first..=row).contains(&(column as usize))));
        pieces <= Part::PIECES && halo.len() <= Part::HALO
    };
    first..first + (first..matrix.rows()).take_while(fits).count()
}

fn fill(part: &mut Part, matrix: &Matrix, rows: Range<usize>, scale: f64) {
    let is_own = |column: u32| rows.contains(&(column as usize));
    let columns = &matrix.columns()[entries_of(matrix, rows.clone())];
    // In order, so that neighbouring threads read neighbouring cells.
    let mut halo = Vec::from_iter(columns.iter().copied().filter(|&column| !is_own(column)));
    halo.sort_unstable();
    halo.dedup();
    let local = |column: u32| match is_own(column) {
        true => column - rows.start as u32,
        false => (Part::PIECES + halo.partition_point(|&other| other < column)) as u32,
    };

    let mut pieces = 0;
    for (local_row, row) in rows.clone().enumerate() {
        let entries = entries_of(matrix, row..row + 1);
        for (position, entry) in entries.clone().enumerate() {
            let piece = &mut part.pieces[pieces + position / Piece::ENTRIES];
            piece.values[position % Piece::ENTRIES] = matrix.values()[entry] / scale;
            piece.columns[position % Piece::ENTRIES] = local(matrix.columns()[entry]);
        }
        pieces += entries.len().div_ceil(Piece::ENTRIES);
        part.piece_ends[local_row] = pieces as u32;
    }
    part.pieces.chunks_mut(BANKS).for_each(spread_over_banks);
    part.halo[..halo.len()].copy_from_slice(&halo);
    part.halo_rows = halo.len() as u32;
    part.first_row = rows.start as u32;
    part.rows = rows.len() as u32;
}

/// Orders each piece's entries so that the threads of half a warp read from different banks. In a long
/// row's own order, eight of them would read from each.
fn spread_over_banks(pieces: &mut [Piece]) {
    for place in 0..Piece::ENTRIES {
        let mut readers = [0; BANKS];
        for piece in &mut *pieces {
            let banks = piece.columns.map(|column| column as usize % BANKS);
            let best = (place..Piece::ENTRIES).min_by_key(|&entry| readers[banks[entry]]);
            let best = best.unwrap_or(place);
            readers[banks[best]] += 1;
            piece.columns.swap(place, best);
            piece.values.swap(place, best);
        }
    }
}
