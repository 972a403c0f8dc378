//! The tutorial's program prints what the pages say that it does.

#![allow(dead_code, unreachable_pub, reason = "each `main` is only compiled")]

use gpu_sync_sim::{Profile, Simulator};

use crate::Test;

sample!("tutorial/launch-it.rs");

mod build_script {
    sample!("tutorial/make-the-crate.rs");
}

gpu_sync::kernels! {
    // SAFETY: it touches only its span.
    unsafe extern mod fixed { fn rotate_fixed(grid: Grid, x: &mut [u32], steps: u32); }
}

const TUTORIAL: &str = include_str!("../../../tutorial.md");

/// What the program prints, on a simulator of its own.
fn output_of(blocks: u32, len: u32) -> gpu_sync::Result<String> {
    let gpu = Simulator::new(Profile::hopper()).gpu()?;
    Ok(match rotate_by_three(gpu, blocks, len) {
        Ok(x) => format!("{:?}", &x[..8]),
        // The sample's file is named after its section.
        Err(error) => format!("Error: {error:?}").replace("write-the-kernel.cuh", "ring.cu"),
    })
}

#[test]
fn each_run_prints_what_the_tutorial_shows() -> Test {
    for (blocks, len) in [(4, 128), (4, 96), (4, 100), (5000, 96)] {
        let run = format!("$ cargo run --quiet -- {blocks} {len}\n{}\n", output_of(blocks, len)?);
        assert!(TUTORIAL.contains(&run), "{run}");
    }
    Ok(())
}

#[test]
fn the_crates_readme_shows_the_tutorials_stall() -> Test {
    let report = output_of(4, 96)?.replace("Error: ", "");
    assert!(include_str!("../../../../gpu-sync/README.md").contains(&report), "{report}");
    Ok(())
}

#[test]
fn the_fixed_kernel_rotates_an_array_that_leaves_threads_idle() -> Test {
    let gpu = gpu_sync_sim::open()?;
    let stream = gpu.stream()?;
    // SAFETY: the image is `ring.cu`, which defines `rotate_fixed` as declared.
    let kernels = unsafe { fixed::from_module(ring::load(gpu)?.rotate.module()) }?;
    let rotate = kernels.rotate_fixed.plan(&stream, Cooperative::blocks(4).threads(32))?;
    for len in [96, 100] {
        let mut x = stream.upload(&Vec::from_iter(0..len))?;
        rotate.launch(&mut x, 3)?;
        assert_eq!(stream.download(&x)?, Vec::from_iter((3..len).chain(0..3)));
    }
    Ok(())
}
