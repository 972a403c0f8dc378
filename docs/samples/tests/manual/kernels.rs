//! The declarations of the kernels that the samples use.

use bytemuck::{Pod, Zeroable};

use crate::Test;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Point([f32; 2]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tile([u32; 256]);

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    pub(crate) unsafe mod manual {
        fn stencil(grid: Grid, input: &[f32], output: &mut [f32]);
        fn scale_f32(factor: f32, x: &mut [f32]);
        #[requires(threads = 256)]
        fn pull(input: &[f32], tiles: Sender<Tile>);
        fn compute(tiles: Receiver<Tile>, output: &mut [f32]);
        fn find_distances(b: u32, distances: &mut [u32]);
        fn pass_value(words: &mut [u32]);
        fn work(watch: Watch, go: HostWord<u32>, done: Counter<u64>, best: Atomic<i32>);
        fn check(error: &[f32], goes_on: Condition<bool>);
        fn render(tile: Item, image: &mut [u32]);
        fn nearest(request: Request<Point, u64>, table: &[Point]);
        fn smooth(cells: &Exchange<f32>, steps: u32, x: &mut [f32]);
        fn stage(ready: Listener, done: Notifier, tiles: &mut [f32]);
    }

    // SAFETY: it touches only its span.
    pub(crate) unsafe mod vectors { fn normalize(grid: Grid, x: &mut [f32]); }

    // SAFETY: it and its child grids touch only its span.
    unsafe mod nesting { fn parent(launcher: Launcher, x: &mut [f32]); }

    // SAFETY: these are never loaded.
    pub(crate) unsafe extern mod imagined {
        fn refine(choice: &[u32], x: &mut [f32]);
        fn axpy(a: f32, x: &[f32], y: &mut [f32]);
    }
}

#[test]
fn the_kernels_match_their_declarations() -> Test {
    let gpu = gpu_sync_sim::open()?;
    assert_eq!(manual::load(gpu)?.stage.name(), "stage");
    assert_eq!(nesting::load(gpu)?.parent.name(), "parent");
    Ok(())
}
