//! Two devices on one thread, each with pointers into the other's memory.

use std::ptr;

use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::{
    CUmemAccess_flags, CUmemAccessDesc_v1, CUmemLocation, CUmemLocationType, CUmemoryPool,
};

use crate::support::fixture::{Fixture, Launch, argument};
use crate::support::foreign::{Foreign, SCALE};
use crate::support::graph_builder::{GraphBuilder, ROOT};
use crate::support::memory::{allocate, download, pool};

const NONE: CUmemAccess_flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE;
const READ_WRITE: CUmemAccess_flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

fn location(fixture: &Fixture) -> CUmemLocation {
    let id = fixture.simulator.ordinal().cast_signed();
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id }
}

fn set_access(pool: CUmemoryPool, user: &Fixture, flags: CUmemAccess_flags) -> u32 {
    code!(cuMemPoolSetAccess(pool, &CUmemAccessDesc_v1 { location: location(user), flags }, 1))
}

/// An owner, a user whose context is current, and 8 bytes of the owner's that the user may use.
fn share() -> (Fixture, Fixture, u64) {
    let owner = Fixture::new();
    let pool = pool(&owner);
    let remote = get!(cuMemAllocFromPoolAsync(8, pool, owner.stream));
    let user = Fixture::new();
    assert_eq!(set_access(pool, &user, READ_WRITE), 0);
    (owner, user, remote)
}

/// Queues work that uses an address.
type Queue = fn(&Fixture, u64);

/// The ways to use an address, each with its name in the fault's message.
const USES: [(Queue, &str); 6] = [
    (|user, address| cu!(cuMemsetD32Async(address, 0, 1, user.stream)), "a fill"),
    (|user, address| cu!(cuMemcpyAsync(address, user.address(0), 4, user.stream)), "a copy"),
    (|user, address| cu!(cuMemcpyAsync(user.address(0), address, 4, user.stream)), "a copy"),
    (|user, address| Foreign::load(user).kernel(SCALE).start_with(&[argument(&address)]), "scale"),
    (|user, address| Launch { words: address, ..user.kernel("set_flag") }.start(), "`set_flag`"),
    (
        |user, address| {
            let graph = GraphBuilder::new();
            graph.kernel(ROOT, &Launch { words: address, ..user.kernel("set_flag") });
            graph.start(user);
        },
        "`set_flag`",
    ),
];

#[test]
fn using_a_peers_pool_faults_unless_that_pool_is_open_to_the_user() {
    for (queue, what) in USES {
        let (owner, user, granted) = share();
        queue(&user, granted + 4);
        user.synchronize();
        queue(&user, allocate(&owner, 8) + 4);
        assert_eq!(code!(cuStreamSynchronize(user.stream)), 700, "{what}");
        user.assert_diagnostics(&[what]);
        user.assert_diagnostics(&["cuMemPoolSetAccess"]);
        owner.synchronize();
    }
}

#[test]
fn a_grant_serves_one_device_until_it_is_revoked() {
    let owner = Fixture::new();
    let pool = pool(&owner);
    let remote = get!(cuMemAllocFromPoolAsync(8, pool, owner.stream));
    let other = Fixture::new();
    let user = Fixture::new();
    let access = |fixture: &Fixture| {
        let mut flags = NONE;
        cu!(cuMemPoolGetAccess(&mut flags, pool, &mut location(fixture)));
        flags
    };
    assert_eq!(set_access(pool, &user, READ_WRITE), 0);
    assert_eq!([&owner, &other, &user].map(access), [READ_WRITE, NONE, READ_WRITE]);
    assert_eq!([set_access(pool, &owner, NONE), set_access(pool, &user, NONE)], [1, 0]);
    cu!(cuMemsetD32Async(remote, 0, 1, user.stream));
    assert_eq!(code!(cuStreamSynchronize(user.stream)), 700);
}

#[test]
fn unpooled_memory_needs_the_contexts_grant_and_pinned_memory_needs_none() {
    for is_enabled in [true, false] {
        let owner = Fixture::new();
        let context = get!(cuCtxGetCurrent());
        let remote = get!(cuMemAlloc(8));
        let user = Fixture::new();
        cu!(cuMemsetD32Async(owner.address(0), 0, 1, user.stream));
        user.synchronize();
        if is_enabled {
            assert_eq!([(); 2].map(|()| code!(cuCtxEnablePeerAccess(context, 0))), [0, 704]);
        }
        cu!(cuStreamWriteValue64(user.stream, remote, 1, 0));
        assert_eq!(code!(cuStreamSynchronize(user.stream)), if is_enabled { 0 } else { 700 });
    }
}

#[test]
fn devices_with_no_path_between_them_cannot_be_peers() {
    let owner = Fixture::new();
    let context = get!(cuCtxGetCurrent());
    let near = Fixture::new();
    let far = Fixture::on(Simulator::new(Profile::hopper().peer_path(false)));
    let can_access = |user: &Fixture| -> i32 {
        get!(cuDeviceCanAccessPeer(location(user).id, location(&owner).id))
    };
    assert_eq!([&owner, &near, &far].map(can_access), [0, 1, 0]);
    assert_eq!(set_access(pool(&owner), &far, READ_WRITE), 101);
    assert_eq!(code!(cuCtxEnablePeerAccess(context, 0)), 217);
}

#[test]
fn kernels_copies_and_fills_reach_a_peers_memory_in_stream_order() {
    let (owner, user, remote) = share();
    let scale = Foreign::load(&user).kernel(SCALE);
    user.kernel("wait_for_flag").start();
    cu!(cuMemsetD32Async(remote, 3, 1, user.stream));
    scale.start_with(&[argument(&remote)]);
    cu!(cuMemcpyAsync(remote + 4, remote, 4, user.stream));
    user.set_flag();
    user.synchronize();

    cu!(cuCtxPopCurrent(ptr::null_mut()));
    let words = [remote, remote + 4].map(|address| u32::from_ne_bytes(download(&owner, address)));
    assert_eq!(words, [12, 12]);
    assert_eq!(
        [&owner, &user].map(|fixture| fixture.simulator.live_objects().device_bytes),
        [8, 0]
    );
}

#[test]
fn a_peers_memory_is_bounded_and_only_its_owner_frees_it() {
    let (owner, user, remote) = share();
    let fill = |words| code!(cuMemsetD32Async(remote, 0, words, user.stream));
    assert_eq!([fill(3), code!(cuMemFreeAsync(remote, user.stream))], [1, 1]);

    user.kernel("wait_for_flag").start();
    assert_eq!(fill(2), 0);
    cu!(cuMemFreeAsync(remote, owner.stream));
    owner.synchronize();
    user.set_flag();
    assert_eq!(code!(cuStreamSynchronize(user.stream)), 700);
    owner.synchronize();
}
