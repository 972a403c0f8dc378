//! The fuzz targets' checks of the crate's private parts. Each function panics if it finds a bug.

use crate::base::abi;
use crate::error::Error;
pub use crate::kernel::module::fuzzing::{image, signature, symbol};
use crate::occupancy::{self, Block, Capacity, GridDemand, Limits, samples};

/// A launch as a user may ask for it, of a kernel as a driver may describe it.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub grid: [u32; 3],
    pub threads: [u32; 3],
    pub cluster: [u32; 3],
    pub registers: u8,
    pub static_shared_memory: u16,
    pub dynamic_shared_memory: usize,
    pub carve_out: Option<u8>,
    pub owns_an_sm: bool,
    pub clusters_by_driver: u32,
}

/// Checks that whatever is admitted, alone or beside the others, fits in the device's totals.
pub fn admission(device: u8, sms: u8, launches: &[Launch]) {
    let device = [samples::hopper, samples::ada, samples::turing][usize::from(device) % 3];
    let limits = Limits { sms: u32::from(sms) + 1, ..device() };
    let grids: Vec<_> = launches.iter().filter_map(|launch| admit(&limits, launch)).collect();
    grids.chunks(1).for_each(|alone| assert_fit(&limits, alone));
    let fits_beside_others = |(index, ours): (usize, &GridDemand)| {
        let others = grids.iter().enumerate().filter(|&(other, _)| other != index);
        ours.blocks_that_fit(others.map(|(_, other)| ours.displaced_by(&limits, other)).sum())
            >= ours.needed
    };
    if grids.iter().enumerate().all(fits_beside_others) {
        assert_fit(&limits, &grids);
    }
}

fn admit(limits: &Limits, launch: &Launch) -> Option<GridDemand> {
    let static_bytes = launch.static_shared_memory.into();
    let dynamic_bytes = launch.dynamic_shared_memory;
    let mut block = Block {
        threads: occupancy::check_threads(limits, launch.threads.into(), 1024).ok()?,
        registers_per_thread: launch.registers.into(),
        shared_memory: occupancy::check_shared_memory(limits, static_bytes, dynamic_bytes).ok()?,
        barriers: 1,
        carve_out: launch.carve_out.map(|percent| percent % 101),
    };
    let fits_an_sm = block.occupancy(limits).blocks > 0;
    if launch.owns_an_sm {
        block = block.padded_to_own_an_sm(limits);
        assert_eq!(block.occupancy(limits).blocks, u32::from(fits_an_sm));
    }
    let plain = block.without_carve_out(limits);
    assert_eq!(plain.occupancy(limits).blocks, block.occupancy(limits).blocks);
    assert!((block.shared_memory..=limits.shared_memory_per_block).contains(&plain.shared_memory));

    let grid = launch.grid.into();
    let cluster = launch.cluster.into();
    let cluster_blocks = occupancy::check_cluster(limits, cluster).ok()?;
    occupancy::check_grid(limits, grid, cluster).ok()?;
    let capacity =
        Capacity::new(limits, block).within_clusters(cluster_blocks, launch.clusters_by_driver);
    let blocks = grid.count();
    if let Err(refusal) = capacity.admit("k", blocks) {
        assert!(refusal.to_string().contains(&format!("needs {blocks} resident")));
        return None;
    }
    Some(GridDemand {
        kernel: "k",
        block,
        blocks,
        needed: blocks,
        capacity: capacity.blocks(),
        cluster_blocks,
        sms: limits.sms,
        partition: None,
        may_wait: true,
        yields: false,
        node: 0,
    })
}

fn assert_fit(limits: &Limits, grids: &[GridDemand]) {
    let assert_within = |per_sm: u32, usage: &dyn Fn(Block) -> u32| {
        let total: u64 = grids.iter().map(|grid| grid.blocks * u64::from(usage(grid.block))).sum();
        assert!(total <= u64::from(per_sm) * u64::from(limits.sms), "{per_sm} an SM: {grids:?}");
    };
    let threads = |block: Block| block.threads.next_multiple_of(32);
    let reserved = limits.reserved_shared_memory_per_block;
    assert_within(limits.blocks_per_sm, &|_| 1);
    assert_within(limits.threads_per_sm, &threads);
    assert_within(limits.registers_per_sm, &|block| threads(block) * block.registers_per_thread);
    assert_within(limits.shared_memory_per_sm, &|block| block.shared_memory + reserved);
}

/// Checks that any bytes read as a report, whose message is one line that names the kernel.
pub fn report(bytes: &[u8], is_complete: bool) {
    let error = Error::from_report(&abi::padded(bytes), is_complete, |_| {
        ("k", crate::error::SpinLoops::NONE)
    });
    let message = error.to_string();
    assert!(message.contains("`k`") && !message.contains(char::is_control), "{message:?}");
    if let Error::Stalled(stall) = error
        && let Some(attendance) = stall.attendance()
    {
        assert!(
            attendance.arrived() as usize + attendance.absent().len()
                <= attendance.blocks() as usize
        );
    }
}
