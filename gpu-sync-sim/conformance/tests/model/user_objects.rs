//! A user object lives as long as anything that could still run its graph.

use std::ffi::c_void;
use std::ptr;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, ThreadId};
use std::time::Duration;

use gpu_sync_sim::Simulator;
use gpu_sync_sys::driver::*;

use crate::support::fixture::{Fixture, eventually};
use crate::support::graph_builder::{GraphBuilder, ROOT};

const MOVE: u32 = CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE.0;
const NO_SYNC: u32 = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0;

type Payload = (Simulator, Sender<ThreadId>);

/// # Safety
///
/// `payload` is a boxed [`Payload`], which this takes.
unsafe extern "C" fn destroy(payload: *mut c_void) {
    // SAFETY: `Object::new` made `payload` with `Box::into_raw`, and a destructor runs once.
    let (simulator, destroyed) = *unsafe { Box::from_raw(payload.cast::<Payload>()) };
    // This would deadlock if the destructor ran under the device's lock.
    let _ = simulator.live_objects();
    let _ = destroyed.send(thread::current().id());
}

struct Object {
    handle: CUuserObject,
    simulator: Simulator,
    destroyed: Receiver<ThreadId>,
}

impl Object {
    fn new(fixture: &Fixture, references: u32) -> Self {
        let simulator = fixture.simulator;
        let (sender, destroyed) = mpsc::channel();
        let payload = Box::into_raw(Box::<Payload>::new((simulator, sender))).cast();
        let handle = get!(cuUserObjectCreate(payload, Some(destroy), references, NO_SYNC));
        Self { handle, simulator, destroyed }
    }

    #[track_caller]
    fn assert_alive(&self) {
        assert!(self.destroyed.recv_timeout(Duration::from_millis(20)).is_err());
        assert_eq!(self.simulator.live_objects().user_objects, 1);
    }

    #[track_caller]
    fn assert_destroyed_elsewhere(self) {
        eventually(|| self.simulator.live_objects().user_objects == 0);
        assert_ne!(self.destroyed.try_recv().unwrap(), thread::current().id());
    }
}

#[test]
fn the_callers_last_release_destroys_it() {
    let fixture = Fixture::new();
    let object = Object::new(&fixture, 3);
    assert_eq!([0, 2, 2].map(|count| code!(cuUserObjectRelease(object.handle, count))), [1, 0, 1]);
    object.assert_alive();
    cu!(cuUserObjectRelease(object.handle, 1));
    object.assert_destroyed_elsewhere();
}

#[test]
fn a_graph_takes_the_callers_reference_only_if_it_is_moved() {
    let fixture = Fixture::new();
    for (flags, release) in [(0, 0), (MOVE, 1)] {
        let object = Object::new(&fixture, 1);
        let graph = GraphBuilder::new();
        cu!(cuGraphRetainUserObject(graph.0, object.handle, 1, flags));
        assert_eq!(code!(cuUserObjectRelease(object.handle, 1)), release);
        object.assert_alive();
        cu!(cuGraphDestroy(graph.0));
        object.assert_destroyed_elsewhere();
    }
}

#[test]
fn a_clone_an_executable_and_a_queued_launch_each_keep_it() {
    let fixture = Fixture::new();
    let object = Object::new(&fixture, 1);
    let child = GraphBuilder::new();
    let parent = GraphBuilder::new();
    child.kernel(ROOT, &fixture.kernel("wait_for_flag"));
    cu!(cuGraphRetainUserObject(child.0, object.handle, 1, MOVE));
    parent.child(ROOT, child);
    object.assert_alive();

    let executable = parent.instantiate();
    cu!(cuGraphDestroy(parent.0));
    object.assert_alive();

    cu!(cuGraphLaunch(executable, fixture.stream));
    cu!(cuGraphExecDestroy(executable));
    object.assert_alive();
    fixture.set_flag();
    object.assert_destroyed_elsewhere();
}

#[test]
fn bad_arguments_make_no_object() {
    let fixture = Fixture::new();
    let create = |destructor: CUhostFn, count, flags| {
        code!(cuUserObjectCreate(&mut ptr::null_mut(), ptr::null_mut(), destructor, count, flags))
    };
    let codes =
        [create(None, 1, NO_SYNC), create(Some(destroy), 0, NO_SYNC), create(Some(destroy), 1, 0)];
    assert_eq!((codes, fixture.simulator.live_objects().user_objects), ([1; 3], 0));
}
