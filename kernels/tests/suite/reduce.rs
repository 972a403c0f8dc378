//! Every operation of the all-reduce, on every type and shape.

use std::fmt::Debug;

use bytemuck::Pod;
use gpu_sync::{Buffer, Completion, Config, Cooperative, Plan};

use crate::barrier::one_cluster;
use crate::rig::{Rig, Test};

gpu_sync::kernels! {
    // SAFETY: each touches only its spans.
    unsafe mod reduce {
        fn of_u32(grid: Grid, values: &[u32], results: &mut [u32]);
        fn of_i32(grid: Grid, values: &[i32], results: &mut [i32]);
        fn of_u64(grid: Grid, values: &[u64], results: &mut [u64]);
        fn of_i64(grid: Grid, values: &[i64], results: &mut [i64]);
        fn of_f32(grid: Grid, values: &[f32], results: &mut [f32]);
        fn of_f64(grid: Grid, values: &[f64], results: &mut [f64]);
    }
}

fn shapes(rig: &Rig) -> impl Iterator<Item = Config<Cooperative>> {
    let clusters = [one_cluster(3, 35), one_cluster(8, 320)].into_iter();
    let others = [
        Cooperative::blocks(1).threads(1),
        Cooperative::blocks(5).threads(3),
        Cooperative::blocks([2, 2]).threads([7, 5]),
        Cooperative::blocks(3).threads(160),
        Cooperative::blocks(2).threads([10, 10, 10]),
        Cooperative::one_block_per_sm().threads(rig.scaled(1024, 64)),
        Cooperative::largest().threads(rig.scaled(32, 2)),
    ];
    clusters.filter(|_| rig.gpu.limits().has_clusters()).chain(others)
}

fn assert_reduces<T: Pod + PartialOrd + Debug>(
    plan: &Plan,
    launch: impl Fn(&Buffer<T>, &mut Buffer<T>) -> gpu_sync::Result<Completion>,
    mut draw: impl FnMut() -> T,
    add: fn(T, T) -> T,
) -> Test {
    let stream = plan.stream();
    let threads = plan.blocks() * plan.threads().count() as usize;
    let values: Vec<T> = (0..5 * threads).map(|_| draw()).collect();
    let fold = |with: fn(T, T) -> T| {
        [0, 1, 2, 3, 4].map(|i| values[i..].iter().copied().step_by(5).reduce(with).unwrap())
    };
    let sums = fold(add);
    let minima = fold(|a, b| if b < a { b } else { a });
    let maxima = fold(|a, b| if b > a { b } else { a });
    let first = [sums[0], minima[0], maxima[0]];
    let expected = [&first[..], &first, &sums, &minima].concat();

    let mut results = stream.zeroed(16 * threads)?;
    launch(&stream.upload(&values)?, &mut results)?;
    for (thread, results) in stream.download(&results)?.chunks(16).enumerate() {
        assert_eq!(results, expected, "thread {thread} of {plan:?}");
    }
    Ok(())
}

macro_rules! tests {
    ($($test:ident: $kernel:ident, |$random:ident| $draw:expr, $add:expr;)*) => {$(
        #[test]
        fn $test() -> Test {
            let rig = Rig::new()?;
            let kernel = reduce::load(rig.gpu)?.$kernel;
            let mut $random = fastrand::Rng::with_seed(1);
            shapes(&rig).try_for_each(|config| {
                let plan = kernel.plan(&rig.stream, config)?;
                assert_reduces(&plan, |values, results| plan.launch(values, results), || $draw, $add)
            })
        }
    )*};
}

// The floats are such that their sums are exact in any order.
tests! {
    unsigned_32_bit_sums_wrap: of_u32, |random| random.u32(..), u32::wrapping_add;
    signed_32_bit_sums_wrap: of_i32, |random| random.i32(..), i32::wrapping_add;
    unsigned_64_bit_sums_wrap: of_u64, |random| random.u64(..), u64::wrapping_add;
    signed_64_bit_sums_wrap: of_i64, |random| random.i64(..), i64::wrapping_add;
    single_floats_reduce: of_f32, |random| f32::from(random.i8(..)) / 8.0, |a, b| a + b;
    double_floats_reduce: of_f64, |random| f64::from(random.i32(..)) / 1024.0, |a, b| a + b;
}
