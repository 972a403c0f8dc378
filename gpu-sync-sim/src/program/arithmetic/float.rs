//! Floating-point arithmetic.
//!
//! An approximate instruction, such as `ex2.approx`, gives the correctly rounded result, which is
//! within the error that PTX allows it.

use gpu_sync_ptx::{Opcode, Type};

use super::format::{F32, F64, Format};
use super::on_halves;
use super::rounding::{Exact, Rounding};
use crate::program::decode::{Decoded, Decoder, Modifiers, Undecoded};

/// What an instruction does to its sources before it computes, and to its result afterwards.
#[derive(Clone, Copy, Debug)]
pub(super) struct Finish {
    pub(super) format: Format,
    pub(super) rounding: Rounding,
    pub(super) flushes: bool,
    saturates: bool,
    rectifies: bool,
}

impl Finish {
    pub(super) fn plain(format: Format) -> Self {
        Self {
            format,
            rounding: Rounding::Nearest,
            flushes: false,
            saturates: false,
            rectifies: false,
        }
    }

    pub(super) fn take(modifiers: &mut Modifiers<'_>, format: Format) -> Self {
        Self {
            format,
            rounding: Rounding::take(modifiers, "").unwrap_or(Rounding::Nearest),
            flushes: modifiers.take("ftz"),
            saturates: modifiers.take("sat"),
            rectifies: modifiers.take("relu"),
        }
    }

    fn is_plain(self) -> bool {
        self.rounding == Rounding::Nearest && !(self.flushes || self.saturates || self.rectifies)
    }

    pub(super) fn exact(self) -> Exact {
        Exact { format: self.format, rounding: self.rounding }
    }

    pub(super) fn source(self, bits: u64) -> f64 {
        self.format.value(self.format.flushed_if(self.flushes, bits))
    }

    pub(super) fn result(self, value: f64) -> u64 {
        let value = match value {
            _ if self.saturates => {
                if value > 0.0 {
                    value.min(1.0)
                } else {
                    0.0
                }
            }
            ..=0.0 if self.rectifies => 0.0,
            _ => value,
        };
        let is_flushed = self.flushes && self.is_tiny(value);
        self.format.round(if is_flushed { 0_f64.copysign(value) } else { value }, self.rounding)
    }

    /// Whether the value is subnormal even when it is rounded with all of a normal number's bits.
    fn is_tiny(self, value: f64) -> bool {
        let format = self.format;
        let rounded = format.value(format.round(2.0 * value, self.rounding)) / 2.0;
        format.value(format.flushed_if(true, format.round(rounded, Rounding::Zero))) == 0.0
    }
}

pub(super) fn decode(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let of = decoder.modifiers.next_type()?;
    let format = Format::of(of.half_of_pair().unwrap_or(of)).ok_or(Undecoded::Form)?;
    let finish = Finish::take(&mut decoder.modifiers, format);
    let is_approximate = decoder.modifiers.one_of(&["approx", "full"]);
    if finish.is_plain()
        && is_approximate.is_none()
        && let Some(decoded) = native(decoder, of)
    {
        return decoded;
    }
    let exact = finish.exact();
    let opcode = decoder.opcode();
    let mut instruction = Instruction { decoder, of, finish };
    match opcode {
        Opcode::Add => instruction.map(move |[a, b]| exact.add(a, b)),
        Opcode::Sub => instruction.map(move |[a, b]| exact.add(a, -b)),
        Opcode::Mul => instruction.map(move |[a, b]| exact.multiply(a, b)),
        Opcode::Fma | Opcode::Mad => instruction.map(move |[a, b, c]| exact.multiply_add(a, b, c)),
        // This form multiplies by a reciprocal, which is flushed to 0 if it is subnormal.
        Opcode::Div if is_approximate == Some("approx") => instruction
            .map(|[a, b]| if b.abs() > 2_f64.powi(126) { a * 0_f64.copysign(b) } else { a / b }),
        Opcode::Div => instruction.map(move |[a, b]| exact.divide(a, b)),
        Opcode::Rcp => instruction.map(move |[a]| exact.divide(1.0, a)),
        Opcode::Sqrt => instruction.map(move |[a]| exact.square_root(a)),
        Opcode::Rsqrt => instruction.map(|[a]| 1.0 / a.sqrt()),
        Opcode::Sin => instruction.map(|[a]| a.sin()),
        Opcode::Cos => instruction.map(|[a]| a.cos()),
        Opcode::Lg2 => instruction.map(|[a]| a.log2()),
        Opcode::Ex2 => instruction.map(|[a]| a.exp2()),
        Opcode::Tanh => instruction.map(|[a]| a.tanh()),
        Opcode::Abs => instruction.map(|[a]| a.abs()),
        Opcode::Neg => instruction.map(|[a]| -a),
        Opcode::Min | Opcode::Max => instruction.min_or_max(opcode == Opcode::Max),
        Opcode::Copysign => {
            let sign = format.sign();
            instruction.decoder.map_rare([of; 2], move |[a, b]| a & sign | b & !sign)
        }
        _ => Err(Undecoded::Form),
    }
}

