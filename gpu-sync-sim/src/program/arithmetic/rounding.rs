//! Rounding modes, and the basic operations of IEEE 754 in each.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round, Status, StatusAnd};

use super::format::{F64, Format};
use crate::program::decode::Modifiers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rounding {
    Nearest,
    /// To the nearest, with ties away from zero.
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    /// Takes a modifier such as `.rz`, or with the suffix `i` one such as `.rzi`.
    pub(super) fn take(modifiers: &mut Modifiers<'_>, suffix: &str) -> Option<Self> {
        modifiers.take_word(|word| match word.strip_suffix(suffix)? {
            "rn" => Some(Self::Nearest),
            "rna" => Some(Self::NearestAway),
            "rz" => Some(Self::Zero),
            "rm" => Some(Self::Down),
            "rp" => Some(Self::Up),
            _ => None,
        })
    }

    pub(super) fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::NearestAway => value.round(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    pub(super) fn is_toward_zero_for(self, value: f64) -> bool {
        self == Self::Zero || self == if value < 0.0 { Self::Up } else { Self::Down }
    }

    fn mode(self) -> Round {
        match self {
            Self::Nearest => Round::NearestTiesToEven,
            Self::NearestAway => Round::NearestTiesToAway,
            Self::Zero => Round::TowardZero,
            Self::Down => Round::TowardNegative,
            Self::Up => Round::TowardPositive,
        }
    }
}

/// Computes results that [`Format::round`] then rounds correctly to `format`.
///
/// For a narrow format, an inexact result is rounded to the neighbour whose last bit is odd. That
/// keeps what a second rounding needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Exact {
    pub(super) format: Format,
    pub(super) rounding: Rounding,
}

impl Exact {
    pub(super) fn add(self, a: f64, b: f64) -> f64 {
        self.apply(|mode| double(a).add_r(double(b), mode))
    }

    pub(super) fn multiply(self, a: f64, b: f64) -> f64 {
        self.apply(|mode| double(a).mul_r(double(b), mode))
    }

    pub(super) fn multiply_add(self, a: f64, b: f64, c: f64) -> f64 {
        self.apply(|mode| double(a).mul_add_r(double(b), double(c), mode))
    }

    pub(super) fn divide(self, a: f64, b: f64) -> f64 {
        self.apply(|mode| double(a).div_r(double(b), mode))
    }

    pub(super) fn integer(self, value: i128) -> f64 {
        self.apply(|mode| Double::from_i128_r(value, mode))
    }

    pub(super) fn square_root(self, a: f64) -> f64 {
        let root = a.sqrt();
        // The root of a narrow value is never close enough to another to be rounded to it.
        if self.format != F64 || !root.is_normal() {
            return root;
        }
        // Scaled, so that the residual does not underflow.
        let scale = if a < 1.0 { 2_f64.powi(200) } else { 1.0 };
        let residual = (-root * scale).mul_add(root * scale, a * scale * scale);
        match self.rounding {
            Rounding::Zero | Rounding::Down if residual < 0.0 => root.next_down(),
            Rounding::Up if residual > 0.0 => root.next_up(),
            _ => root,
        }
    }

    fn apply(self, operation: impl Fn(Round) -> StatusAnd<Double>) -> f64 {
        let rounded = operation(self.rounding.mode());
        let bits = match self.format != F64 && rounded.status.contains(Status::INEXACT) {
            true => operation(Round::TowardZero).value.to_bits() | 1,
            false => rounded.value.to_bits(),
        };
        f64::from_bits(bits as u64)
    }
}

fn double(value: f64) -> Double {
    Double::from_bits(value.to_bits().into())
}
