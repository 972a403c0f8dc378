//! Moving, selecting, packing and unpacking values.

use gpu_sync_ptx::{Opcode, Type};

use super::format::{F32, Format};
use crate::base::lanes;
use crate::program::decode::{Decoded, Decoder, Undecoded, compute};
use crate::program::operation::Kind;

pub(super) fn decode(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let of = decoder.modifiers.next_type()?;
    match decoder.opcode() {
        Opcode::Mov if of == Type::Pred => {
            let target = decoder.target_predicate()?;
            let source = decoder.predicate(1)?;
            Ok(compute(move |registers, lanes| {
                registers.set_predicate(target, lanes, registers.lanes(source))
            }))
        }
        Opcode::Mov => move_parts(decoder, of),
        Opcode::Selp => {
            let target = decoder.target(0)?;
            let sources = decoder.sources_of([of; 2])?;
            let predicate = decoder.predicate(3)?;
            Ok(compute(move |registers, lanes| {
                let firsts = registers.lanes(predicate);
                registers.map(
                    target,
                    sources,
                    lanes,
                    |[a, b], lane| if firsts >> lane & 1 == 1 { a } else { b },
                );
            }))
        }
        Opcode::Slct => {
            let flushes = decoder.modifiers.take("ftz");
            let tested =
                decoder.modifiers.type_if(|tested| matches!(tested, Type::S32 | Type::F32))?;
            decoder.map_rare([of, of, tested], move |[a, b, c]| {
                let is_first = match Format::of(tested) {
                    Some(_) => F32.value(F32.flushed_if(flushes, c)) >= 0.0,
                    None => c as i32 >= 0,
                };
                if is_first { a } else { b }
            })
        }
        _ => decoder.target(0).map(Kind::ActiveMask),
    }
}

/// `mov`, where either side may be a vector of the parts of a value.
fn move_parts(decoder: &mut Decoder<'_, '_>, of: Type) -> Decoded {
    let targets = decoder.targets(0)?;
    let sources = decoder.sources(1, of)?;
    if let (&[target], &[source]) = (&targets[..], &sources[..]) {
        return Ok(compute(move |registers, lanes| {
            registers.map(target, [source], lanes, |[value], _| value)
        }));
    }
    let part_bits = |count: usize| match of.bits().checked_div(count as u32) {
        Some(bits @ 8..=64) => Ok(bits),
        _ => Err(Undecoded::Form),
    };
    let target_bits = part_bits(targets.len())?;
    let source_bits = part_bits(sources.len())?;
    Ok(compute(move |registers, lanes| {
        for lane in lanes::each(lanes) {
            let part =
                |&source| u128::from(registers.row(source)[lane] & u64::MAX >> (64 - source_bits));
            let mut whole =
                sources.iter().map(part).rfold(0, |high, part| high << source_bits | part);
            for &target in &targets {
                registers.row_mut(target)[lane] = whole as u64;
                whole >>= target_bits;
            }
        }
    }))
}
