//! What a test can ask of a simulator, and what the simulator refuses.

use std::ptr;

use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::*;

use crate::support::fixture::{Fixture, VALUE, stream, untimed_event};

#[test]
fn an_injected_failure_hits_one_call_which_has_no_effect() {
    let fixture = Fixture::new();
    let counter = fixture.kernel("count_launches");
    fixture.simulator.fail_any_call(1, 2);
    assert_eq!([(); 3].map(|()| counter.try_start()), [0, 2, 0]);
    fixture.simulator.fail_call("cuLaunchKernelEx", 0, 999).unwrap();
    fixture.synchronize();
    assert_eq!([(); 2].map(|()| counter.try_start()), [999, 0]);
    fixture.synchronize();
    assert_eq!((fixture.word(VALUE), fixture.simulator.calls("cuLaunchKernelEx")), (103, 5));
}

#[test]
fn a_misspelt_function_and_a_device_with_no_sm_are_refused() {
    let misspelt = Fixture::new().simulator.fail_call("cuLanchKernelEx", 0, 999).unwrap_err();
    assert!(misspelt.to_string().contains("no function named `cuLanchKernelEx`"), "{misspelt}");
    for gpcs in [&[][..], &[0]] {
        let empty = Simulator::new(Profile::hopper().gpcs(gpcs.iter().copied())).gpu().unwrap_err();
        assert!(empty.to_string().contains("it has no SM"), "{empty}");
    }
}

#[test]
fn objects_are_counted_and_stale_handles_refused() {
    let fixture = Fixture::new();
    let before = fixture.simulator.live_objects();
    let stream = stream();
    let event = untimed_event();
    let during = fixture.simulator.live_objects();
    assert_eq!((during.streams, during.events), (before.streams + 1, before.events + 1));
    cu!(cuStreamDestroy(stream));
    cu!(cuEventDestroy(event));
    assert_eq!(fixture.simulator.live_objects(), before);
    assert_eq!([code!(cuStreamQuery(stream)), code!(cuEventDestroy(event))], [400, 400]);
}

#[test]
fn a_launch_needs_no_current_context() {
    let fixture = Fixture::new();
    let launch = fixture.kernel("count_launches");
    cu!(cuCtxPopCurrent(ptr::null_mut()));
    assert_eq!(launch.try_start(), 0);
}

#[test]
fn a_captured_launch_does_not_run_and_its_attributes_read_back() {
    let fixture = Fixture::new();
    let launch = fixture.kernel("count_launches").cooperative();
    cu!(cuStreamBeginCapture(fixture.stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED));
    launch.start();
    let mut graph = ptr::null_mut();
    let mut node = ptr::null_mut();
    let mut count = 1;
    cu!(cuStreamEndCapture(fixture.stream, &mut graph));
    cu!(cuGraphGetNodes(graph, &mut node, &mut count));
    let mut value = CUlaunchAttributeValue::default();
    let id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    cu!(cuGraphKernelNodeGetAttribute(node, id, &mut value));
    fixture.synchronize();
    // SAFETY: `cooperative` is the union member of the attribute that was read.
    assert_eq!((count, unsafe { value.cooperative }, fixture.word(VALUE)), (1, 1, 0));
}

#[test]
fn what_is_unsupported_fails_with_an_explanation() {
    let fixture = Fixture::new();
    let id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE;
    let codes = [
        fixture.kernel("wait_for_flag").with(id, |_| {}).try_start(),
        code!(cuModuleLoadData(&mut ptr::null_mut(), c".version 8.0".as_ptr().cast())),
    ];
    assert_eq!(codes, [801, 218]);
    fixture.assert_diagnostics(&["attribute 13", "does not parse"]);
}
