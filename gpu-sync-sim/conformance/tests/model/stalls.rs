//! What deadlocks beside a waiting kernel on a GPU blocks here too.

use std::ptr;

use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::{CUfunction, CUlimit};

use crate::support::fixture::{
    FLAG, Fixture, Launch, NOT_READY, STARTED, eventually, load_module, stream, untimed_event,
    with_blocking_launches,
};
use crate::support::memory::pool;

#[test]
fn loading_freeing_and_setting_limits_stall() {
    let fixture = Fixture::new();
    let waiter = fixture.kernel("wait_for_flag");
    let spare = load_module();
    let pinned = get!(cuMemHostAlloc(8, 0));
    let stack = CUlimit::CU_LIMIT_STACK_SIZE;
    assert_eq!(fixture.stalls_of(&waiter, || _ = load_module()), ["cuModuleLoadData"]);
    assert_eq!(fixture.stalls_of(&waiter, || cu!(cuModuleUnload(spare))), ["cuModuleUnload"]);
    assert_eq!(fixture.stalls_of(&waiter, || cu!(cuMemFreeHost(pinned))), ["cuMemFreeHost"]);
    assert_eq!(fixture.stalls_of(&waiter, || cu!(cuCtxSetLimit(stack, 2048))), ["cuCtxSetLimit"]);
}

#[test]
fn allocating_and_launching_a_loaded_kernel_do_not_stall() {
    let fixture = Fixture::new();
    let releaser = Launch { stream: stream(), ..fixture.kernel("set_flag") };
    let stalls = fixture.stalls_of(&fixture.kernel("wait_for_flag"), || {
        let _: *mut _ = get!(cuMemHostAlloc(8, 0));
        let _: u64 = get!(cuMemAlloc(8));
        cu!(cuEventRecord(untimed_event(), stream()));
        releaser.start();
        fixture.synchronize();
    });
    assert!(stalls.is_empty(), "{stalls:?}");
}

#[test]
fn only_a_kernels_first_launch_stalls() {
    let simulator = Simulator::new(Profile::hopper());
    simulator.set_local_memory("set_flag", 16 << 10);
    let fixture = Fixture::on(simulator);
    let mut unloaded: CUfunction = ptr::null_mut();
    cu!(cuModuleEnumerateFunctions(&mut unloaded, 1, fixture.module));

    let waiter = fixture.kernel("wait_for_flag");
    let lazy = Launch { function: unloaded, ..waiter.clone() };
    for launch in [lazy, fixture.kernel("print_unless_zero"), fixture.kernel("set_flag")] {
        assert_eq!(fixture.stalls_of(&waiter, || launch.start()), ["cuLaunchKernelEx"]);
        assert!(fixture.stalls_of(&waiter, || launch.start()).is_empty());
    }
}

#[test]
fn forty_new_streams_stall() {
    let fixture = Fixture::new();
    let stalls =
        fixture.stalls_of(&fixture.kernel("wait_for_flag"), || (0..40).for_each(|_| _ = stream()));
    assert_eq!(stalls, ["cuStreamCreateWithPriority"]);
}

#[test]
fn a_full_queue_stalls() {
    let fixture = Fixture::new();
    let filler = fixture.kernel("count_launches");
    let stalls = fixture
        .stalls_of(&fixture.kernel("wait_for_flag"), || (0..2000).for_each(|_| filler.start()));
    assert_eq!(stalls.first(), Some(&"cuLaunchKernelEx"));
}

#[test]
fn frees_and_the_events_behind_them_never_fill_a_queue() {
    let fixture = Fixture::new();
    let pool = pool(&fixture);
    let event = untimed_event();
    let filler = fixture.kernel("count_launches");
    let allocate = |_| get!(cuMemAllocFromPoolAsync(4, pool, fixture.stream));
    let addresses: Vec<u64> = (0..10_000).map(allocate).collect();
    let stalls = fixture.stalls_of(&fixture.kernel("wait_for_flag"), || {
        // With `wait_for_flag`, these leave one slot free in the queue.
        (0..1022).for_each(|_| filler.start());
        addresses[1..].iter().for_each(|&address| cu!(cuMemFreeAsync(address, fixture.stream)));
        (0..10_000).for_each(|_| cu!(cuEventRecord(event, fixture.stream)));
        filler.start();
        cu!(cuMemFreeAsync(addresses[0], fixture.stream));
        cu!(cuEventRecord(event, fixture.stream));
        assert_eq!(code!(cuEventQuery(event)), NOT_READY);
    });
    assert!(stalls.is_empty(), "{stalls:?}");
}

