//! Each Rust sample, in a function whose parameters are what it takes for granted.

#![allow(dead_code, unused_variables, unreachable_pub, reason = "most are only compiled")]
#![allow(clippy::too_many_arguments, clippy::unnecessary_operation)]

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaSlice, CudaStream};
use gpu_sync::*;
use gpu_sync_build::Kernels;
use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::CUstream;

use crate::Test;
use crate::kernels::{Point, Tile, imagined, manual, vectors};

type Floats = Buffer<f32>;

mod readme {
    sample!("README/a-kernel-written-for-gpu-sync-2.rs");

    #[test]
    fn its_example_runs() -> crate::Test {
        main()
    }
}

mod readme_script {
    sample!("README/a-kernel-written-for-gpu-sync.rs");
}

#[allow(clippy::missing_safety_doc, reason = "the README is short")]
mod unchanged {
    sample!("README/an-unchanged-kernel-2.rs");

    #[test]
    fn its_report_is_the_one_that_the_readme_shows() {
        let report =
            main().unwrap_err().to_string().replace("an-unchanged-kernel.cuh", "rotate.cu");
        assert!(include_str!("../../../../README.md").contains(&report), "{report}");
    }

    fn listing(kernels: rotate::Kernels) {
        sample!("spin-loops/what-counts-as-a-spin-loop.rs");
    }
}

mod unchanged_script {
    sample!("README/an-unchanged-kernel.rs");
}

mod build_script {
    sample!("building-kernels/building-kernels.rs");
}

sample!("testing-without-a-gpu/testing-without-a-gpu.rs");

#[test]
fn making_things_go_wrong() -> Test {
    sample!("testing-without-a-gpu/making-things-go-wrong.rs");
    Ok(())
}

#[test]
fn searching_over_schedules() -> Test {
    sample!("testing-without-a-gpu/searching-over-schedules.rs");
    Ok(())
}

#[test]
fn a_foreign_kernel_is_launched() -> Test {
    let gpu = gpu_sync_sim::open()?;
    let stream = gpu.stream()?;
    let x = stream.upload(&[3.0; 4096])?;
    let mut y = stream.zeroed(4096)?;
    sample!("foreign-kernels/foreign-kernels-2.rs");
    assert_eq!(stream.download(&y)?, [6.0; 4096]);
    Ok(())
}

#[test]
fn a_plan_is_bound() -> Test {
    let gpu = gpu_sync_sim::open()?;
    let config = Blocks::new(1).threads(32);
    let stream = gpu.stream()?;
    let weights = stream.upload(&[2.0])?;
    let bias = stream.upload(&[1.0])?;
    let mut x = stream.upload(&[1.0])?;
    sample!("foreign-kernels/binding.rs");
    assert_eq!(stream.download(&x)?, [3.0]);
    Ok(())
}

#[test]
fn an_exchange_smooths_a_line() -> Test {
    let gpu = gpu_sync_sim::open()?;
    let stream = gpu.stream()?;
    let kernels = manual::load(gpu)?;
    let mut x = stream.upload(&[4.0; 128])?;
    let steps = 2;
    sample!("exchanging-data/exchanges.rs");
    assert_eq!(stream.download(x.slice(..3)?)?, [2.0, 3.0, 4.0]);
    Ok(())
}

fn building() -> Test {
    sample!("building-kernels/foreign-kernels.rs");
    sample!("foreign-kernels/foreign-kernels.rs");
    sample!("testing-without-a-gpu/what-kernels-can-use.rs");
    Ok(())
}

fn declaring(gpu: Gpu, stream: Stream, mut x: Floats, path: &Path) -> Test {
    sample!("macros/top.rs");
    sample!("device-header/structs.rs");
    sample!("foreign-kernels/variables.rs");
    sample!("foreign-kernels/images-at-run-time.rs");
    sample!("foreign-kernels/arguments.rs");
    Ok(())
}

fn planning(kernels: manual::Kernels, stream: Stream, input: Floats, mut output: Floats) -> Test {
    sample!("cooperative-grids/cooperative-grids.rs");
    Ok(())
}

fn small_grid() {
    sample!("device-header/small-grids.rs");
}

fn launch_events(
    gpu: Gpu,
    plan: manual::stencil,
    other_stream: Stream,
    input: Floats,
    mut output: Floats,
) -> Test {
    sample!("cooperative-grids/attributes.rs");
    Ok(())
}

fn signals(stream: Stream, stage: manual::stage, blocks: usize, mut tiles: Floats) -> Test {
    sample!("waiting-kernels/signals.rs");
    Ok(())
}

