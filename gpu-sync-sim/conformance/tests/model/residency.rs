//! Only as many blocks run as fit.

use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::CUfunction_attribute;

use crate::rig::{Launch, Rig, SEEN, STARTED, TOO_LARGE, eventually, stream};

fn blocks_per_sm(launch: &Launch) -> u32 {
    let (threads, bytes) = (launch.threads.cast_signed(), launch.shared_bytes as usize);
    let blocks: i32 =
        get!(cuOccupancyMaxActiveBlocksPerMultiprocessor(launch.function, threads, bytes));
    blocks.cast_unsigned()
}

#[test]
fn a_cooperative_grid_fits_to_the_block() {
    for (profile, kernel, per_sm, sms) in [
        (Profile::hopper(), "hold", 8, 12),
        (Profile::hopper(), "hold_with_all_registers", 2, 12),
        (Profile::turing(), "hold", 4, 8),
    ] {
        let rig = Rig::on(Simulator::new(profile));
        let grid =
            Launch { threads: 256, blocks: per_sm * sms, ..rig.kernel(kernel).cooperative() };
        assert_eq!(blocks_per_sm(&grid), per_sm);
        assert_eq!(Launch { blocks: grid.blocks + 1, ..grid.clone() }.try_start(), TOO_LARGE);
        grid.start();
        eventually(|| rig.word(STARTED) == grid.blocks);
    }
}

#[test]
fn a_test_can_set_a_kernels_registers() {
    let simulator = Simulator::new(Profile::hopper());
    simulator.set_registers("hold", 72);
    let rig = Rig::on(simulator);
    assert_eq!(blocks_per_sm(&Launch { threads: 256, ..rig.kernel("hold") }), 3);
    assert_eq!(Launch { threads: 1024, ..rig.kernel("hold") }.try_start(), 701);
}

#[test]
fn a_kernel_is_charged_only_for_the_shared_variables_that_it_reaches() {
    let rig = Rig::new();
    let shared_bytes = |name| -> i32 {
        let key = CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
        get!(cuFuncGetAttribute(key, rig.kernel(name).function))
    };
    assert_eq!([shared_bytes("use_shared"), shared_bytes("hold")], [10_000, 0]);
    assert_eq!(Launch { shared_bytes: 40_000, ..rig.kernel("use_shared") }.try_start(), 1);
}

#[test]
fn a_block_that_does_not_fit_waits_for_another_to_end() {
    let rig = Rig::new();
    Launch { blocks: 13, ..rig.kernel("hold").whole_sm() }.start();
    eventually(|| rig.word(STARTED) >= 12);
    rig.settle();
    assert_eq!(rig.word(STARTED), 12);
    rig.open_gate();
    rig.synchronize();
    assert_eq!(rig.word(STARTED), 13);
}

#[test]
fn a_cooperative_grid_starts_whole_or_not_at_all() {
    let rig = Rig::new();
    let holder = Launch { stream: stream(), ..rig.kernel("hold").whole_sm() };
    let grid = Launch { blocks: 12, ..rig.kernel("log_number").whole_sm().cooperative() };
    holder.start();
    grid.start();
    rig.settle();
    assert_eq!(rig.word(SEEN), 0);
    rig.open_gate();
    rig.synchronize();
    assert_eq!(rig.word(SEEN), 12);
}

#[test]
fn clusters_cut_capacity() {
    let rig = Rig::new();
    let clustered = |size, blocks| Launch {
        blocks,
        ..rig.kernel("log_number").whole_sm().cooperative().clustered(size)
    };
    for (size, capacity) in [(2, 12), (4, 8), (8, 8)] {
        let grid = clustered(size, capacity);
        assert_eq!(grid.max_clusters() * size, capacity);
        grid.start();
        assert_eq!(clustered(size, capacity + size).try_start(), TOO_LARGE);
    }
    assert_eq!([clustered(4, 6).try_start(), clustered(9, 9).try_start()], [912, 912]);
    rig.synchronize();
    assert_eq!(rig.word(SEEN), 28);
}

#[test]
fn an_urgent_stream_gets_the_first_free_sm() {
    let rig = Rig::on(Simulator::new(Profile::hopper().gpcs([1])));
    let logger = rig.kernel("log_number").whole_sm();
    let plain = Launch { stream: stream(), number: 1, ..logger.clone() };
    let urgent = Launch { stream: get!(cuStreamCreateWithPriority(1, -1)), number: 2, ..logger };
    rig.kernel("hold").whole_sm().start();
    eventually(|| rig.word(STARTED) == 1);
    plain.start();
    urgent.start();
    rig.open_gate();
    cu!(cuStreamSynchronize(plain.stream));
    assert_eq!(rig.log(2), [2, 1]);
}
