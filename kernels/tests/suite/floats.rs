//! Float sums: repeatable, accurate, and true to IEEE 754.

use gpu_sync::{Config, Cooperative};

use crate::rig::{Rig, Test};

macro_rules! declare {
    ($($image:ident),*) => {$(
        gpu_sync::kernels! {
            // SAFETY: each touches only its spans.
            unsafe mod $image {
                fn of_f32(grid: Grid, values: &[f32], slow: u32, results: &mut [f32]);
                fn of_f64(grid: Grid, values: &[f64], slow: u32, results: &mut [f64]);
            }
        }
    )*};
}
declare!(floats, fast_floats);

/// The sum, minimum and maximum, which every block must get to the bit, in every order of arrival.
macro_rules! summary {
    ($plan:expr, $values:expr) => {{
        let values = $plan.stream().upload($values)?;
        let stream = $plan.stream();
        let mut results = stream.zeroed(3 * 3 * $plan.blocks())?;
        for slow in 0..3 {
            let part = slow * 3 * $plan.blocks()..(slow + 1) * 3 * $plan.blocks();
            $plan.launch(&values, slow as u32, results.slice_mut(part)?)?;
        }
        let results = stream.download(&results)?;
        let differs = |(i, result): (usize, &_)| {
            bytemuck::bytes_of(result) != bytemuck::bytes_of(&results[i % 3])
        };
        assert_eq!(results.iter().enumerate().position(differs), None);
        [results[0], results[1], results[2]]
    }};
}

/// The sum as two doubles, with an error far below a pairwise sum's.
fn compensated_sum(values: &[f64]) -> (f64, f64) {
    values.iter().fold((0.0, 0.0), |(sum, error), &value| {
        let rounded = sum + value;
        let [large, small] = if sum.abs() >= value.abs() { [sum, value] } else { [value, sum] };
        (rounded, error + (large - rounded + small))
    })
}

#[track_caller]
fn assert_as_accurate_as_pairwise(sum: f64, values: &[f64], epsilon: f64) {
    let (exact, rest) = compensated_sum(values);
    let depth = f64::from(values.len().next_power_of_two().ilog2());
    let bound = depth * epsilon / 2.0 * values.iter().map(|value| value.abs()).sum::<f64>();
    assert!((sum - exact - rest).abs() <= bound, "{sum:e} is not within {bound:e} of {exact:e}");
}

/// Values from 2^`top` down `spread` binades. If they `cancel`, all but a few have an opposite.
fn draw(random: &mut fastrand::Rng, count: usize, top: i32, spread: i32, cancel: bool) -> Vec<f64> {
    let mut one = || (2.0 * random.f64() - 1.0) * f64::from(top - random.i32(0..=spread)).exp2();
    let mut values: Vec<f64> = (0..count).map(|_| one()).collect();
    if cancel {
        (2..count / 2).for_each(|i| values[count - i] = -values[i]);
    }
    values
}

fn largest(rig: &Rig) -> Config<Cooperative> {
    rig.scaled(Cooperative::largest().threads(64), Cooperative::blocks(100).threads(2))
}

#[test]
fn double_sums_are_repeatable_and_accurate_over_the_whole_range() -> Test {
    let rig = Rig::new()?;
    let plan = floats::load(rig.gpu)?.of_f64.plan(&rig.stream, largest(&rig))?;
    let count = plan.blocks() * plan.threads().count() as usize;
    let mut random = fastrand::Rng::with_seed(2);
    // Fixed point holds 2^-150 to 2^109, so the edges of that get a closer look.
    let edges = [-152, -110, -98, -80, -72, 0, 100, 106, 109];
    for top in (-1070..=1000).step_by(rig.scaled(90, 690)).chain(edges) {
        for (spread, cancel) in [(0, false), (70, true), (2000, true)] {
            let values = draw(&mut random, count, top, spread, cancel);
            assert_as_accurate_as_pairwise(summary!(plan, &values)[0], &values, f64::EPSILON);
        }
    }
    Ok(())
}