fn groups(
    stream: Stream,
    pull: manual::pull,
    compute: manual::compute,
    (sender, receiver): (Sender<Tile>, Receiver<Tile>),
    input: Floats,
    mut output: Floats,
) -> Test {
    sample!("waiting-kernels/groups.rs");
    Ok(())
}

fn partitions(gpu: Gpu, kernels: manual::Kernels) -> Test {
    sample!("waiting-kernels/partitions.rs");
    Ok(())
}

fn atomics(go: HostWord<u32>, done: Counter<u64>) -> Test {
    sample!("atomics/atomics.rs");
    Ok(())
}

fn jobs(
    kernels: manual::Kernels,
    stream: Stream,
    urgent: manual::pass_value,
    mut image: Buffer<u32>,
    mut reply: Buffer<u32>,
) -> Test {
    sample!("preemption-and-services/preemptible-grids.rs");
    Ok(())
}

fn services(kernels: manual::Kernels, stream: Stream, table: Buffer<Point>, point: Point) -> Test {
    sample!("preemption-and-services/services.rs");
    Ok(())
}

fn host_steps(
    stream: Stream,
    refine: imagined::refine,
    sums: Floats,
    mut x: Floats,
    mut pinned: Buffer<f32, Pinned>,
    mut choice: Buffer<u32, Pinned>,
) -> Test {
    sample!("completion/host-steps.rs");
    Ok(())
}

fn graphs(
    stream: Stream,
    smooth: manual::scale_f32,
    values: Vec<f32>,
    mut x: Floats,
    mut input: Buffer<f32, Pinned>,
    residual: Buffer<f32, Pinned>,
) -> Test {
    sample!("graphs/graphs.rs");
    Ok(())
}

fn conditionals(
    mut graph: GraphBuilder,
    smooth: manual::scale_f32,
    check: manual::check,
    mut x: Floats,
    error: Floats,
) -> Test {
    sample!("graphs/conditionals.rs");
    Ok(())
}

fn lending(
    gpu: Gpu,
    stream: Stream,
    x: Floats,
    mut sum: Floats,
    len: usize,
    communicator: usize,
    nccl_all_reduce: unsafe fn(u64, u64, usize, usize, CUstream) -> Result<()>,
) -> Test {
    sample!("interop/lending.rs");
    Ok(())
}

fn on_cudarc(
    their_stream: Arc<CudaStream>,
    kernels: imagined::Kernels,
    config: Config<Blocks>,
    x: CudaSlice<f32>,
    mut y: CudaSlice<f32>,
) -> Test {
    sample!("interop/cudarc.rs");
    Ok(())
}

fn recording(
    their_stream: Arc<CudaStream>,
    mode: CUstreamCaptureMode,
    flags: CUgraphInstantiate_flags,
    stream: Stream,
    plan: vectors::normalize,
    mut x: Floats,
) -> Test {
    sample!("interop/someone-elses-graph.rs");
    Ok(())
}

fn debugging(gpu: Gpu, stream: Stream, launched: Completion) -> Test {
    sample!("debugging/reports.rs");
    sample!("my-kernel-hangs/nothing-happens-and-there-is-no-report.rs");
    Ok(())
}

gpu_sync::kernels! {
    // SAFETY: it is never loaded.
    unsafe extern mod attention { fn attend(x: &mut [f32]); }
}

fn pick(sums: &[f32]) -> u32 {
    sums.len() as u32
}

#[test]
fn a_portable_statement_gives_one_answer_on_either_device() -> Test {
    let stream = gpu_sync_sim::open()?.stream()?;
    let kernel = manual::load(stream.gpu())?.find_distances;
    let mut distances = stream.zeroed(4)?;
    kernel.plan(&stream, Blocks::new(1).threads(4))?.launch(2, &mut distances)?;
    assert_eq!(stream.download(&distances)?, [2, 1, 0, 1]);
    Ok(())
}

#[test]
fn a_race_is_reported_as_the_page_shows() -> Test {
    let stream = Simulator::new(Profile::hopper()).gpu()?.stream()?;
    let plan = manual::load(stream.gpu())?.pass_value.plan(&stream, Blocks::new(2).threads(1))?;
    let outcome = plan.launch(&mut stream.zeroed(3)?).and_then(|launch| launch.wait());
    let message = outcome.unwrap_err().to_string().replace("a-report.cuh", "pass.cu");
    let (_address, rest) = message.split_once(" (argument").unwrap();
    let (report, _seed) = rest.split_once(" (GPU_SYNC_SEED").unwrap();
    assert!(include_str!("../../../finding-races.md").contains(report), "{message}");
    Ok(())
}