#[test]
fn events_behind_launches_fill_a_queue() {
    let fixture = Fixture::new();
    let event = untimed_event();
    let filler = fixture.kernel("count_launches");
    let stalls = fixture.stalls_of(&fixture.kernel("wait_for_flag"), || {
        for _ in 0..600 {
            filler.start();
            cu!(cuEventRecord(event, fixture.stream));
        }
    });
    assert_eq!(stalls.first(), Some(&"cuEventRecord"));
}

#[test]
fn a_call_that_stalls_on_another_thread_holds_up_launches() {
    let fixture = Fixture::new();
    let releaser = Launch { stream: stream(), ..fixture.kernel("set_flag") };
    fixture.kernel("wait_for_flag").start();
    let stalls = fixture.beside_stalled(|| _ = load_module(), || releaser.start());
    assert_eq!(stalls, ["cuModuleLoadData", "cuLaunchKernelEx"]);
}

#[test]
fn a_free_on_another_thread_holds_up_launches_but_no_query() {
    let fixture = Fixture::new();
    let event = untimed_event();
    let address = get!(cuMemAlloc(8));
    let releaser = Launch { stream: stream(), ..fixture.kernel("set_flag") };
    fixture.kernel("wait_for_flag").start();
    cu!(cuEventRecord(event, fixture.stream));
    let query_then_launch = || {
        assert_eq!(
            [code!(cuStreamQuery(fixture.stream)), code!(cuEventQuery(event))],
            [NOT_READY; 2]
        );
        releaser.start();
    };
    let stalls = fixture.beside_stalled(|| cu!(cuMemFree(address)), query_then_launch);
    assert_eq!(stalls, ["cuMemFree", "cuLaunchKernelEx"]);
}

#[test]
fn launches_block_if_the_environment_says_so() {
    with_blocking_launches(|| {
        let fixture = Fixture::new();
        fixture.release_on_stall(|| {
            fixture.kernel("wait_for_flag").start();
            assert_eq!(code!(cuStreamQuery(fixture.stream)), 0);
        });
        assert_eq!(fixture.simulator.stalled_calls(), ["cuLaunchKernelEx"]);
    });
}

/// Starts waiting kernels on streams of their own, and then launches a kernel that would release
/// them.
fn start_waiters_and_releaser(
    fixture: Fixture,
    waiters: u32,
    each_has_work_behind: bool,
) -> Fixture {
    let streams: Vec<_> = (0..waiters).map(|_| stream()).collect();
    let waiter = fixture.kernel("wait_for_flag");
    let releaser = fixture.kernel("set_flag");
    for &stream in &streams {
        Launch { stream, ..waiter.clone() }.start();
        if each_has_work_behind {
            cu!(cuEventRecord(untimed_event(), stream));
        }
    }
    eventually(|| fixture.word(STARTED) == waiters);
    releaser.start();
    fixture
}

#[test]
fn at_most_128_grids_run_at_once() {
    start_waiters_and_releaser(Fixture::new(), 127, false).synchronize();
    let fixture = start_waiters_and_releaser(Fixture::new(), 128, false);
    fixture.let_device_run();
    assert_eq!(fixture.word(FLAG), 0);
}

#[test]
fn eight_waiters_with_work_behind_them_block_every_queue() {
    start_waiters_and_releaser(Fixture::new(), 7, true).synchronize();
    let fixture = start_waiters_and_releaser(Fixture::new(), 8, true);
    fixture.let_device_run();
    assert_eq!(fixture.word(FLAG), 0);
}

#[test]
fn under_mps_two_waiters_with_work_behind_them_block_every_queue() {
    let under_mps = || Fixture::on(Simulator::new(Profile::hopper().mps(true)));
    start_waiters_and_releaser(under_mps(), 1, true).synchronize();
    let fixture = start_waiters_and_releaser(under_mps(), 2, true);
    fixture.let_device_run();
    assert_eq!(fixture.word(FLAG), 0);
}
