//! Memory is poisoned, bounded and freed in stream order.

use std::ptr;

use gpu_sync_sim::{Profile, Simulator};

use crate::support::fixture::{Fixture, Launch, VALUE, function_of, load_module, stream};
use crate::support::memory::{allocate, download, pool};

#[test]
fn fills_and_copies_touch_only_their_range_of_poisoned_memory() {
    let fixture = Fixture::new();
    let address = allocate(&fixture, 16);
    cu!(cuMemsetD16Async(address + 2, 0x0201, 3, fixture.stream));
    cu!(cuMemcpyAsync(
        address + 9,
        [7_u8, 8].as_ptr().expose_provenance() as u64,
        2,
        fixture.stream
    ));
    assert_eq!(download(&fixture, address), [0xa5, 0xa5, 1, 2, 1, 2, 1, 2, 0xa5, 7, 8, 0xa5]);
    assert_eq!(code!(cuMemsetD32Async(address + 2, 0, 1, fixture.stream)), 1);
    assert_eq!(code!(cuMemsetD32Async(address + 4, 0, 4, fixture.stream)), 1);
}

#[test]
fn each_block_finds_its_shared_memory_poisoned() {
    let fixture = Fixture::new();
    Launch { blocks: 500, ..fixture.kernel("use_shared") }.start();
    fixture.synchronize();
    assert_eq!(fixture.log(500), [0xa5a5_a5a5; 500]);
}

#[test]
fn memory_is_poisoned_when_its_stream_reaches_the_free() {
    let fixture = Fixture::new();
    let address = allocate(&fixture, 4);
    // SAFETY: freed memory stays mapped, and the device writes to it only between this test's
    // reads.
    let peek = || unsafe { ptr::with_exposed_provenance::<u32>(address as usize).read_volatile() };
    fixture.kernel("wait_for_flag").start();
    cu!(cuMemFreeAsync(address, fixture.stream));
    assert_eq!(code!(cuMemFreeAsync(address, fixture.stream)), 1);
    fixture.let_device_run();
    assert_eq!(peek(), 0xa5a5_a5a5);
    fixture.set_flag();
    fixture.synchronize();
    assert_eq!(peek(), 0xdddd_dddd);
}

#[test]
fn a_fill_that_runs_after_a_free_on_another_stream_kills_the_context() {
    let fixture = Fixture::new();
    let other = stream();
    let address = allocate(&fixture, 4);
    fixture.kernel("wait_for_flag").start();
    cu!(cuMemsetD8Async(address, 0, 4, fixture.stream));
    cu!(cuMemFreeAsync(address, other));
    cu!(cuStreamSynchronize(other));
    fixture.set_flag();
    assert_eq!(code!(cuStreamSynchronize(fixture.stream)), 700);
}

#[test]
fn memory_runs_out_and_comes_back() {
    let fixture = Fixture::on(Simulator::new(Profile::hopper().memory(1 << 20)));
    let all = allocate(&fixture, 1 << 20);
    assert_eq!(code!(cuMemAllocFromPoolAsync(&mut 0, 1, pool(&fixture), fixture.stream)), 2);
    cu!(cuMemFreeAsync(all, fixture.stream));
    assert_ne!(allocate(&fixture, 1), 0);
}

#[test]
fn unpooled_memory_is_poisoned_counted_and_freed_after_the_work_that_uses_it() {
    let fixture = Fixture::new();
    let address = get!(cuMemAlloc(4));
    assert_eq!(
        (download(&fixture, address), fixture.simulator.live_objects().device_bytes),
        ([0xa5; 4], 4)
    );
    cu!(cuMemsetD8Async(address, 0, 4, fixture.stream));
    cu!(cuMemFree(address));
    assert_eq!(
        (code!(cuStreamQuery(fixture.stream)), fixture.simulator.live_objects().device_bytes),
        (0, 0)
    );
    assert_eq!([code!(cuMemFree(address)), code!(cuMemAlloc(&mut 0, 0))], [1, 1]);
}

#[test]
fn each_module_has_its_own_variables() {
    let fixture = Fixture::new();
    let second = load_module();
    let counter = fixture.kernel("count_launches");
    let other = Launch { function: function_of(second, "count_launches"), ..counter.clone() };
    [&counter, &counter, &other].into_iter().for_each(Launch::start);
    fixture.synchronize();
    assert_eq!(fixture.word(VALUE), 101);
    let address = get!(cuModuleGetGlobal(ptr::null_mut(), fixture.module, c"launches".as_ptr()));
    assert_eq!(download(&fixture, address), 102_u32.to_ne_bytes());
}
