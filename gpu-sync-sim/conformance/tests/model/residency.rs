//! Only as many blocks run as fit.

use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::CUfunction_attribute;

use crate::support::fixture::{Fixture, Launch, SEEN, STARTED, TOO_LARGE, eventually, stream};

fn blocks_per_sm(launch: &Launch) -> u32 {
    let threads = launch.threads.cast_signed();
    let bytes = launch.shared_bytes as usize;
    let blocks: i32 =
        get!(cuOccupancyMaxActiveBlocksPerMultiprocessor(launch.function, threads, bytes));
    blocks.cast_unsigned()
}

#[test]
fn a_cooperative_grid_fits_to_the_block() {
    for (profile, kernel, per_sm, sms) in
        [(Profile::hopper(), "wait_for_flag", 8, 12), (Profile::turing(), "wait_for_flag", 4, 8)]
    {
        let fixture = Fixture::on(Simulator::new(profile));
        let grid =
            Launch { threads: 256, blocks: per_sm * sms, ..fixture.kernel(kernel).cooperative() };
        assert_eq!(blocks_per_sm(&grid), per_sm);
        assert_eq!(Launch { blocks: grid.blocks + 1, ..grid.clone() }.try_start(), TOO_LARGE);
        grid.start();
        eventually(|| fixture.word(STARTED) == grid.blocks);
    }
}

#[test]
fn a_test_can_set_a_kernels_registers() {
    let simulator = Simulator::new(Profile::hopper());
    simulator.set_registers("wait_for_flag", 72);
    let fixture = Fixture::on(simulator);
    assert_eq!(blocks_per_sm(&Launch { threads: 256, ..fixture.kernel("wait_for_flag") }), 3);
    assert_eq!(Launch { threads: 1024, ..fixture.kernel("wait_for_flag") }.try_start(), 701);
}

#[test]
fn a_kernel_is_charged_only_for_the_shared_variables_that_it_reaches() {
    let fixture = Fixture::new();
    let shared_bytes = |name| -> i32 {
        let key = CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
        get!(cuFuncGetAttribute(key, fixture.kernel(name).function))
    };
    assert_eq!([shared_bytes("use_shared"), shared_bytes("wait_for_flag")], [10_000, 0]);
    assert_eq!(Launch { shared_bytes: 40_000, ..fixture.kernel("use_shared") }.try_start(), 1);
}

#[test]
fn a_block_that_does_not_fit_waits_for_another_to_end() {
    let fixture = Fixture::new();
    Launch { blocks: 13, ..fixture.kernel("wait_for_flag").whole_sm() }.start();
    eventually(|| fixture.word(STARTED) >= 12);
    fixture.let_device_run();
    assert_eq!(fixture.word(STARTED), 12);
    fixture.set_flag();
    fixture.synchronize();
    assert_eq!(fixture.word(STARTED), 13);
}

#[test]
fn a_cooperative_grid_starts_whole_or_not_at_all() {
    let fixture = Fixture::new();
    let waiter = Launch { stream: stream(), ..fixture.kernel("wait_for_flag").whole_sm() };
    let grid = Launch { blocks: 12, ..fixture.kernel("log_number").whole_sm().cooperative() };
    waiter.start();
    grid.start();
    fixture.let_device_run();
    assert_eq!(fixture.word(SEEN), 0);
    fixture.set_flag();
    fixture.synchronize();
    assert_eq!(fixture.word(SEEN), 12);
}

#[test]
fn clusters_cut_capacity() {
    let fixture = Fixture::new();
    let clustered = |size, blocks| Launch {
        blocks,
        ..fixture.kernel("log_number").whole_sm().cooperative().clustered(size)
    };
    for (size, capacity) in [(2, 12), (4, 8), (8, 8)] {
        let grid = clustered(size, capacity);
        assert_eq!(grid.max_clusters() * size, capacity);
        grid.start();
        assert_eq!(clustered(size, capacity + size).try_start(), TOO_LARGE);
    }
    assert_eq!([clustered(4, 6).try_start(), clustered(9, 9).try_start()], [912, 912]);
    fixture.synchronize();
    assert_eq!(fixture.word(SEEN), 28);
}

#[test]
fn a_high_priority_stream_gets_the_first_free_sm() {
    let fixture = Fixture::on(Simulator::new(Profile::hopper().gpcs([1])));
    let logger = fixture.kernel("log_number").whole_sm();
    let plain = Launch { stream: stream(), number: 1, ..logger.clone() };
    let urgent = Launch { stream: get!(cuStreamCreateWithPriority(1, -1)), number: 2, ..logger };
    fixture.kernel("wait_for_flag").whole_sm().start();
    eventually(|| fixture.word(STARTED) == 1);
    plain.start();
    urgent.start();
    fixture.set_flag();
    cu!(cuStreamSynchronize(plain.stream));
    assert_eq!(fixture.log(2), [2, 1]);
}