/// The common instructions, which the host's own compute.
fn native(decoder: &mut Decoder<'_, '_>, of: Type) -> Option<Decoded> {
    macro_rules! in_either_width {
        (|[$($source:ident),*]| $result:expr) => {
            match of {
                Type::F32 => decoder.map([of; _], |[$($source),*]| {
                    $(let $source = f32::from_bits($source as u32);)*
                    let result = $result;
                    if result.is_nan() { F32.sign() - 1 } else { result.to_bits().into() }
                }),
                Type::F64 => decoder.map([of; _], |[$($source),*]| {
                    $(let $source = F64.value($source);)*
                    $result.to_bits()
                }),
                _ => return None,
            }
        };
    }
    Some(match decoder.opcode() {
        Opcode::Add => in_either_width!(|[a, b]| a + b),
        Opcode::Sub => in_either_width!(|[a, b]| a - b),
        Opcode::Mul => in_either_width!(|[a, b]| a * b),
        Opcode::Div => in_either_width!(|[a, b]| a / b),
        Opcode::Fma | Opcode::Mad => in_either_width!(|[a, b, c]| a.mul_add(b, c)),
        Opcode::Abs => in_either_width!(|[a]| a.abs()),
        Opcode::Neg => in_either_width!(|[a]| -a),
        _ => return None,
    })
}

/// The lesser or the greater, with -0 below +0. A NaN counts only if both are NaN.
pub(super) fn min_or_max(a: f64, b: f64, is_max: bool) -> f64 {
    if a.is_nan() || (!b.is_nan() && a.total_cmp(&b).is_lt() == is_max) { b } else { a }
}

struct Instruction<'a, 'b, 'c> {
    decoder: &'a mut Decoder<'b, 'c>,
    of: Type,
    finish: Finish,
}

impl Instruction<'_, '_, '_> {
    fn map<const N: usize>(
        &mut self,
        function: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
    ) -> Decoded {
        let finish = self.finish;
        let scalar = move |sources: [u64; N]| {
            finish.result(function(sources.map(|bits| finish.source(bits))))
        };
        self.map_scalars(Box::new(scalar))
    }

    fn map_scalars<const N: usize>(
        &mut self,
        scalar: Box<dyn Fn([u64; N]) -> u64 + Send + Sync>,
    ) -> Decoded {
        match self.of.half_of_pair() {
            Some(half) => self
                .decoder
                .map_rare([self.of; N], move |pairs| on_halves(half.bits(), pairs, &scalar)),
            None => self.decoder.map_boxed([self.of; N], scalar),
        }
    }

    fn min_or_max(&mut self, is_max: bool) -> Decoded {
        let modifiers = &mut self.decoder.modifiers;
        let keeps_nan = modifiers.take("NaN");
        let compares_magnitudes = modifiers.take("xorsign") && modifiers.take("abs");
        self.map(move |[a, b]| match compares_magnitudes {
            _ if keeps_nan && (a.is_nan() || b.is_nan()) => f64::NAN,
            false => min_or_max(a, b, is_max),
            true => {
                let magnitude = min_or_max(a.abs(), b.abs(), is_max);
                if a.is_sign_negative() == b.is_sign_negative() { magnitude } else { -magnitude }
            }
        })
    }
}
