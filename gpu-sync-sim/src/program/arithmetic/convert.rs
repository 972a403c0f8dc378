//! `cvt`.

use gpu_sync_ptx::Type;

use super::Integer;
use super::float::Finish;
use super::format::{F32, F64, Format, TF32, TF32_SHIFT};
use super::rounding::Rounding;
use crate::program::decode::{Decoded, Decoder, Undecoded};

pub(super) fn decode(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let to = decoder.modifiers.next_type()?;
    let from = decoder.modifiers.next_type()?;
    let format = |of: Type| Format::of(of.half_of_pair().unwrap_or(of)).ok_or(Undecoded::Form);
    match (Integer::of(to), Integer::of(from)) {
        (Some(target), Some(source)) if decoder.modifiers.take("sat") => {
            decoder.map_rare([from], move |[bits]| target.saturate(source.value(bits)))
        }
        (Some(target), Some(source)) => {
            decoder.map([from], move |[bits]| target.extend(source.extend(bits)))
        }
        (Some(target), None) => to_integer(decoder, target, from, format(from)?),
        (None, Some(source)) => {
            let finish = Finish::take(&mut decoder.modifiers, format(to)?);
            decoder.map_rare([from], move |[bits]| {
                let value = source.value(bits);
                let is_exact = value.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS;
                finish.result(if is_exact {
                    value as i64 as f64
                } else {
                    finish.exact().integer(value)
                })
            })
        }
        (None, None) => between_floats(decoder, [to, from], [format(to)?, format(from)?]),
    }
}

fn to_integer(
    decoder: &mut Decoder<'_, '_>,
    target: Integer,
    from: Type,
    format: Format,
) -> Decoded {
    let rounding = Rounding::take(&mut decoder.modifiers, "i").ok_or(Undecoded::Form)?;
    let finish = Finish::take(&mut decoder.modifiers, format);
    let of_nan =
        if format == F64 || target.bits == 64 { target.extend(1 << (target.bits - 1)) } else { 0 };
    decoder.map_rare([from], move |[bits]| {
        let value = finish.source(bits);
        if value.is_nan() { of_nan } else { target.saturate(rounding.to_integer(value) as i128) }
    })
}

fn between_floats(
    decoder: &mut Decoder<'_, '_>,
    [to, from]: [Type; 2],
    [target, source]: [Format; 2],
) -> Decoded {
    let to_integer = Rounding::take(&mut decoder.modifiers, "i");
    let stays_finite = decoder.modifiers.take("satfinite");
    let mut finish = Finish::take(&mut decoder.modifiers, target);
    // `.ftz` applies only to the side that is `f32`.
    let flushes_source = finish.flushes && source == F32;
    finish.flushes &= target == F32;
    let scalar = move |bits: u64| {
        let value = source.value(source.flushed_if(flushes_source, bits));
        let result = finish.result(to_integer.map_or(value, |rounding| rounding.to_integer(value)));
        let result = if stays_finite && !value.is_nan() { target.finite(result) } else { result };
        if target == TF32 { result << TF32_SHIFT } else { result }
    };
    match (to.half_of_pair(), from.half_of_pair()) {
        (None, None) => decoder.map_rare([from], move |[bits]| scalar(bits)),
        (Some(half), None) => decoder
            .map_rare([from; 2], move |[high, low]| scalar(high) << half.bits() | scalar(low)),
        (Some(half), Some(source_half)) => decoder.map_rare([from], move |[pair]| {
            scalar(pair >> source_half.bits()) << half.bits() | scalar(pair)
        }),
        (None, Some(_)) => Err(Undecoded::Form),
    }
}
