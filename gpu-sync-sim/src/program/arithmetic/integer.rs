//! Integer arithmetic.

use gpu_sync_ptx::{Opcode, Type};

use super::{Integer, on_halves};
use crate::base::lanes;
use crate::program::Register;
use crate::program::decode::{Decoded, Decoder, Undecoded, compute};

/// An integer literal has the same bits whatever its operand's width.
pub(super) const ANY: Type = Type::B64;

pub(super) fn decode(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let opcode = decoder.opcode();
    if let Some(half) = decoder.modifiers.peek_type().and_then(Type::half_of_pair) {
        decoder.modifiers.next_type()?;
        return pair(decoder, Integer::of(half).ok_or(Undecoded::Form)?);
    }
    let int = Integer::next(decoder)?;
    let writes_carry = decoder.modifiers.take("cc");
    if writes_carry || matches!(opcode, Opcode::Addc | Opcode::Subc | Opcode::Madc) {
        return with_carry(decoder, int, writes_carry);
    }
    let saturates = matches!(opcode, Opcode::Add | Opcode::Sub) && decoder.modifiers.take("sat");
    match opcode {
        Opcode::Add if saturates => {
            decoder.map_rare([ANY; 2], move |[a, b]| int.saturate(int.value(a) + int.value(b)))
        }
        Opcode::Sub if saturates => {
            decoder.map_rare([ANY; 2], move |[a, b]| int.saturate(int.value(a) - int.value(b)))
        }
        Opcode::Add => decoder.map([ANY; 2], |[a, b]| a.wrapping_add(b)),
        Opcode::Sub => decoder.map([ANY; 2], |[a, b]| a.wrapping_sub(b)),
        Opcode::Neg => decoder.map([ANY], |[a]| a.wrapping_neg()),
        Opcode::Mul | Opcode::Mad | Opcode::Mul24 | Opcode::Mad24 => multiply(decoder, int),
        Opcode::Div | Opcode::Rem => divide(decoder, int),
        Opcode::Abs => decoder.map_rare([ANY], move |[a]| int.value(a).unsigned_abs() as u64),
        Opcode::Min | Opcode::Max => {
            let select = selector(decoder, int);
            decoder.map([ANY; 2], select)
        }
        Opcode::Sad => decoder.map_rare([ANY; 3], move |[a, b, c]| {
            c.wrapping_add(int.value(a).abs_diff(int.value(b)) as u64)
        }),
        Opcode::Dp4a | Opcode::Dp2a => dot_product(decoder, int),
        _ => Err(Undecoded::Form),
    }
}

/// `min` or `max`.
fn selector(
    decoder: &mut Decoder<'_, '_>,
    int: Integer,
) -> impl Fn([u64; 2]) -> u64 + Copy + use<> {
    let is_max = decoder.opcode() == Opcode::Max;
    let cleared_by = if decoder.modifiers.take("relu") { int.sign() } else { 0 };
    move |[a, b]| {
        let chosen = if (int.rank(a) < int.rank(b)) == is_max { b } else { a };
        if chosen & cleared_by == 0 { chosen } else { 0 }
    }
}

fn pair(decoder: &mut Decoder<'_, '_>, int: Integer) -> Decoded {
    match decoder.opcode() {
        Opcode::Add => {
            decoder.map_rare([ANY; 2], |pairs| on_halves(16, pairs, |[a, b]| a.wrapping_add(b)))
        }
        Opcode::Min | Opcode::Max => {
            let select = selector(decoder, int);
            decoder.map_rare([ANY; 2], move |pairs| on_halves(16, pairs, select))
        }
        _ => Err(Undecoded::Form),
    }
}

/// The product, shifted right.
fn product(int: Integer, a: u64, b: u64, shift: u32) -> u64 {
    (int.value(a).wrapping_mul(int.value(b)) >> shift) as u64
}

