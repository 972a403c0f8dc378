//! What deadlocks beside a waiting kernel on a GPU blocks here too.

use std::ptr;

use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::{CUfunction, CUlimit};

use crate::memory::pool;
use crate::rig::{
    GATE, Launch, NOT_READY, Rig, STARTED, eventually, load_module, stream, untimed_event,
    with_blocking_launches,
};

#[test]
fn loading_freeing_and_setting_limits_stall() {
    let rig = Rig::new();
    let (waiter, spare) = (rig.kernel("hold"), load_module());
    let pinned = get!(cuMemHostAlloc(8, 0));
    let stack = CUlimit::CU_LIMIT_STACK_SIZE;
    assert_eq!(rig.stalls_of(&waiter, || _ = load_module()), ["cuModuleLoadData"]);
    assert_eq!(rig.stalls_of(&waiter, || cu!(cuModuleUnload(spare))), ["cuModuleUnload"]);
    assert_eq!(rig.stalls_of(&waiter, || cu!(cuMemFreeHost(pinned))), ["cuMemFreeHost"]);
    assert_eq!(rig.stalls_of(&waiter, || cu!(cuCtxSetLimit(stack, 2048))), ["cuCtxSetLimit"]);
}

#[test]
fn allocating_and_launching_a_loaded_kernel_do_not_stall() {
    let rig = Rig::new();
    let releaser = Launch { stream: stream(), ..rig.kernel("open_gate") };
    let stalls = rig.stalls_of(&rig.kernel("hold"), || {
        let _: *mut _ = get!(cuMemHostAlloc(8, 0));
        let _: u64 = get!(cuMemAlloc(8));
        cu!(cuEventRecord(untimed_event(), stream()));
        releaser.start();
        rig.synchronize();
    });
    assert!(stalls.is_empty(), "{stalls:?}");
}

#[test]
fn only_a_kernels_first_launch_stalls() {
    let simulator = Simulator::new(Profile::hopper());
    simulator.set_local_memory("open_gate", 16 << 10);
    let rig = Rig::on(simulator);
    let mut unloaded: CUfunction = ptr::null_mut();
    cu!(cuModuleEnumerateFunctions(&mut unloaded, 1, rig.module));

    let waiter = rig.kernel("hold");
    let lazy = Launch { function: unloaded, ..waiter.clone() };
    for launch in [lazy, rig.kernel("print_unless_zero"), rig.kernel("open_gate")] {
        assert_eq!(rig.stalls_of(&waiter, || launch.start()), ["cuLaunchKernelEx"]);
        assert!(rig.stalls_of(&waiter, || launch.start()).is_empty());
    }
}

#[test]
fn forty_new_streams_stall() {
    let rig = Rig::new();
    let stalls = rig.stalls_of(&rig.kernel("hold"), || (0..40).for_each(|_| _ = stream()));
    assert_eq!(stalls, ["cuStreamCreateWithPriority"]);
}

#[test]
fn a_full_queue_stalls() {
    let rig = Rig::new();
    let filler = rig.kernel("count_launches");
    let stalls = rig.stalls_of(&rig.kernel("hold"), || (0..2000).for_each(|_| filler.start()));
    assert_eq!(stalls.first(), Some(&"cuLaunchKernelEx"));
}

#[test]
fn frees_and_the_events_behind_them_never_fill_a_queue() {
    let rig = Rig::new();
    let pool = pool(&rig);
    let event = untimed_event();
    let filler = rig.kernel("count_launches");
    let allocate = |_| get!(cuMemAllocFromPoolAsync(4, pool, rig.stream));
    let addresses: Vec<u64> = (0..10_000).map(allocate).collect();
    let stalls = rig.stalls_of(&rig.kernel("hold"), || {
        // With `hold`, these leave room for one more launch.
        (0..1022).for_each(|_| filler.start());
        addresses[1..].iter().for_each(|&address| cu!(cuMemFreeAsync(address, rig.stream)));
        (0..10_000).for_each(|_| cu!(cuEventRecord(event, rig.stream)));
        filler.start();
        cu!(cuMemFreeAsync(addresses[0], rig.stream));
        cu!(cuEventRecord(event, rig.stream));
        assert_eq!(code!(cuEventQuery(event)), NOT_READY);
    });
    assert!(stalls.is_empty(), "{stalls:?}");
}

