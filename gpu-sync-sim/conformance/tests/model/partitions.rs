//! Green contexts confine launches to some of the SMs.

use std::collections::BTreeSet;
use std::ptr;

use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::{CUcontext, CUdevResource, CUstream};

use crate::support::fixture::{
    Fixture, Launch, SEEN, STARTED, TOO_LARGE, eventually, untimed_event,
};
use crate::support::green::{GreenContext, IGNORE_COSCHEDULING, SMS, all_sms, sm_count, split};
use crate::support::memory::download;

fn h200() -> Profile {
    Profile::hopper().gpcs([16, 16, 18, 18, 16, 16, 18, 14])
}

/// The SMs on which a launch of many blocks runs.
fn sms_used(fixture: &Fixture, stream: CUstream) -> Vec<u32> {
    let before = fixture.word(SEEN) as usize;
    Launch { stream, blocks: 50, ..fixture.kernel("log_sm") }.start();
    cu!(cuStreamSynchronize(stream));
    BTreeSet::from_iter(fixture.log(before + 50).split_off(before)).into_iter().collect()
}

#[test]
fn splits_give_the_sizes_that_the_hardware_does() {
    for (profile, flags, least_sms, groups, size, left) in [
        (h200(), 0, 1, 15, 8, 12),
        (h200(), 0, 112, 1, 112, 20),
        (h200(), 0, 20, 5, 24, 12),
        (h200(), IGNORE_COSCHEDULING, 1, 66, 2, 0),
        (Profile::hopper(), 0, 1, 1, 8, 4),
        (Profile::turing(), 0, 1, 4, 2, 0),
        (Profile::turing(), IGNORE_COSCHEDULING, 1, 4, 2, 0),
    ] {
        let (found, rest) = split(&Fixture::on(Simulator::new(profile)), flags, least_sms);
        let sizes: Vec<_> = found.iter().map(sm_count).collect();
        assert_eq!((sizes, sm_count(&rest)), (vec![size; groups], left));
    }
}

#[test]
fn groups_that_are_not_asked_for_stay_in_the_remainder() {
    let fixture = Fixture::on(Simulator::new(h200()));
    let [mut group, mut rest] = [CUdevResource::default(); 2];
    cu!(cuDevSmResourceSplitByCount(&mut group, &mut 1, &all_sms(&fixture), &mut rest, 0, 20));
    assert_eq!([sm_count(&group), sm_count(&rest)], [24, 108]);
}

#[test]
fn a_launch_uses_only_its_streams_sms_and_separate_splits_overlap() {
    let fixture = Fixture::new();
    let (eights, rest) = split(&fixture, 0, 1);
    let (pairs, _) = split(&fixture, IGNORE_COSCHEDULING, 1);
    let used =
        |resources: &[_]| sms_used(&fixture, GreenContext::new(&fixture, resources).stream());
    assert_eq!(used(&eights), Vec::from_iter(0..8));
    assert_eq!(used(&[rest]), [8, 9, 10, 11]);
    assert_eq!(used(&[pairs[0], pairs[5]]), [0, 1, 10, 11]);
    assert_eq!(used(&[eights[0], rest]), Vec::from_iter(0..12));
}

#[test]
fn only_the_results_of_one_split_combine_and_none_splits_again() {
    let fixture = Fixture::new();
    let mut mixed = [split(&fixture, 0, 1).0[0], split(&fixture, 0, 1).1];
    let mut count = 0;
    let codes = [
        code!(cuDevResourceGenerateDesc(&mut ptr::null_mut(), mixed.as_mut_ptr(), 2)),
        code!(cuDevSmResourceSplitByCount(
            ptr::null_mut(),
            &mut count,
            &mixed[0],
            ptr::null_mut(),
            0,
            1
        )),
    ];
    assert_eq!(codes, [915, 915]);
}

