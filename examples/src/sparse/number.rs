//! Numbers as C and Fortran programs write them.

use super::error::{Cause, Excerpt};
use super::lines::Lines;

/// Parses a finite real number.
fn real(text: &str) -> Result<f64, Cause> {
    match parse(text) {
        Some(value) if value.is_finite() => Ok(value),
        Some(_) => Err(Cause::NotFinite(text.into())),
        None => Err(Cause::unexpected("a number such as -1234.5 or 1.2e3", text)),
    }
}

/// Parses a number of rows, columns or entries.
pub(super) fn count(text: &str) -> Result<u32, Cause> {
    match whole(text)? {
        ..0 => Err(Cause::unexpected("a size of zero or more", text)),
        count => count.try_into().map_err(|_| Cause::TooLarge(Excerpt::from(text).to_string())),
    }
}

/// Parses an index from 1 to `size`, and returns it counted from zero.
pub(super) fn index(text: &str, axis: &'static str, size: u32) -> Result<u32, Cause> {
    match u32::try_from(whole(text)?) {
        Ok(index) if (1..=size).contains(&index) => Ok(index - 1),
        _ => Err(Cause::OutOfRange { axis, found: text.into(), size }),
    }
}

/// Parses a whole number, saturating. Tools that save triplets as one table write `3.0e+00`.
fn whole(text: &str) -> Result<i64, Cause> {
    let from_real = || parse(text).filter(|value| value.fract() == 0.0).map(|value| value as i64);
    text.parse().ok().or_else(from_real).ok_or_else(|| Cause::unexpected("a whole number", text))
}

fn parse(text: &str) -> Option<f64> {
    text.parse().ok().or_else(|| {
        let (mantissa, exponent) = split_fortran_exponent(text)?;
        format!("{mantissa}e{exponent}").parse().ok()
    })
}

/// Splits `1.0D+03`, `1.0Q+03` or `1.0+03`.
fn split_fortran_exponent(text: &str) -> Option<(&str, &str)> {
    text.split_once(['d', 'D', 'q', 'Q']).or_else(|| {
        // Fortran always writes a point, and without one `2024-01` would pass for a number.
        Some(text.split_at(text.rfind(['+', '-'])?)).filter(|(mantissa, _)| mantissa.contains('.'))
    })
}

/// Parses a file's values in order, and notices a last one that has lost digits.
///
/// A file cut inside its last value still parses, and looks like one that merely lacks its final
/// line break. The two can be told apart when every earlier value was written at one full width.
#[derive(Default)]
pub(super) struct Values {
    /// How many characters have followed the point in every value so far; zero once they differ.
    width: Option<usize>,
}

impl Values {
    /// What follows the point in C's default `%e`, and more than people type by hand.
    const FULL_WIDTH: usize = "000000e+00".len();

    /// Parses `text`, the last field of `line`.
    pub(super) fn parse(&mut self, text: &str, line: &Lines) -> Result<f64, Cause> {
        let width = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let earlier = self.width.unwrap_or(width);
        if !line.has_line_break() && earlier >= Self::FULL_WIDTH && width < earlier {
            return Err(Cause::CutShort(text.into()));
        }
        self.width = Some(if width == earlier { width } else { 0 });
        real(text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_c_and_fortran_spellings() {
        for text in ["1000", "+1000.", "1E3", "1.0D+03", "1.0+03", "1.d3", "+.1q4", "10000.-1"] {
            assert_eq!(real(text).unwrap(), 1000.0, "{text}");
        }
        assert_eq!(real("-.5-100").unwrap(), -0.5e-100);
    }

    #[test]
    fn refuses_lookalikes() {
        for text in ["", "-", "1,5", "1.0e", "1.0+", "d3", "2024-01", "0x10", "1.0e1+1", "1.2.3"] {
            assert!(matches!(real(text), Err(Cause::Unexpected { .. })), "{text}");
        }
        for text in ["NaN", "-inf", "Infinity", "1e999", "1D999", "1.0+999"] {
            assert!(matches!(real(text), Err(Cause::NotFinite(_))), "{text}");
        }
    }

    proptest! {
        #[test]
        fn fortran_exponents_keep_every_bit(value in prop::num::f64::NORMAL) {
            prop_assert_eq!(real(&format!("{value:e}").replace('e', "D")).unwrap(), value);
        }
    }
}
