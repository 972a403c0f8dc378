//! Logic, shifts and bit fields.

use gpu_sync_ptx::{Opcode, Type};

use super::Integer;
use super::integer::ANY;
use crate::base::lanes::Lanes;
use crate::program::decode::{Decoded, Decoder, Undecoded, compute};

pub(super) fn decode(decoder: &mut Decoder<'_, '_>) -> Decoded {
    if decoder.modifiers.peek_type() == Some(Type::Pred) {
        return on_predicates(decoder);
    }
    let int = Integer::next(decoder)?;
    match decoder.opcode() {
        Opcode::And => decoder.map([ANY; 2], |[a, b]| a & b),
        Opcode::Or => decoder.map([ANY; 2], |[a, b]| a | b),
        Opcode::Xor => decoder.map([ANY; 2], |[a, b]| a ^ b),
        Opcode::Not => decoder.map([ANY], |[a]| !a),
        Opcode::Cnot => decoder.map_rare([ANY], move |[a]| (a & int.mask() == 0).into()),
        Opcode::Lop3 => decoder.map_rare([ANY; 4], look_up),
        Opcode::Shl => decoder.map([ANY; 2], |[a, b]| a.unbounded_shl(b as u32)),
        Opcode::Shr if int.is_signed => decoder.map([ANY; 2], move |[a, b]| {
            int.extend(a).cast_signed().unbounded_shr(b as u32).cast_unsigned()
        }),
        Opcode::Shr => {
            decoder.map([ANY; 2], move |[a, b]| (a & int.mask()).unbounded_shr(b as u32))
        }
        Opcode::Shf => {
            let is_left = decoder.modifiers.required(&["l", "r"])? == "l";
            let amount = clamped_or_wrapped(decoder)?;
            decoder.map_rare([ANY; 3], move |[low, high, count]| {
                let both = high << 32 | low & int.mask();
                if is_left { both << amount(count) >> 32 } else { both >> amount(count) }
            })
        }
        Opcode::Popc => decoder.map_rare([ANY], move |[a]| (a & int.mask()).count_ones().into()),
        Opcode::Clz => decoder
            .map_rare([ANY], move |[a]| ((a & int.mask()).leading_zeros() + int.bits - 64).into()),
        Opcode::Brev => decoder.map_rare([ANY], move |[a]| a.reverse_bits() >> (64 - int.bits)),
        Opcode::Bfind => {
            let gives_shift = decoder.modifiers.take("shiftamt");
            decoder.map_rare([ANY], move |[a]| {
                let magnitude = if a & int.sign() == 0 { a } else { !a } & int.mask();
                let position = |bit| if gives_shift { int.bits - 1 - bit } else { bit };
                magnitude.checked_ilog2().map_or(u32::MAX, position).into()
            })
        }
        Opcode::Fns => decoder.map_rare([ANY; 3], |[mask, base, offset]| {
            nth_set_bit(mask as u32, base as u32, offset as i32).into()
        }),
        Opcode::Bfe => decoder.map_rare([ANY; 3], move |[a, start, length]| {
            let field = Integer { bits: field_bound(int, length).min(64), ..int };
            let shifted = int.value(a) >> field_bound(int, start).min(64);
            if field.bits == 0 { 0 } else { field.extend(shifted as u64) }
        }),
        Opcode::Bfi => decoder.map_rare([ANY; 4], move |[field, base, start, length]| {
            let mask = ones(field_bound(int, length)).unbounded_shl(field_bound(int, start));
            base & !mask | field.unbounded_shl(field_bound(int, start)) & mask
        }),
        Opcode::Bmsk => {
            let amount = clamped_or_wrapped(decoder)?;
            decoder.map_rare([ANY; 2], move |[start, length]| ones(amount(length)) << amount(start))
        }
        Opcode::Szext => {
            let amount = clamped_or_wrapped(decoder)?;
            decoder.map_rare([ANY; 2], move |[a, length]| match amount(length) {
                0 => 0,
                bits => Integer { bits, ..int }.extend(a),
            })
        }
        _ => permute(decoder),
    }
}

fn on_predicates(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.modifiers.next_type()?;
    let (combine, second): (fn(Lanes, Lanes) -> Lanes, _) = match decoder.opcode() {
        Opcode::And => (|a, b| a & b, 2),
        Opcode::Or => (|a, b| a | b, 2),
        Opcode::Xor => (|a, b| a ^ b, 2),
        Opcode::Not => (|a, _| !a, 1),
        _ => return Err(Undecoded::Form),
    };
    let target = decoder.target_predicate()?;
    let [a, b] = [decoder.predicate(1)?, decoder.predicate(second)?];
    Ok(compute(move |registers, lanes| {
        registers.set_predicate(target, lanes, combine(registers.lanes(a), registers.lanes(b)));
    }))
}

fn ones(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

/// A field's start or length. The 32-bit instructions read only its low byte.
fn field_bound(int: Integer, value: u64) -> u32 {
    if int.bits == 32 { value as u32 & 0xff } else { value as u32 }
}

/// How the instruction brings a count into the range from 0 to 32.
fn clamped_or_wrapped(decoder: &mut Decoder<'_, '_>) -> Decoded<fn(u64) -> u32> {
    Ok(match decoder.modifiers.required(&["clamp", "wrap"])? {
        "clamp" => |count| (count as u32).min(32),
        _ => |count| count as u32 % 32,
    })
}

fn look_up([a, b, c, table]: [u64; 4]) -> u64 {
    let term = |row: u64| {
        let pick = |value: u64, bit: u64| if row & bit == 0 { !value } else { value };
        pick(a, 4) & pick(b, 2) & pick(c, 1)
    };
    (0..8).filter(|row| table >> row & 1 == 1).map(term).fold(0, |all, term| all | term)
}

/// The position of the `offset`th set bit from `base`, which counts down if it is negative.
fn nth_set_bit(mask: u32, base: u32, offset: i32) -> u32 {
    let is_set = |bit: &u32| mask.unbounded_shr(*bit) & 1 == 1;
    let skipped = (offset.unsigned_abs() as usize).saturating_sub(1);
    let found = match offset {
        _ if base >= 32 => None,
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skipped),
        _ => (0..=base).rev().filter(is_set).nth(skipped),
    };
    found.unwrap_or(u32::MAX)
}

fn permute(decoder: &mut Decoder<'_, '_>) -> Decoded {
    // Each mode is four fixed selectors, among which the third operand chooses.
    let selectors: Option<[u64; 4]> = decoder.modifiers.take_word(|mode| match mode {
        "f4e" => Some([0x3210, 0x4321, 0x5432, 0x6543]),
        "b4e" => Some([0x5670, 0x6701, 0x7012, 0x0123]),
        "rc8" => Some([0x0000, 0x1111, 0x2222, 0x3333]),
        "ecl" => Some([0x3210, 0x3211, 0x3222, 0x3333]),
        "ecr" => Some([0x0000, 0x1110, 0x2210, 0x3210]),
        "rc16" => Some([0x1010, 0x3232, 0x1010, 0x3232]),
        _ => None,
    });
    decoder.map_rare([ANY; 3], move |[low, high, control]| {
        let selector = selectors.map_or(control, |selectors| selectors[control as usize % 4]);
        let bytes = (high << 32 | low & ones(32)).to_le_bytes();
        let byte = |index: usize| {
            let nibble = selector as usize >> (4 * index);
            let chosen = bytes[nibble % 8];
            if nibble & 8 == 0 { chosen } else { (chosen.cast_signed() >> 7).cast_unsigned() }
        };
        u32::from_le_bytes(std::array::from_fn(byte)).into()
    })
}
