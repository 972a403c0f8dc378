//! Floating-point formats. Every value of each is a value of `f64` too.

use gpu_sync_ptx::Type;

use super::rounding::Rounding;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
    /// If not, the highest exponent has finite values too, and only one NaN.
    has_infinity: bool,
}

const fn ieee(exponent_bits: u32, fraction_bits: u32) -> Format {
    Format { exponent_bits, fraction_bits, has_infinity: true }
}

pub(super) const F32: Format = ieee(8, 23);
pub(super) const F64: Format = ieee(11, 52);
/// A register holds it in the high 19 of 32 bits.
pub(super) const TF32: Format = ieee(8, 10);
pub(super) const TF32_SHIFT: u32 = 13;

impl Format {
    pub(super) fn of(of: Type) -> Option<Self> {
        Some(match of {
            Type::F16 => ieee(5, 10),
            Type::Bf16 => ieee(8, 7),
            Type::Tf32 => TF32,
            Type::F32 => F32,
            Type::F64 => F64,
            Type::E4m3 => Self { has_infinity: false, ..ieee(4, 3) },
            Type::E5m2 => ieee(5, 2),
            _ => return None,
        })
    }

    pub(super) fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The NaN that a GPU's arithmetic gives.
    fn nan(self) -> u64 {
        if self == F64 { 0xfff8 << 48 } else { self.sign() - 1 }
    }

    /// The first magnitude that is not finite.
    fn infinity(self) -> u64 {
        if self.has_infinity { self.sign() - (1 << self.fraction_bits) } else { self.nan() }
    }

    /// The exponent of the smallest normal value.
    fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1))
    }

    pub(super) fn is_subnormal(self, bits: u64) -> bool {
        (1..1 << self.fraction_bits).contains(&(bits & (self.sign() - 1)))
    }

    /// Replaces a subnormal value by a zero of its sign.
    pub(super) fn flushed_if(self, flushes: bool, bits: u64) -> u64 {
        if flushes && self.is_subnormal(bits) { bits & self.sign() } else { bits }
    }

    /// Replaces an infinity by the largest finite value of its sign.
    pub(super) fn finite(self, bits: u64) -> u64 {
        if bits & (self.sign() - 1) == self.infinity() { bits - 1 } else { bits }
    }

    #[inline]
    pub(super) fn value(self, bits: u64) -> f64 {
        match self {
            F64 => f64::from_bits(bits),
            F32 => f32::from_bits(bits as u32).into(),
            _ => self.narrow_value(bits),
        }
    }

    fn narrow_value(self, bits: u64) -> f64 {
        let magnitude = bits & (self.sign() - 1);
        let above_least = (magnitude >> self.fraction_bits).saturating_sub(1);
        let significand = magnitude - (above_least << self.fraction_bits);
        let value = match magnitude.checked_sub(self.infinity()) {
            None => significand as f64 * self.unit(self.least_exponent() + above_least as i32),
            Some(0) if self.has_infinity => f64::INFINITY,
            Some(_) => f64::NAN,
        };
        if bits & self.sign() == 0 { value } else { -value }
    }

    /// The distance between the values that have that exponent.
    fn unit(self, exponent: i32) -> f64 {
        f64::from_bits(((exponent - self.fraction_bits as i32 + 1023) as u64) << 52)
    }

    /// The bits of `value`, rounded to this format.
    pub(super) fn round(self, value: f64, rounding: Rounding) -> u64 {
        if value.is_nan() {
            return self.nan();
        }
        if self == F64 {
            return value.to_bits();
        }
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        if value.is_infinite() {
            return sign | self.infinity();
        }
        let exponent = ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).max(self.least_exponent());
        let significand = rounding.to_integer(value / self.unit(exponent)).abs() as u64;
        // A significand that has rounded up to the next power of two carries into the exponent.
        let magnitude =
            significand + (((exponent - self.least_exponent()) as u64) << self.fraction_bits);
        let largest = self.infinity() - u64::from(rounding.is_toward_zero_for(value));
        sign | magnitude.min(largest)
    }
}