#[test]
fn a_cooperative_grid_is_checked_against_its_streams_partition() {
    let fixture = Fixture::new();
    let green = GreenContext::of_pairs(&fixture, 2);
    let mut granted = CUdevResource::default();
    cu!(cuGreenCtxGetDevResource(green.0, &mut granted, SMS));
    assert_eq!(sm_count(&granted), 4);
    let grid = Launch {
        stream: green.stream(),
        ..fixture.kernel("wait_for_flag").whole_sm().cooperative()
    };
    assert_eq!(Launch { blocks: 5, ..grid.clone() }.try_start(), TOO_LARGE);
    Launch { blocks: 4, ..grid }.start();
    eventually(|| fixture.word(STARTED) == 4);
}

#[test]
fn ignoring_coscheduling_gives_up_clusters_above_two() {
    let fixture = Fixture::new();
    let fine = GreenContext::of_pairs(&fixture, 4).stream();
    let coarse = GreenContext::new(&fixture, &split(&fixture, 0, 1).0).stream();
    let grid = |stream, size| Launch {
        stream,
        blocks: 8,
        ..fixture.kernel("log_sm").whole_sm().clustered(size)
    };
    assert_eq!([2, 4, 8].map(|size| grid(coarse, size).max_clusters()), [4, 2, 1]);
    assert_eq!([2, 4, 8].map(|size| grid(fine, size).max_clusters()), [4, 0, 0]);
    assert_eq!([2, 4].map(|size| grid(fine, size).try_start()), [0, 912]);
    eventually(|| fixture.word(SEEN) == 8);
}

#[test]
fn a_green_context_can_be_current_and_then_owns_new_streams() {
    let fixture = Fixture::new();
    let primary: CUcontext = get!(cuCtxGetCurrent());
    let green = GreenContext::of_pairs(&fixture, 1);
    cu!(cuCtxPushCurrent(green.context()));
    let stream = crate::support::fixture::stream();
    let seen: [CUcontext; 3] =
        [get!(cuCtxGetCurrent()), get!(cuCtxPopCurrent()), get!(cuCtxGetCurrent())];
    assert_eq!(seen, [green.context(), green.context(), primary]);
    assert_eq!(sms_used(&fixture, stream), [0, 1]);
}

#[test]
fn the_primary_contexts_objects_work_on_a_green_stream() {
    let mut fixture = Fixture::new();
    let ordinary = fixture.stream;
    let event = untimed_event();
    fixture.stream = GreenContext::of_pairs(&fixture, 1).stream();
    let address = get!(cuMemAlloc(16));
    cu!(cuMemsetD8Async(address, 0, 16, fixture.stream));
    cu!(cuEventRecord(event, fixture.stream));
    cu!(cuStreamWaitValue64(fixture.stream, address, 1, 0));
    cu!(cuStreamWriteValue64(fixture.stream, address + 8, 7, 0));
    cu!(cuStreamWaitEvent(ordinary, event, 0));
    cu!(cuStreamWriteValue64(ordinary, address, 1, 0));
    assert_eq!(download(&fixture, address + 8), 7_u64.to_ne_bytes());
}

#[test]
fn creating_and_destroying_stall_and_so_do_forty_streams() {
    let fixture = Fixture::new();
    let waiter = fixture.kernel("wait_for_flag");
    let kept = GreenContext::of_pairs(&fixture, 1);
    let spare = GreenContext::of_pairs(&fixture, 1);
    assert_eq!(
        fixture.stalls_of(&waiter, || _ = GreenContext::of_pairs(&fixture, 1)),
        ["cuGreenCtxCreate"]
    );
    assert_eq!(
        fixture.stalls_of(&waiter, || cu!(cuGreenCtxDestroy(spare.0))),
        ["cuGreenCtxDestroy"]
    );
    let make_streams = || (0..40).for_each(|_| _ = kept.stream());
    assert_eq!(fixture.stalls_of(&waiter, make_streams), ["cuGreenCtxStreamCreate"]);
    assert_eq!(fixture.simulator.live_objects().green_contexts, 2);
}

#[test]
fn a_stream_that_outlives_its_green_context_is_refused() {
    let fixture = Fixture::new();
    let green = GreenContext::of_pairs(&fixture, 1);
    let launch = Launch { stream: green.stream(), ..fixture.kernel("log_sm") };
    cu!(cuGreenCtxDestroy(green.0));
    assert_eq!([launch.try_start(), code!(cuStreamDestroy(launch.stream))], [709, 709]);
}
