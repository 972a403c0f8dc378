//! What a launch does on the host, counted rather than timed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use gpu_sync::{Blocks, Deadline};
use gpu_sync_sim::Profile;

use crate::binding::{forty_buffers, slices};
use crate::legacy::legacy;
use crate::memory::memory;
use crate::rig::{Rig, Test};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static BYTES: Cell<u64> = const { Cell::new(0) };
    static FREES: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it only counts, and leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES.set(BYTES.get() + layout.size() as u64);
        // SAFETY: `GlobalAlloc::alloc` requires a layout that is not empty, as `System` does.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        FREES.set(FREES.get() + 1);
        // SAFETY: `alloc` got this pointer from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The heap allocations that this thread has made, and their bytes.
pub(crate) fn allocated() -> [u64; 2] {
    [ALLOCATIONS.get(), BYTES.get()]
}

/// What `count` rises by over a thousand launches, after as many to warm up.
fn over_a_thousand_launches<const N: usize>(
    rig: &Rig,
    count: impl Fn() -> [u64; N],
) -> Test<[u64; N]> {
    let copy = memory::load(rig.gpu)?.slow_copy.plan(&rig.stream, Blocks::new(1).threads(1))?;
    let from = rig.gpu.stream()?.upload(&[1])?;
    let mut into = rig.stream.zeroed(1)?;
    let mut rise = [0; N];
    for _ in 0..2 {
        let before = count();
        (0..1000).try_for_each(|_| copy.launch(0, &from, &mut into).map(drop))?;
        let after = count();
        rise = std::array::from_fn(|i| after[i] - before[i]);
        assert_eq!(rig.stream.download(&into)?, [1]);
    }
    Ok(rise)
}

#[test]
#[ignore = "needs a GPU: the simulator's own allocations would be counted"]
fn a_launch_makes_no_heap_allocation() -> Test {
    assert_eq!(over_a_thousand_launches(&Rig::new()?, || [ALLOCATIONS.get()])?, [0]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU: the simulator's own allocations would be counted"]
fn a_program_that_only_plans_and_launches_does_not_grow() -> Test {
    let rig = Rig::new()?;
    let copy = memory::load(rig.gpu)?.slow_copy;
    let from = rig.stream.zeroed(1)?;
    let mut into = rig.stream.zeroed(1)?;
    let live = || ALLOCATIONS.get().cast_signed() - FREES.get().cast_signed();
    let before = live();
    for _ in 0..1000 {
        copy.plan(&rig.stream, Blocks::new(1).threads(1))?.launch(0, &from, &mut into)?.wait()?;
    }
    assert!(live() - before < 100, "{} allocations are still live", live() - before);
    Ok(())
}

#[test]
fn a_launch_makes_one_enqueueing_call_and_seldom_a_marker() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let simulator = rig.simulator()?;
    let calls = || {
        ["cuLaunchKernelEx", "cuStreamWaitEvent", "cuEventRecord"]
            .map(|function| simulator.calls(function))
    };
    let [launches, waits, markers] = over_a_thousand_launches(&rig, calls)?;
    assert_eq!([launches, waits], [1000, 0]);
    assert!(markers <= 2, "{markers}");
    Ok(())
}

#[test]
#[ignore = "needs a GPU: the simulator's own allocations would be counted"]
fn a_launch_with_forty_bound_buffers_or_an_option_makes_no_heap_allocation() -> Test {
    let rig = Rig::new()?;
    let kernels = legacy::load(rig.gpu)?;
    let stream = &rig.stream;
    let one = Blocks::new(1).threads(1);
    let forty =
        kernels.bound_forty.plan(stream, one)?.bind(slices(&forty_buffers(&rig.gpu.stream()?)?))?;
    let scale = kernels.scale.plan(stream, one)?;
    let x = stream.zeroed(1)?;
    let mut sum = stream.zeroed(1)?;
    let mut y = stream.zeroed(1)?;
    let mut rise = 0;
    for _ in 0..2 {
        let before = ALLOCATIONS.get();
        for extra in 0..1000 {
            forty.launch(extra, &mut sum)?;
            scale.launch(&x, &mut y, Some((&x).into()), 1.0, 1)?;
        }
        rise = ALLOCATIONS.get() - before;
        assert_eq!(stream.download(&sum)?, [820 + 999]);
    }
    assert_eq!(rise, 0);
    Ok(())
}

#[test]
fn a_host_step_behind_a_kernel_records_no_event() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let copy = memory::load(rig.gpu)?.slow_copy.plan(&rig.stream, Blocks::new(1).threads(1))?;
    let from = rig.stream.zeroed(1)?;
    let mut into = rig.stream.zeroed(1)?;
    let before = rig.simulator()?.calls("cuEventRecord");
    for _ in 0..10 {
        copy.launch(0, &from, &mut into)?;
        rig.stream.host_step((), Deadline::default(), drop)?;
    }
    assert_eq!(rig.simulator()?.calls("cuEventRecord"), before);
    Ok(rig.stream.synchronize()?)
}
