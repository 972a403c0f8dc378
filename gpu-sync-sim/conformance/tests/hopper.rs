//! Clusters, bulk copies and tensor copies, on a GPU of compute capability 9.0 or in a simulator of
//! one. The checks are in the kernels.

use gpu_sync::{Blocks, Cluster, Gpu, Result, Swizzle, TensorMap, Tiling};
use gpu_sync_sim::{Profile, Simulator};

gpu_sync::kernels! {
    // SAFETY: given the shape that it requires, each kernel touches only its arguments and its own
    // variables.
    unsafe mod hopper {
        /// # Safety
        ///
        /// A cluster has 4 blocks.
        #[requires(threads = 64)]
        unsafe fn distributed_memory(report: &mut [u32]);
        /// # Safety
        ///
        /// The grid is one cluster of 2 blocks.
        #[requires(threads = 64)]
        unsafe fn bulk_copies(report: &mut [u32]);
        /// # Safety
        ///
        /// Both maps have two dimensions, and tiles of `bytes`, which is at most 2,048.
        #[requires(threads = 1)]
        unsafe fn move_tile(from: &TensorMap<*const u32>, to: &TensorMap<*mut u32>, x: i32, y: i32, bytes: u32, seen: &mut [u32]);
    }
}

fn open() -> Result<Gpu> {
    let gpu = gpu_sync_sim::open()?;
    let is_usable = !gpu.is_simulated() && gpu.limits().compute_capability() == (9, 0);
    if is_usable { Ok(gpu) } else { Simulator::new(Profile::hopper()).gpu() }
}

macro_rules! tests {
    ($($kernel:ident: $blocks:literal in clusters of $size:literal;)*) => {$(
        #[test]
        #[allow(unsafe_code)]
        fn $kernel() -> Result<()> {
            let stream = open()?.stream()?;
            let config = Blocks::new($blocks).threads(64).cluster(Cluster::new($size));
            let plan = hopper::load(stream.gpu())?.$kernel.plan(&stream, config)?;
            let mut report = stream.zeroed(2)?;
            // SAFETY: the grid and the clusters are as the kernel requires.
            unsafe { plan.launch(&mut report) }?;
            let [checks, line] = stream.download(&report)?.try_into().unwrap();
            assert!(checks > 0 && line == 0, "the check at kernels/hopper.cu:{line} fails");
            Ok(())
        }
    )*};
}

tests! {
    distributed_memory: 8 in clusters of 4;
    bulk_copies: 2 in clusters of 2;
}

#[test]
#[allow(unsafe_code)]
fn tiles_are_swizzled_and_cut_off_at_the_tensors_edges() -> Result<()> {
    const SIDE: i32 = 40;
    const ROWS: i32 = 12;
    let stream = open()?.stream()?;
    let plan = hopper::load(stream.gpu())?.move_tile.plan(&stream, Blocks::new(1).threads(1))?;
    let source = stream.upload(&Vec::from_iter(1..=(SIDE * SIDE) as u32))?;
    let element = |x, y| {
        if (0..SIDE).contains(&x) && (0..SIDE).contains(&y) { (y * SIDE + x + 1) as u32 } else { 0 }
    };
    for swizzle in [None, Some(Swizzle::Bytes32), Some(Swizzle::Bytes64), Some(Swizzle::Bytes128)] {
        for (x, y) in [(4, 3), (-4, -2), (36, 33)] {
            let width = swizzle.map_or(12, |swizzle| swizzle as i32 / 4);
            let tiling = Tiling::new([SIDE as u64; 2], [width as u32, ROWS as u32]);
            let tiling = swizzle.map_or(tiling, |swizzle| tiling.swizzle(swizzle));
            let mut target = stream.zeroed((SIDE * SIDE) as usize)?;
            let mut seen = stream.zeroed(512)?;
            let from = TensorMap::new(&source, &tiling)?;
            let to = TensorMap::new(&mut target, &tiling)?;
            // SAFETY: a tile has that many bytes, and at most 1,536.
            unsafe { plan.launch(&from, &to, x, y, (4 * width * ROWS) as u32, &mut seen) }?;

            let mut tile = [0; 512];
            let mut stored = [0; (SIDE * SIDE) as usize];
            for (column, row) in (0..width * ROWS).map(|index| (index % width, index / width)) {
                let index = row * width + column;
                let chunk_bits = if swizzle.is_some() { width / 4 - 1 } else { 0 };
                tile[(index ^ (index >> 5 & chunk_bits) << 2) as usize] =
                    element(x + column, y + row);
                if let Some(index) = element(x.abs() + column, y.abs() + row).checked_sub(1) {
                    stored[index as usize] = element(x + column, y + row);
                }
            }
            assert_eq!(stream.download(&seen)?, tile, "{swizzle:?} at ({x}, {y})");
            assert_eq!(stream.download(&target)?, stored, "{swizzle:?} at ({x}, {y})");
        }
    }
    Ok(())
}
