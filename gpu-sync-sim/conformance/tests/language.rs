//! The CUDA language, on whichever device `GPU_SYNC_DEVICE` selects. The checks are in the kernels.

use std::env;
use std::process::Command;

use gpu_sync::{Blocks, Buffer, Cluster, Completion, Cooperative, Gpu, Result, Stream};

gpu_sync::kernels! {
    // SAFETY: given the shape that it requires, each kernel touches only its span and its own
    // variables.
    unsafe mod block {
        /// # Safety
        ///
        /// The grid is 2×3×4.
        #[requires(threads = [5, 6, 7])]
        unsafe fn indices(report: &mut [u32]);
        fn barriers(report: &mut [u32]);
        #[requires(threads = 200, shared_memory = 800)]
        fn shared_memory(report: &mut [u32]);
        fn plain_spins(report: &mut [u32]);
        fn clocks(report: &mut [u32]);
        fn clusters(report: &mut [u32], has_clusters: u32);
    }

    // SAFETY: each kernel touches only its span and its own variables, whatever the shape.
    unsafe mod memory {
        fn atomic_results(report: &mut [u32]);
        fn contended_atomics(report: &mut [u32]);
        fn variables(report: &mut [u32]);
    }

    // SAFETY: each kernel only computes, and writes its span.
    unsafe mod numbers {
        fn integers(report: &mut [u32]);
        fn floats(report: &mut [u32]);
        fn narrow_conversions(report: &mut [u32]);
        #[requires(threads = 1)]
        fn narrow_arithmetic(report: &mut [u32]);
    }

    // SAFETY: each kernel only exchanges values between lanes, and writes its span.
    unsafe mod warp {
        fn shuffles(report: &mut [u32]);
        fn votes(report: &mut [u32]);
        fn divergent_lanes(report: &mut [u32]);
    }
}

gpu_sync::kernels! {
    // SAFETY: given the shape that it requires, each kernel touches only its span and its own
    // variables.
    unsafe mod libraries {
        #[requires(threads = 128)]
        fn block_scan(report: &mut [u32]);
        #[requires(threads = 128)]
        fn common_idioms(report: &mut [u32]);
        fn atomic_ref_lock(report: &mut [u32]);
        /// # Safety
        ///
        /// The grid has at most 4 blocks.
        #[requires(threads = 128)]
        unsafe fn barrier_and_async_copy(report: &mut [u32]);
        /// # Safety
        ///
        /// The grid has at most 64 blocks.
        unsafe fn grid_groups(grid: Grid, report: &mut [u32]);
        #[requires(threads = 64, shared_memory = 256)]
        fn calls(report: &mut [u32]);
        fn named_barriers(report: &mut [u32]);
        fn print(report: &mut [u32]);
    }
}

/// Runs `launch`, whose kernel is in `file`, and checks its report.
#[track_caller]
fn run_checks(
    file: &str,
    launch: impl FnOnce(Gpu, &Stream, &mut Buffer<u32>) -> Result<Completion>,
) {
    let gpu = gpu_sync_sim::open().unwrap();
    let stream = gpu.stream().unwrap();
    let mut report = stream.upload(&[0, 0]).unwrap();
    launch(gpu, &stream, &mut report).unwrap();
    let [checks, line] = stream.download(&report).unwrap().try_into().unwrap();
    assert!(line == 0, "the check at kernels/{file}.cu:{line} fails on {}", gpu.name());
    assert!(checks > 0, "the kernel checked nothing");
}

/// Makes a test of each kernel, which loads its image afresh and runs it in that configuration.
macro_rules! tests {
    ($($image:ident::$kernel:ident: $config:expr;)*) => {$(
        #[test]
        fn $kernel() {
            run_checks(stringify!($image), |gpu, stream, report| {
                $image::load(gpu)?.$kernel.plan(stream, $config)?.launch(report)
            });
        }
    )*};
}

tests! {
    block::barriers: Blocks::new(3).threads(224);
    block::shared_memory: Blocks::new(30).threads(200).shared_memory(800);
    block::plain_spins: Blocks::new(2).threads(256);
    block::clocks: Blocks::new(2).threads(64);
    libraries::block_scan: Blocks::new(3).threads(128);
    libraries::common_idioms: Blocks::new(2).threads(128);
    libraries::atomic_ref_lock: Blocks::new(4).threads(96);
    libraries::calls: Blocks::new(2).threads(64).shared_memory(256);
    libraries::named_barriers: Blocks::new(2).threads(96);
    memory::atomic_results: Blocks::new(1).threads(1);
    memory::contended_atomics: Blocks::new(50).threads(100);
    memory::variables: Blocks::new(2).threads(64);
    numbers::integers: Blocks::new(1).threads(1);
    numbers::floats: Blocks::new(1).threads(1);
    numbers::narrow_conversions: Blocks::new(256).threads(256);
    numbers::narrow_arithmetic: Blocks::new(1).threads(1);
    warp::shuffles: Blocks::new(3).threads([8, 4, 3]);
    warp::votes: Blocks::new(3).threads(96);
    warp::divergent_lanes: Blocks::new(3).threads(96);
}

#[test]
#[allow(unsafe_code)]
fn indices() {
    run_checks("block", |gpu, stream, report| {
        let config = Blocks::new([2, 3, 4]).threads([5, 6, 7]);
        let plan = block::load(gpu)?.indices.plan(stream, config)?;
        // SAFETY: `config` has the 2×3×4 grid that the kernel requires.
        unsafe { plan.launch(report) }
    });
}

#[test]
fn clusters() {
    run_checks("block", |gpu, stream, report| {
        let has_clusters = gpu.limits().has_clusters();
        let plain = Blocks::new([4, 6]).threads(32);
        let config = if has_clusters { plain.cluster(Cluster::new([2, 3])) } else { plain };
        block::load(gpu)?.clusters.plan(stream, config)?.launch(report, has_clusters.into())
    });
}

#[test]
#[allow(unsafe_code)]
fn barrier_and_async_copy() {
    run_checks("libraries", |gpu, stream, report| {
        let plan = libraries::load(gpu)?
            .barrier_and_async_copy
            .plan(stream, Blocks::new(4).threads(128))?;
        // SAFETY: the grid has 4 blocks.
        unsafe { plan.launch(report) }
    });
}

#[test]
#[allow(unsafe_code)]
fn grid_groups() {
    run_checks("libraries", |gpu, stream, report| {
        let plan =
            libraries::load(gpu)?.grid_groups.plan(stream, Cooperative::blocks(6).threads(64))?;
        // SAFETY: the grid has 6 blocks.
        unsafe { plan.launch(report) }
    });
}

#[test]
fn print() {
    const VARIABLE: &str = "GPU_SYNC_TEST_PRINTS";
    if env::var_os(VARIABLE).is_some() {
        return run_checks("libraries", |gpu, stream, report| {
            libraries::load(gpu)?.print.plan(stream, Blocks::new(1).threads(1))?.launch(report)
        });
    }
    let mut again = Command::new(env::current_exe().unwrap());
    let output = again.args(["--exact", "print"]).env(VARIABLE, "1").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success()
            && text.contains("[   -7|8   |10000000000|2.50|1.000e-03|x|ye|-1|%]"),
        "{output:?}"
    );
}
