//! The inputs of each type: every pair of 32 edge values, and as many that are pseudo-random.

use half::{bf16, f16};

pub(crate) const CASES: usize = 2048;

/// An operand's type, as PTX names it. These are the others:
///
/// - `count`: a small number, as a shift or a bit position is. `lane` is below 32.
/// - `angle`: an `f32` of moderate size.
/// - `whole_f16x2` and so on: small whole numbers, whose products add up exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kind(pub(crate) &'static str);

impl Kind {
    pub(crate) fn bits(self) -> u32 {
        match self.0.trim_start_matches("whole_") {
            "pred" => 1,
            "u8" | "s8" => 8,
            "b16" | "u16" | "s16" | "f16" | "bf16" | "e4m3x2" | "e5m2x2" => 16,
            "b64" | "u64" | "s64" | "f64" => 64,
            _ => 32,
        }
    }

    /// The bits of the exponent and of the fraction of a float, or of each of a pair.
    fn format(self) -> Option<(u32, u32)> {
        match self.0.trim_end_matches("x2") {
            "f16" => Some((5, 10)),
            "bf16" => Some((8, 7)),
            "f32" | "tf32" => Some((8, 23)),
            "f64" => Some((11, 52)),
            _ => None,
        }
    }

    /// Clears the bits beyond the type, and makes all NaNs of one type the same.
    pub(crate) fn normalised(self, bits: u64) -> u64 {
        let bits = bits & u64::MAX >> (64 - self.bits());
        let Some((exponent, fraction)) = self.format() else { return bits };
        let width = 1 + exponent + fraction;
        let all = u64::MAX >> (64 - width);
        let part = |shift: u32| {
            let is_nan = bits >> shift & all >> 1 > ((1 << exponent) - 1) << fraction;
            (if is_nan { all } else { bits >> shift & all }) << shift
        };
        (0..self.bits()).step_by(width as usize).map(part).sum()
    }

    /// The float in some bits, or the pair of floats.
    pub(crate) fn values(self, bits: u64) -> Vec<f64> {
        let halves = [bits as u16, (bits >> 16) as u16];
        match self.0.trim_end_matches("x2") {
            "f16" => halves.map(|half| f16::from_bits(half).to_f64()).into(),
            "bf16" => halves.map(|half| bf16::from_bits(half).to_f64()).into(),
            "f32" => vec![f32::from_bits(bits as u32).into()],
            _ => vec![f64::from_bits(bits)],
        }
    }

    pub(crate) fn input(self, operand: usize, case: usize) -> u64 {
        let (row, column) = (case % 32, case / 32);
        let edge = (column < 32)
            .then(|| [row, column, row * 7 + column * 3, row * 5 + column * 11][operand] % 32);
        let random = mix((case * 4 + operand) as u64);
        let bits = match (self.0.strip_prefix("whole_"), self.format()) {
            (Some(element), _) => whole(element, random),
            (None, Some(format)) if self.0.ends_with("x2") => {
                float(format, edge, random)
                    | float(format, edge.map(|edge| (edge * 9 + operand) % 32), mix(random)) << 16
            }
            (None, Some(format)) => float(format, edge, random),
            (None, None) => match self.0 {
                "pred" => random >> 40,
                "lane" => edge.map_or(random % 32, |edge| edge as u64),
                "count" => edge.map_or(random % 70, |edge| COUNTS[edge]),
                "angle" => ((random % 6283) as f32 / 1000.0 - 3.0).to_bits().into(),
                _ => edge.map_or(random >> (random % 3 * 13), |edge| integer(self.bits(), edge)),
            },
        };
        bits & u64::MAX >> (64 - self.bits())
    }
}

const COUNTS: [u64; 32] = [
    0, 1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 23, 24, 25, 30, 31, 32, 33, 40, 47, 48, 62, 63, 64,
    65, 100, 127, 128, 200, 255,
];

fn mix(seed: u64) -> u64 {
    let round =
        |state: u64| (state ^ state >> 31).wrapping_add(1).wrapping_mul(0xd6e8_feb8_6659_fd93);
    let state = round(round(round(seed)));
    state ^ state >> 32
}

fn integer(bits: u32, edge: usize) -> u64 {
    let top = 1_u64 << (bits - 1);
    let half = 1 << (bits / 2);
    let others = [0, 1, 2, 7, 0x7f, 0x80, 0xff, 0x7fff, 0x80_0000, 0x100_0001, 0x20_0000_0000_0001];
    let all =
        [&others[..], &[top - 1, half, half - 1, top / 2 + 1, 0x5555_5555_5555_5555]].concat();
    if edge < 16 { all[edge] } else { !all[edge - 16] }
}

fn float((exponent_bits, fraction_bits): (u32, u32), edge: Option<usize>, random: u64) -> u64 {
    let unit = 1_u64 << fraction_bits;
    let bias = (1_u64 << (exponent_bits - 1)) - 1;
    let infinity = (2 * bias + 1) * unit;
    let power = |exponent: i64| (bias.saturating_add_signed(exponent) * unit).min(infinity - unit);
    let sign = 1 << (exponent_bits + fraction_bits);
    let Some(edge) = edge else {
        // Mostly near 1, so that sums round. Some lie where narrower types end.
        let spread = [4, 4, 20, 160][(random >> 56) as usize % 4];
        let exponent = (mix(random) % (2 * spread)) as i64 - spread as i64;
        // A short fraction makes ties.
        let fraction =
            (random % unit) & (!0 << ((random >> 58 & 3) * u64::from(fraction_bits) / 4));
        return power(exponent) | fraction | ((random >> 63) * sign);
    };
    let magnitudes = [
        0,
        1,
        unit - 1,
        unit,
        power(-1),
        power(0) - 1,
        power(0),
        power(0) + 1,
        power(0) + unit / 2,
        power(1) + unit / 4,
        power(-i64::from(fraction_bits) - 1),
        power(31),
        power(63),
        infinity - 1,
        infinity,
        infinity + unit / 2 + 1,
    ];
    magnitudes[edge % 16] | ((edge as u64 / 16) * sign)
}

fn whole(element: &str, random: u64) -> u64 {
    let number = |index: u32| (random >> (8 * index)) as usize % 7;
    let value = |index| number(index) as f32 - 3.0;
    let pack = |bits: u32, each: &dyn Fn(u32) -> u64| {
        (0..32 / bits).map(|index| each(index) << (index * bits)).sum()
    };
    match element {
        "f16x2" => pack(16, &|index| f16::from_f32(value(index)).to_bits().into()),
        "bf16x2" => pack(16, &|index| bf16::from_f32(value(index)).to_bits().into()),
        "e4m3x4" => pack(8, &|index| [0xc4, 0xc0, 0xb8, 0, 0x38, 0x40, 0x44][number(index)]),
        "e5m2x4" => pack(8, &|index| [0xc2, 0xc0, 0xbc, 0, 0x3c, 0x40, 0x42][number(index)]),
        "f32" => value(0).to_bits().into(),
        _ => f64::from(value(0)).to_bits(),
    }
}
