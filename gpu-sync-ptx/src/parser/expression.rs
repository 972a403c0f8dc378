//! Numbers, and the constant expressions that they make up.

use super::Parser;
use crate::Literal;
use crate::error::Result;
use crate::lexer::Token;

/// The binary operators, from the loosest to the tightest.
const OPERATORS: [&[&str]; 6] =
    [&["|"], &["^"], &["&"], &["<<", ">>"], &["+", "-"], &["*", "/", "%"]];

impl Parser<'_> {
    /// A number with no sign or operator.
    pub(super) fn count<T: TryFrom<u64>>(&mut self) -> Result<T> {
        self.take(|token| match token {
            Token::Number(text) => integer(text)?.try_into().ok(),
            _ => None,
        })
        .ok_or_else(|| self.expected("a whole number in range"))
    }

    pub(super) fn literal(&mut self) -> Result<Literal> {
        let first = self.unary()?;
        self.operators(first, 0)
    }

    /// What is added to a name, if anything is.
    pub(super) fn offset(&mut self) -> Result<Option<i64>> {
        if !matches!(self.token, Token::Symbol("+" | "-")) {
            return Ok(None);
        }
        let literal = self.literal()?;
        self.integer_of(literal).map(Some)
    }

    /// Applies to `left` the operators that follow, as long as they are at least that tight.
    fn operators(&mut self, mut left: Literal, loosest: usize) -> Result<Literal> {
        while let Token::Symbol(operator) = self.token
            && let Some(level) = OPERATORS.iter().position(|level| level.contains(&operator))
            && level >= loosest
        {
            self.advance();
            let right = self.unary()?;
            let right = self.operators(right, level + 1)?;
            let result = apply(operator, self.integer_of(left)?, self.integer_of(right)?);
            left = Literal::Integer(result.ok_or_else(|| self.error("division by 0".into()))?);
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Literal> {
        let Token::Symbol(symbol @ ("(" | "+" | "-" | "~" | "!")) = self.token else {
            let number = |token| if let Token::Number(text) = token { number(text) } else { None };
            return self.take(number).ok_or_else(|| self.expected("an operand"));
        };
        self.advance();
        let operand = self.nested(if symbol == "(" { Self::literal } else { Self::unary })?;
        Ok(match (symbol, operand) {
            ("(", _) => self.symbol(")").map(|()| operand)?,
            ("+", _) => operand,
            ("-", Literal::F32(bits)) => Literal::F32(bits ^ 1 << 31),
            ("-", Literal::F64(bits)) => Literal::F64(bits ^ 1 << 63),
            ("-", Literal::Integer(value)) => Literal::Integer(value.wrapping_neg()),
            ("~", _) => Literal::Integer(!self.integer_of(operand)?),
            _ => Literal::Integer((self.integer_of(operand)? == 0).into()),
        })
    }

    fn integer_of(&self, literal: Literal) -> Result<i64> {
        match literal {
            Literal::Integer(value) => Ok(value),
            _ => Err(self.error("expected an integer, but found a float".into())),
        }
    }
}

fn apply(operator: &str, left: i64, right: i64) -> Option<i64> {
    Some(match operator {
        "|" => left | right,
        "^" => left ^ right,
        "&" => left & right,
        "<<" => left.unbounded_shl(right as u32),
        ">>" => left.unbounded_shr(right as u32),
        "+" => left.wrapping_add(right),
        "-" => left.wrapping_sub(right),
        "*" => left.wrapping_mul(right),
        "/" => (right != 0).then(|| left.wrapping_div(right))?,
        _ => left.cast_unsigned().checked_rem(right.cast_unsigned())?.cast_signed(),
    })
}

fn number(text: &str) -> Option<Literal> {
    match text.split_at_checked(2) {
        Some(("0f" | "0F", bits)) if bits.len() == 8 => {
            u32::from_str_radix(bits, 16).ok().map(Literal::F32)
        }
        Some(("0d" | "0D", bits)) if bits.len() == 16 => {
            u64::from_str_radix(bits, 16).ok().map(Literal::F64)
        }
        _ => integer(text).map(|value| Literal::Integer(value.cast_signed())).or_else(|| {
            let float = text.parse().ok().filter(|_| text.contains(['.', 'e', 'E']));
            float.map(f64::to_bits).map(Literal::F64)
        }),
    }
}

fn integer(text: &str) -> Option<u64> {
    let text = text.strip_suffix('U').unwrap_or(text);
    let (digits, radix) = match text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (digits, 16),
        Some(("0b" | "0B", digits)) => (digits, 2),
        _ if text.starts_with('0') => (text, 8),
        _ => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}