#[test]
fn single_sums_are_repeatable_and_accurate_over_the_whole_range() -> Test {
    let rig = Rig::new()?;
    let plan = floats::load(rig.gpu)?.of_f32.plan(&rig.stream, largest(&rig))?;
    let count = plan.blocks() * plan.threads().count() as usize;
    let mut random = fastrand::Rng::with_seed(3);
    for top in (-145..=107).step_by(rig.scaled(18, 84)) {
        for (spread, cancel) in [(0, false), (40, true)] {
            let drawn = draw(&mut random, count, top, spread, cancel);
            let values: Vec<f32> = drawn.iter().map(|&value| value as f32).collect();
            let widened: Vec<f64> = values.iter().map(|&value| value.into()).collect();
            assert_as_accurate_as_pairwise(
                summary!(plan, &values)[0].into(),
                &widened,
                f32::EPSILON.into(),
            );
        }
    }
    Ok(())
}

#[test]
fn sums_of_the_largest_values_cancel_without_overflow() -> Test {
    let rig = Rig::new()?;
    let kernels = floats::load(rig.gpu)?;
    macro_rules! assert_cancels {
        ($kernel:ident, $float:ident) => {
            let plan = kernels.$kernel.plan(&rig.stream, largest(&rig))?;
            let mut values = vec![0.0; plan.blocks() * plan.threads().count() as usize];
            let last = values.len() - 1;
            let below = $float::MAX.next_down();
            // In one block, and in two.
            for other in [1, last] {
                values.fill(0.0);
                (values[0], values[other]) = ($float::MAX, -below);
                assert_eq!(summary!(plan, &values), [$float::MAX - below, -below, $float::MAX]);
            }
        };
    }
    assert_cancels!(of_f32, f32);
    assert_cancels!(of_f64, f64);
    Ok(())
}

#[test]
fn blocks_that_cancel_lose_nothing_of_a_small_one() -> Test {
    let rig = Rig::new()?;
    let plan =
        floats::load(rig.gpu)?.of_f64.plan(&rig.stream, Cooperative::blocks(3).threads(1))?;
    for (large, small) in [(1e30, 0.1), (-1.0, 1e-20), (3.0, -1e-200)] {
        assert_eq!(summary!(plan, &[large, small, -large])[0], small);
    }
    Ok(())
}

macro_rules! assert_follows_ieee {
    ($rig:expr, $kernel:expr, $float:ident) => {{
        let plan = $kernel.plan(&$rig.stream, Cooperative::blocks(3).threads(35))?;
        let infinity = $float::INFINITY;
        let nan = $float::NAN;
        let ones = $float::from_bits(!0);
        let tiny = $float::from_bits(1);
        // Two of the values, all the others, and the expected sum, minimum and maximum.
        for ([a, b], rest, expected) in [
            ([0.0, 0.0], 0.0, [0.0, 0.0, 0.0]),
            ([-0.0, -0.0], -0.0, [-0.0, -0.0, -0.0]),
            ([0.0, -0.0], -0.0, [0.0, -0.0, 0.0]),
            ([1.0, -1.0], -0.0, [0.0, -1.0, 1.0]),
            ([tiny, 3.0 * tiny], 0.0, [4.0 * tiny, 0.0, 3.0 * tiny]),
            ([infinity, 1.0], 2.0, [infinity, 1.0, infinity]),
            ([-infinity, -infinity], 2.0, [-infinity, -infinity, 2.0]),
            ([infinity, -infinity], 2.0, [nan, -infinity, infinity]),
            ([$float::MAX, $float::MAX], 0.0, [infinity, 0.0, $float::MAX]),
            ([nan, infinity], 2.0, [nan; 3]),
            ([1.0, ones], 2.0, [nan; 3]),
        ] {
            let mut values = [rest; 105];
            (values[3], values[104]) = (a, b);
            let text = |values: [$float; 3]| format!("{values:?}");
            assert_eq!(text(summary!(plan, &values)), text(expected), "of {a:?}, {b:?}, {rest:?}");
        }
    }};
}

#[test]
fn zeros_subnormals_infinities_and_nans_follow_ieee() -> Test {
    let rig = Rig::new()?;
    let kernels = floats::load(rig.gpu)?;
    assert_follows_ieee!(rig, kernels.of_f32, f32);
    assert_follows_ieee!(rig, kernels.of_f64, f64);
    Ok(())
}

#[test]
fn fast_math_changes_none_of_that() -> Test {
    let rig = Rig::new()?;
    let kernels = fast_floats::load(rig.gpu)?;
    assert_follows_ieee!(rig, kernels.of_f32, f32);
    assert_follows_ieee!(rig, kernels.of_f64, f64);
    Ok(())
}
