//! The instructions that only compute. Each decoder returns a closure over a warp's registers.
//!
//! A common instruction goes through [`Decoder::map`], which compiles a loop over the lanes for it.
//! The others share one such loop, through [`Decoder::map_rare`], to keep the build quick.

mod bits;
mod compare;
mod convert;
mod float;
mod format;
mod integer;
mod matrix;
mod moves;
mod rounding;
mod update;

use gpu_sync_ptx::{Literal, Opcode, Type};

use self::format::Format;
pub(crate) use self::matrix::transpose;
pub(super) use self::matrix::{multiply_matrices, transpose_matrix};
pub(crate) use self::update::Update;
use super::Register;
use super::decode::{Decoded, Decoder, Undecoded, compute};

pub(super) fn decode(decoder: &mut Decoder<'_, '_>) -> Decoded {
    use Opcode::*;
    let first_type = decoder.modifiers.peek_type().ok_or(Undecoded::Form)?;
    let is_float = Format::of(first_type.half_of_pair().unwrap_or(first_type)).is_some();
    match decoder.opcode() {
        Mov | Selp | Slct | Activemask => moves::decode(decoder),
        Set | Setp | Testp => compare::decode(decoder),
        Cvt => convert::decode(decoder),
        And | Or | Xor | Not | Cnot | Lop3 | Shl | Shr | Shf | Popc | Clz | Bfind | Fns | Brev
        | Bfe | Bfi | Bmsk | Szext | Prmt => bits::decode(decoder),
        _ if is_float => float::decode(decoder),
        _ => integer::decode(decoder),
    }
}

/// The bits of a number that is written where a value of type `of` is expected.
pub(crate) fn literal_bits(literal: Literal, of: Type) -> u64 {
    match (literal, of) {
        (Literal::Integer(value), Type::F32) => (value as f32).to_bits().into(),
        (Literal::Integer(value), Type::F64) => (value as f64).to_bits(),
        (Literal::Integer(value), _) => value.cast_unsigned(),
        (Literal::F32(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
        (Literal::F32(bits), _) => bits.into(),
        (Literal::F64(bits), _) if of.bits() == 64 => bits,
        (Literal::F64(bits), _) => (f64::from_bits(bits) as f32).to_bits().into(),
    }
}

/// An integer type of at most 64 bits.
#[derive(Clone, Copy, Debug)]
struct Integer {
    bits: u32,
    is_signed: bool,
}

impl Integer {
    fn of(of: Type) -> Option<Self> {
        (of.is_integer() && of.bits() <= 64)
            .then(|| Self { bits: of.bits(), is_signed: of.is_signed() })
    }

    /// Takes the instruction's next type.
    fn next(decoder: &mut Decoder<'_, '_>) -> Decoded<Self> {
        Self::of(decoder.modifiers.next_type()?).ok_or(Undecoded::Form)
    }

    /// Ones in all of the type's bits.
    #[inline]
    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// The sign bit, or 0 if there is none.
    #[inline]
    fn sign(self) -> u64 {
        u64::from(self.is_signed) << (self.bits - 1)
    }

    /// Extends a register's value to 64 bits. It has no branch, so loops over it vectorise.
    #[inline]
    fn extend(self, bits: u64) -> u64 {
        ((bits & self.mask()) ^ self.sign()).wrapping_sub(self.sign())
    }

    /// Maps values to `u64`, keeping their order.
    #[inline]
    fn rank(self, bits: u64) -> u64 {
        (bits & self.mask()) ^ self.sign()
    }

    fn value(self, bits: u64) -> i128 {
        i128::from(self.rank(bits)) - i128::from(self.sign())
    }

    /// The bits of the nearest value that the type has.
    fn saturate(self, value: i128) -> u64 {
        let least = -i128::from(self.sign());
        value.clamp(least, least + i128::from(self.mask())) as u64
    }
}

impl Decoder<'_, '_> {
    /// The operands after the first.
    pub(super) fn sources_of<const N: usize>(
        &mut self,
        types: [Type; N],
    ) -> Decoded<[Register; N]> {
        let mut sources = [Register::SINK; N];
        for (index, of) in types.into_iter().enumerate() {
            sources[index] = self.source(index + 1, of)?;
        }
        Ok(sources)
    }

    /// An instruction that computes its first operand from all the others, which have these types.
    pub(super) fn map<const N: usize>(
        &mut self,
        types: [Type; N],
        function: impl Fn([u64; N]) -> u64 + Copy + Send + Sync + 'static,
    ) -> Decoded {
        let (target, sources) = self.exact_operands(types)?;
        Ok(compute(move |registers, lanes| {
            // A copy, so that the compiler knows that no store changes what it has captured.
            let function = function;
            registers.map(target, sources, lanes, |values, _| function(values));
        }))
    }

    /// As [`Self::map`], at the cost of a call for each lane.
    fn map_rare<const N: usize>(
        &mut self,
        types: [Type; N],
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Decoded {
        self.map_boxed(types, Box::new(function))
    }

    fn map_boxed<const N: usize>(
        &mut self,
        types: [Type; N],
        function: Box<dyn Fn([u64; N]) -> u64 + Send + Sync>,
    ) -> Decoded {
        let (target, sources) = self.exact_operands(types)?;
        Ok(compute(move |registers, lanes| {
            registers.map(target, sources, lanes, |values, _| function(values));
        }))
    }

    fn exact_operands<const N: usize>(
        &mut self,
        types: [Type; N],
    ) -> Decoded<(Register, [Register; N])> {
        if self.operand_count() > N + 1 {
            return Err(Undecoded::Form);
        }
        Ok((self.target(0)?, self.sources_of(types)?))
    }
}

/// Applies `function` to each half of packed pairs, whose halves have so many bits.
fn on_halves<const N: usize>(
    bits: u32,
    pairs: [u64; N],
    function: impl Fn([u64; N]) -> u64,
) -> u64 {
    let half =
        |shift: u32| (function(pairs.map(|pair| pair >> shift)) & ((1 << bits) - 1)) << shift;
    half(0) | half(bits)
}
