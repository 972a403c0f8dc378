//! `mma` and `movmatrix`, whose matrices are spread over the registers of a warp.
//!
//! The lanes form eight groups of four. A group holds rows of A and of the result, and a column of
//! B. Its lanes share each of those between them.

use gpu_sync_ptx::Type;

use super::Integer;
use super::format::{F32, Format, TF32, TF32_SHIFT};
use super::rounding::Rounding;
use crate::base::lanes::ALL_LANES;
use crate::program::decode::{Decoded, Decoder, Undecoded};
use crate::program::operation::{Compute, Vector};
use crate::program::{Registers, Row};

const COLUMNS: usize = 8;
const MAX_ROWS: usize = 16;
const MAX_DEPTH: usize = 32;

/// One operand of `mma`.
struct Fragment {
    registers: Vector,
    of: Type,
}

impl Fragment {
    fn elements_per_register(&self) -> usize {
        (32 / self.of.bits()).max(1) as usize
    }

    fn elements_per_lane(&self) -> usize {
        self.registers.len() * self.elements_per_register()
    }

    fn element(&self, registers: &Registers, lane: usize, index: usize) -> f64 {
        let packed = self.elements_per_register();
        let bits = registers.row(self.registers[index / packed])[lane]
            >> ((index % packed) as u32 * self.of.bits());
        match Format::of(self.of) {
            Some(TF32) => TF32.value(bits >> TF32_SHIFT),
            Some(format) => format.value(bits),
            None => Integer::of(self.of).map_or(0.0, |int| int.extend(bits).cast_signed() as f64),
        }
    }
}

pub(in crate::program) fn multiply_matrices(decoder: &mut Decoder<'_, '_>) -> Decoded<Compute> {
    let shape = decoder.modifiers.take_word(|word| {
        let (rows, depth) = word.strip_prefix('m')?.split_once("n8k")?;
        rows.parse().ok().zip(depth.parse().ok())
    });
    let Some((rows @ (8 | MAX_ROWS), depth @ 4..=MAX_DEPTH)) = shape else {
        return Err(Undecoded::Form);
    };
    decoder.modifiers.required(&["row"])?;
    decoder.modifiers.required(&["col"])?;
    let saturates = decoder.modifiers.take("satfinite");
    let rounding = Rounding::take(&mut decoder.modifiers, "");
    let mut fragment = |index: usize, elements: usize| {
        let of = decoder
            .modifiers
            .type_if(|of| Format::of(of).is_some() || Integer::of(of).is_some())?;
        let registers =
            if index == 0 { decoder.targets(0)? } else { decoder.sources(index, of)? };
        let fragment = Fragment { registers, of };
        // Other shapes, such as `m8n8k4` of `f16`, have other layouts.
        (fragment.elements_per_lane() * 32 == elements).then_some(fragment).ok_or(Undecoded::Form)
    };
    let d = fragment(0, rows * COLUMNS)?;
    let a = fragment(1, rows * depth)?;
    let b = fragment(2, depth * COLUMNS)?;
    let c = fragment(3, rows * COLUMNS)?;
    if rounding.is_some_and(|rounding| rounding != Rounding::Nearest)
        || a.of.bits() != b.of.bits()
        || a.registers.len() % (rows / 8) != 0
    {
        return Err(Undecoded::Form);
    }
    Ok(Box::new(move |registers, _| {
        let left = gather(registers, &a, rows / 8);
        let right = gather(registers, &b, 1);
        let mut results = [[0; 32]; 4];
        for lane in 0..32 {
            for index in 0..d.elements_per_lane() {
                let row = &left[lane / 4 + 8 * (index / 2)][..depth];
                let column = &right[lane % 4 * 2 + index % 2];
                let start = c.element(registers, lane, index);
                let sum = row.iter().zip(column).fold(start, |sum, (a, b)| a.mul_add(*b, sum));
                let packed = d.elements_per_register();
                results[index / packed][lane] |=
                    encode(sum, d.of, saturates) << ((index % packed) as u32 * d.of.bits());
            }
        }
        for (&target, row) in d.registers.iter().zip(results) {
            *registers.row_mut(target) = row;
        }
    }))
}

/// The rows of A or the columns of B. Consecutive registers hold so many sets of eight.
fn gather(registers: &Registers, fragment: &Fragment, sets: usize) -> [[f64; MAX_DEPTH]; MAX_ROWS] {
    let packed = fragment.elements_per_register();
    let mut lines = [[0.0; MAX_DEPTH]; MAX_ROWS];
    for lane in 0..32 {
        for index in 0..fragment.elements_per_lane() {
            let register = index / packed;
            let position = (register / sets * 4 + lane % 4) * packed + index % packed;
            lines[lane / 4 + 8 * (register % sets)][position] =
                fragment.element(registers, lane, index);
        }
    }
    lines
}

fn encode(sum: f64, of: Type, saturates: bool) -> u64 {
    match Format::of(of) {
        // Tensor cores truncate their sums.
        Some(F32) => F32.round(sum, Rounding::Zero),
        Some(format) => format.round(sum, Rounding::Nearest),
        None if saturates => (sum as i32).cast_unsigned().into(),
        None => (sum as i64).cast_unsigned(),
    }
}

pub(in crate::program) fn transpose_matrix(decoder: &mut Decoder<'_, '_>) -> Decoded<Compute> {
    decoder.modifiers.required(&["m8n8"])?;
    decoder.modifiers.required(&["trans"])?;
    decoder.modifiers.type_if(|of| of == Type::B16)?;
    let target = decoder.target(0)?;
    let source = decoder.source(1, Type::B32)?;
    Ok(Box::new(move |registers, _| {
        let transposed = transpose(registers.row(source));
        registers.set(target, ALL_LANES, |lane| transposed[lane]);
    }))
}

/// Transposes an 8×8 matrix of 16-bit elements, of which each lane holds two.
pub(crate) fn transpose(matrix: &Row) -> Row {
    let element =
        |row: usize, column: usize| matrix[row * 4 + column / 2] >> (column % 2 * 16) & 0xffff;
    std::array::from_fn(|lane| {
        element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16
    })
}