fn multiply(decoder: &mut Decoder<'_, '_>, int: Integer) -> Decoded {
    let opcode = decoder.opcode();
    let part = decoder.modifiers.required(&["lo", "hi", "wide"])?;
    let (factors, high_shift) = match opcode {
        Opcode::Mul24 | Opcode::Mad24 => (Integer { bits: 24, ..int }, 16),
        _ => (int, int.bits),
    };
    let wide = move |a, b| factors.extend(a).wrapping_mul(factors.extend(b));
    let high = move |a, b| product(factors, a, b, high_shift);
    match (opcode, part) {
        (Opcode::Mul, "lo") => decoder.map([ANY; 2], |[a, b]| a.wrapping_mul(b)),
        (Opcode::Mad, "lo") => decoder.map([ANY; 3], |[a, b, c]| a.wrapping_mul(b).wrapping_add(c)),
        (Opcode::Mul | Opcode::Mul24, "hi") => decoder.map([ANY; 2], move |[a, b]| high(a, b)),
        (Opcode::Mul | Opcode::Mul24, _) => decoder.map([ANY; 2], move |[a, b]| wide(a, b)),
        (_, "hi") if decoder.modifiers.take("sat") => decoder
            .map_rare([ANY; 3], move |[a, b, c]| {
                int.saturate(int.value(high(a, b)) + int.value(c))
            }),
        (_, "hi") => decoder.map_rare([ANY; 3], move |[a, b, c]| high(a, b).wrapping_add(c)),
        _ => decoder.map([ANY; 3], move |[a, b, c]| wide(a, b).wrapping_add(c)),
    }
}

/// PTX leaves division by 0 to the machine. A GPU gives all ones, and does not fault.
fn divide(decoder: &mut Decoder<'_, '_>, int: Integer) -> Decoded {
    let gives_remainder = decoder.opcode() == Opcode::Rem;
    decoder.map_rare([ANY; 2], move |operands| {
        let [a, b] = operands.map(|operand| int.extend(operand));
        match (b, int.is_signed, gives_remainder) {
            (0, ..) => u64::MAX,
            (_, false, false) => a / b,
            (_, false, true) => a % b,
            (_, true, false) => a.cast_signed().wrapping_div(b.cast_signed()).cast_unsigned(),
            (_, true, true) => a.cast_signed().wrapping_rem(b.cast_signed()).cast_unsigned(),
        }
    })
}

fn dot_product(decoder: &mut Decoder<'_, '_>, left: Integer) -> Decoded {
    let right = Integer { bits: 8, ..Integer::next(decoder)? };
    let (left, first_byte) = match decoder.opcode() {
        Opcode::Dp4a => (Integer { bits: 8, ..left }, 0),
        _ => (
            Integer { bits: 16, ..left },
            if decoder.modifiers.required(&["lo", "hi"])? == "hi" { 2 } else { 0 },
        ),
    };
    decoder.map_rare([ANY; 3], move |[a, b, c]| {
        let term = |index: u32| {
            left.extend(a >> (index * left.bits))
                .wrapping_mul(right.extend(b >> (8 * (first_byte + index))))
        };
        (0..32 / left.bits).map(term).fold(c, u64::wrapping_add)
    })
}

/// Extended-precision arithmetic. As on a GPU, the flag after a subtraction means "no borrow".
fn with_carry(decoder: &mut Decoder<'_, '_>, int: Integer, writes_carry: bool) -> Decoded {
    let opcode = decoder.opcode();
    let reads_carry = matches!(opcode, Opcode::Addc | Opcode::Subc | Opcode::Madc);
    let subtracts = matches!(opcode, Opcode::Sub | Opcode::Subc);
    let (shift, sources) = match opcode {
        Opcode::Mad | Opcode::Madc => {
            let is_high = decoder.modifiers.required(&["lo", "hi"])? == "hi";
            (if is_high { int.bits } else { 0 }, decoder.sources_of([ANY; 3])?)
        }
        Opcode::Add | Opcode::Addc | Opcode::Sub | Opcode::Subc => {
            let [a, b] = decoder.sources_of([ANY; 2])?;
            (0, [a, decoder.constant(1), b])
        }
        _ => return Err(Undecoded::Form),
    };
    let target = decoder.target(0)?;
    let carry_out = if writes_carry { Register::CARRY } else { Register::SINK };
    Ok(compute(move |registers, lanes| {
        for lane in lanes::each(lanes) {
            let [a, b, c] = sources.map(|source| registers.row(source)[lane]);
            let carry =
                if reads_carry { registers.row(Register::CARRY)[lane] } else { subtracts.into() };
            let terms = [product(int, a, b, shift), if subtracts { !c } else { c }, carry];
            let sum: u128 = terms.into_iter().map(|term| u128::from(term & int.mask())).sum();
            registers.row_mut(target)[lane] = sum as u64;
            registers.row_mut(carry_out)[lane] = (sum >> int.bits) as u64;
        }
    }))
}
