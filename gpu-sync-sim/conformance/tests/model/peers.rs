//! Two devices on one thread, each with pointers into the other's memory.

use std::ptr;

use crate::foreign::{Foreign, SCALE};
use crate::memory::{allocate, download};
use crate::rig::{Rig, argument};

#[test]
fn kernels_copies_and_fills_reach_a_peers_memory_in_stream_order() {
    let owner = Rig::new();
    let remote = allocate(&owner, 8);
    let user = Rig::new();
    let scale = Foreign::load(&user).kernel(SCALE);
    user.kernel("hold").start();
    cu!(cuMemsetD32Async(remote, 3, 1, user.stream));
    scale.start_with(&[argument(&remote)]);
    cu!(cuMemcpyAsync(remote + 4, remote, 4, user.stream));
    user.open_gate();
    user.synchronize();

    cu!(cuCtxPopCurrent(ptr::null_mut()));
    let words = [remote, remote + 4].map(|at| u32::from_ne_bytes(download(&owner, at)));
    assert_eq!(words, [12, 12]);
    assert_eq!([&owner, &user].map(|it| it.simulator.live_objects().device_bytes), [8, 0]);
}

#[test]
fn a_peers_memory_is_bounded_and_only_its_owner_frees_it() {
    let owner = Rig::new();
    let remote = allocate(&owner, 8);
    let user = Rig::new();
    let fill = |words| code!(cuMemsetD32Async(remote, 0, words, user.stream));
    assert_eq!([fill(3), code!(cuMemFreeAsync(remote, user.stream))], [1, 1]);

    user.kernel("hold").start();
    assert_eq!(fill(2), 0);
    cu!(cuMemFreeAsync(remote, owner.stream));
    owner.synchronize();
    user.open_gate();
    assert_eq!(code!(cuStreamSynchronize(user.stream)), 700);
    owner.synchronize();
}
