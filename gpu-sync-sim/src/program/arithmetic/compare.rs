//! Comparisons.

use gpu_sync_ptx::{Opcode, Type};

use super::format::Format;
use super::rounding::Rounding;
use super::{Integer, on_halves};
use crate::base::lanes::{self, Lanes};
use crate::program::decode::{Decoded, Decoder, Undecoded, compute};
use crate::program::{Predicate, Register, Registers};

// The outcomes of a comparison. An operator is the set of those for which it holds.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

/// Gives the lanes, among some, in which a comparison holds.
type Test = Box<dyn Fn(&Registers, Lanes) -> Lanes + Send + Sync>;

pub(super) fn decode(decoder: &mut Decoder<'_, '_>) -> Decoded {
    if decoder.opcode() == Opcode::Testp {
        return classify(decoder);
    }
    let result =
        (decoder.opcode() == Opcode::Set).then(|| decoder.modifiers.next_type()).transpose()?;
    let of = decoder.modifiers.next_type()?;
    let operator = decoder.modifiers.take_word(operator).ok_or(Undecoded::Form)?;
    let flushes = decoder.modifiers.take("ftz");
    let (combine, third): (fn(Lanes, Lanes) -> Lanes, _) =
        match decoder.modifiers.one_of(&["and", "or", "xor"]) {
            None => (|holds, _| holds, Predicate::TRUE),
            Some("and") => (|holds, third| holds & third, decoder.predicate(3)?),
            Some("or") => (|holds, third| holds | third, decoder.predicate(3)?),
            Some(_) => (|holds, third| holds ^ third, decoder.predicate(3)?),
        };
    let sources = decoder.sources_of([of; 2])?;
    let half = of.half_of_pair();
    let low = test(half.unwrap_or(of), operator, flushes, sources, 0)?;
    let high = half.map(|half| test(half, operator, flushes, sources, half.bits())).transpose()?;
    // The second result is the high half's for a pair, and otherwise the opposite of the first.
    let results = move |registers: &Registers, lanes| {
        let first = low(registers, lanes);
        let second = high.as_ref().map_or(!first, |high| high(registers, lanes));
        [first, second].map(|holds| combine(holds, registers.lanes(third)))
    };

    let Some(result) = result else {
        let targets = decoder.target_predicates()?;
        return Ok(compute(move |registers, lanes| {
            let [first, second] = results(registers, lanes);
            registers.set_predicate(targets.0, lanes, first);
            registers.set_predicate(targets.1, lanes, second);
        }));
    };
    let target = decoder.target(0)?;
    let truth = Format::of(result.half_of_pair().unwrap_or(result))
        .map_or(u64::MAX, |format| format.round(1.0, Rounding::Nearest));
    Ok(compute(move |registers, lanes| {
        let [first, second] = results(registers, lanes);
        registers.set(target, lanes, |lane| {
            let both = u64::from(first >> lane & 1 | (second >> lane & 1) << 16);
            let scalar = |[bit]: [u64; 1]| truth * (bit & 1);
            if half.is_some() { on_halves(16, [both], scalar) } else { scalar([both]) }
        });
    }))
}

fn operator(word: &str) -> Option<u8> {
    Some(match word {
        "eq" => EQUAL,
        "ne" => LESS | GREATER,
        "lt" | "lo" => LESS,
        "le" | "ls" => LESS | EQUAL,
        "gt" | "hi" => GREATER,
        "ge" | "hs" => GREATER | EQUAL,
        "num" => LESS | EQUAL | GREATER,
        "nan" => UNORDERED,
        _ => operator(word.strip_suffix('u').filter(|ordered| ordered.len() == 2)?)? | UNORDERED,
    })
}

/// Compares the bits of two registers from `shift` up.
fn test(
    of: Type,
    operator: u8,
    flushes: bool,
    sources: [Register; 2],
    shift: u32,
) -> Decoded<Test> {
    if let Some(int) = Integer::of(of) {
        return Ok(test_integers(int, operator, sources));
    }
    let format = Format::of(of).ok_or(Undecoded::Form)?;
    Ok(Box::new(move |registers, lanes| {
        let rows = sources.map(|source| registers.row(source));
        lanes::filter(lanes, |lane| {
            let [a, b] =
                rows.map(|row| format.value(format.flushed_if(flushes, row[lane] >> shift)));
            operator & a.partial_cmp(&b).map_or(UNORDERED, |order| 1 << (order as i8 + 1)) != 0
        })
    }))
}

/// Every comparison of integers is `==` or `<`, perhaps negated or with its operands swapped.
fn test_integers(int: Integer, operator: u8, [a, b]: [Register; 2]) -> Test {
    let is_negated = operator.count_ones() == 2;
    let inverted = if is_negated { Lanes::MAX } else { 0 };
    let outcome = if is_negated { operator ^ (LESS | EQUAL | GREATER) } else { operator };
    let [a, b] = if outcome == GREATER { [b, a] } else { [a, b] };
    if outcome == EQUAL {
        let mask = int.mask();
        return Box::new(move |registers, lanes| {
            let [a, b] = [registers.row(a), registers.row(b)];
            inverted ^ lanes::filter(lanes, |lane| (a[lane] ^ b[lane]) & mask == 0)
        });
    }
    Box::new(move |registers, lanes| {
        let [a, b] = [registers.row(a), registers.row(b)];
        let int = int;
        inverted ^ lanes::filter(lanes, |lane| int.rank(a[lane]) < int.rank(b[lane]))
    })
}

fn classify(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let of = decoder.modifiers.next_type()?;
    let format = Format::of(of).ok_or(Undecoded::Form)?;
    let classes = ["finite", "infinite", "number", "notanumber", "normal", "subnormal"];
    let is_in_class: fn(f64, bool) -> bool = match decoder.modifiers.required(&classes)? {
        "finite" => |value, _| value.is_finite(),
        "infinite" => |value, _| value.is_infinite(),
        "number" => |value, _| !value.is_nan(),
        "notanumber" => |value, _| value.is_nan(),
        "normal" => |value, is_subnormal| value.is_finite() && !is_subnormal,
        _ => |_, is_subnormal| is_subnormal,
    };
    let target = decoder.target_predicate()?;
    let source = decoder.source(1, of)?;
    Ok(compute(move |registers, lanes| {
        let row = registers.row(source);
        let holds = lanes::filter(lanes, |lane| {
            is_in_class(format.value(row[lane]), format.is_subnormal(row[lane]))
        });
        registers.set_predicate(target, lanes, holds);
    }))
}