#[test]
fn events_behind_launches_fill_a_queue() {
    let rig = Rig::new();
    let event = untimed_event();
    let filler = rig.kernel("count_launches");
    let stalls = rig.stalls_of(&rig.kernel("hold"), || {
        for _ in 0..600 {
            filler.start();
            cu!(cuEventRecord(event, rig.stream));
        }
    });
    assert_eq!(stalls.first(), Some(&"cuEventRecord"));
}

#[test]
fn a_call_that_stalls_on_another_thread_holds_up_launches() {
    let rig = Rig::new();
    let releaser = Launch { stream: stream(), ..rig.kernel("open_gate") };
    rig.kernel("hold").start();
    let stalls = rig.beside_stalled(|| _ = load_module(), || releaser.start());
    assert_eq!(stalls, ["cuModuleLoadData", "cuLaunchKernelEx"]);
}

#[test]
fn a_free_on_another_thread_holds_up_launches_but_no_query() {
    let (rig, event, address) = (Rig::new(), untimed_event(), get!(cuMemAlloc(8)));
    let releaser = Launch { stream: stream(), ..rig.kernel("open_gate") };
    rig.kernel("hold").start();
    cu!(cuEventRecord(event, rig.stream));
    let query_then_launch = || {
        assert_eq!([code!(cuStreamQuery(rig.stream)), code!(cuEventQuery(event))], [NOT_READY; 2]);
        releaser.start();
    };
    let stalls = rig.beside_stalled(|| cu!(cuMemFree(address)), query_then_launch);
    assert_eq!(stalls, ["cuMemFree", "cuLaunchKernelEx"]);
}

#[test]
fn launches_block_if_the_environment_says_so() {
    with_blocking_launches(|| {
        let rig = Rig::new();
        rig.release_on_stall(|| {
            rig.kernel("hold").start();
            assert_eq!(code!(cuStreamQuery(rig.stream)), 0);
        });
        assert_eq!(rig.simulator.stalled_calls(), ["cuLaunchKernelEx"]);
    });
}

/// Parks waiters on streams of their own, and then launches a kernel that would release them.
fn park_and_release(rig: Rig, waiters: u32, each_has_work_behind: bool) -> Rig {
    let streams: Vec<_> = (0..waiters).map(|_| stream()).collect();
    let (waiter, releaser) = (rig.kernel("hold"), rig.kernel("open_gate"));
    for &stream in &streams {
        Launch { stream, ..waiter.clone() }.start();
        if each_has_work_behind {
            cu!(cuEventRecord(untimed_event(), stream));
        }
    }
    eventually(|| rig.word(STARTED) == waiters);
    releaser.start();
    rig
}

#[test]
fn at_most_128_grids_run_at_once() {
    park_and_release(Rig::new(), 127, false).synchronize();
    let rig = park_and_release(Rig::new(), 128, false);
    rig.settle();
    assert_eq!(rig.word(GATE), 0);
}

#[test]
fn eight_waiters_with_work_behind_them_block_every_queue() {
    park_and_release(Rig::new(), 7, true).synchronize();
    let rig = park_and_release(Rig::new(), 8, true);
    rig.settle();
    assert_eq!(rig.word(GATE), 0);
}

#[test]
fn under_mps_two_waiters_with_work_behind_them_block_every_queue() {
    let under_mps = || Rig::on(Simulator::new(Profile::hopper().mps(true)));
    park_and_release(under_mps(), 1, true).synchronize();
    let rig = park_and_release(under_mps(), 2, true);
    rig.settle();
    assert_eq!(rig.word(GATE), 0);
}
