//! The operations of atomics and reductions.

use gpu_sync_ptx::Type;

use super::float::{self, Finish};
use super::format::{F32, Format};
use super::{Integer, on_halves};
use crate::program::decode::{Decoded, Modifiers, Undecoded};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    And,
    Or,
    Xor,
    Add,
    Min,
    Max,
    Increment,
    Decrement,
    Exchange,
    CompareAndSwap,
}

/// A way to combine a value in memory with an operand.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Update {
    operator: Operator,
    pub(crate) of: Type,
}

impl Update {
    pub(in crate::program) fn decode(modifiers: &mut Modifiers<'_>) -> Decoded<Self> {
        let of = modifiers.type_if(|of| of.bits() >= 16)?;
        Self::decode_as(modifiers, of)
    }

    pub(in crate::program) fn decode_as(modifiers: &mut Modifiers<'_>, of: Type) -> Decoded<Self> {
        modifiers.take("noftz");
        let operator = modifiers.take_word(|word| match word {
            "and" => Some(Operator::And),
            "or" => Some(Operator::Or),
            "xor" => Some(Operator::Xor),
            "add" => Some(Operator::Add),
            "min" => Some(Operator::Min),
            "max" => Some(Operator::Max),
            "inc" => Some(Operator::Increment),
            "dec" => Some(Operator::Decrement),
            "exch" => Some(Operator::Exchange),
            "cas" => Some(Operator::CompareAndSwap),
            _ => None,
        });
        Ok(Self { operator: operator.ok_or(Undecoded::Form)?, of })
    }

    pub(crate) fn is_compare_and_swap(self) -> bool {
        self.operator == Operator::CompareAndSwap
    }

    /// The same operation on another type.
    pub(crate) fn on(self, of: Type) -> Self {
        Self { of, ..self }
    }

    /// The new value. For compare-and-swap, that is the value if the comparison succeeds. In global
    /// memory, a sum of `f32` flushes subnormal values.
    pub(crate) fn apply(self, old: u128, operand: u128, is_global: bool) -> u128 {
        let sources = [old as u64, operand as u64];
        let result = match (self.operator, self.of.half_of_pair()) {
            (Operator::Exchange | Operator::CompareAndSwap, _) => operand,
            (_, Some(half)) => {
                on_halves(half.bits(), sources, |sources| self.on(half).scalar(sources, false))
                    .into()
            }
            (_, None) => self.scalar(sources, is_global).into(),
        };
        result & u128::MAX >> (128 - self.of.bits())
    }

    fn scalar(self, [old, operand]: [u64; 2], is_global: bool) -> u64 {
        let is_max = self.operator == Operator::Max;
        if let Some(format) = Format::of(self.of) {
            let mut finish = Finish::plain(format);
            finish.flushes = is_global && format == F32;
            let [old, operand] = [old, operand].map(|bits| finish.source(bits));
            // Rounding a sum to `f64` first changes no narrower result.
            let is_sum = self.operator == Operator::Add;
            return finish.result(if is_sum {
                old + operand
            } else {
                float::min_or_max(old, operand, is_max)
            });
        }
        let int = Integer::of(self.of).unwrap_or(Integer { bits: 64, is_signed: false });
        let [old_rank, operand_rank] = [old, operand].map(|bits| int.rank(bits));
        match self.operator {
            Operator::And => old & operand,
            Operator::Or => old | operand,
            Operator::Xor => old ^ operand,
            Operator::Add => old.wrapping_add(operand),
            Operator::Min | Operator::Max if (old_rank < operand_rank) != is_max => old,
            Operator::Increment if old_rank < operand_rank => old.wrapping_add(1),
            Operator::Increment => 0,
            Operator::Decrement if old_rank != 0 && old_rank <= operand_rank => old.wrapping_sub(1),
            _ => operand,
        }
    }
}
