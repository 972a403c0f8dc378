//! Several devices in one process. They are simulated, even on a host with a GPU.

use std::sync::Arc;
use std::{ptr, thread};

use gpu_sync::{Buffer, Cooperative, Error};
use gpu_sync_kernels::normalize;
use gpu_sync_sim::Profile;

use crate::legacy::{interop, legacy};
use crate::raw::Raw;
use crate::rig::{Rig, SHORT, Test, assert_says};
use crate::signals::one_thread;

fn two() -> Test<[Rig; 2]> {
    Ok([Rig::simulated(Profile::hopper())?, Rig::simulated(Profile::turing())?])
}

fn normalize_with(stream: &gpu_sync::Stream, absent: u32) -> Test<gpu_sync::Result<Vec<f32>>> {
    let config = Cooperative::one_block_per_sm().threads(32).deadline(SHORT);
    let plan = normalize::load(stream.gpu())?.normalize.plan(stream, config)?;
    let mut x = stream.upload(&[3.0, 4.0])?;
    plan.launch(&stream.upload(&[absent])?, &mut x)?;
    Ok(stream.download(&x))
}

#[test]
fn each_runs_its_own_work_from_any_thread_and_a_stall_stays_on_one() -> Test {
    let [a, b] = two()?;
    let streams = [&a.stream, &b.stream];
    let raw = Raw::enter(b.gpu)?;
    let mut contexts = [ptr::null_mut(); 2];
    // SAFETY: the result is writable.
    unsafe { call!(raw, cuCtxGetCurrent(&mut contexts[0])) };
    for thread in thread::scope(|scope| {
        streams
            .map(|stream| scope.spawn(|| normalize_with(stream, u32::MAX)))
            .map(|thread| thread.join())
    }) {
        assert_eq!(thread.unwrap()??, [0.6, 0.8]);
    }
    assert_says(normalize_with(&a.stream, 3)?, "11 of 12 blocks arrived");
    assert_eq!(normalize_with(&b.stream, u32::MAX)??, [0.6, 0.8]);
    // SAFETY: the null stream is always there. It is `a`'s, though `b`'s context is current.
    let null = unsafe { a.gpu.borrow_stream(ptr::null_mut(), ()) }?;
    assert_eq!(normalize_with(&null, u32::MAX)??, [0.6, 0.8]);
    // SAFETY: the result is writable.
    unsafe { call!(raw, cuCtxGetCurrent(&mut contexts[1])) };
    assert_eq!(contexts[0], contexts[1]);
    Ok(())
}

#[test]
fn a_waiter_binds_only_its_own_device_and_a_peer_can_release_it() -> Test {
    let [a, b] = two()?;
    a.gpu.grant_peer_access(b.gpu)?;
    let words = Arc::new(a.stream.zeroed::<i32>(2)?);
    let mut out = a.stream.zeroed(1)?;
    a.stream.synchronize()?;
    legacy::load(a.gpu)?.spin.plan(&a.stream, one_thread())?.launch(&*words, &mut out)?;
    assert_fails!(legacy::load(a.gpu), Error::WaiterLive { .. });

    let release = legacy::load(b.gpu)?.release.all()[0].plan(&b.stream, one_thread())?;
    assert_fails!(release.launch(&*words, 0), Error::WrongDevice { .. });
    // SAFETY: access has been granted, and the owner keeps the memory.
    let peer = unsafe { b.gpu.adopt(words.as_raw(), 2, words) }?;
    release.launch(&peer, 77)?.wait()?;
    assert_eq!((a.stream.download(&out)?, b.stream.download(&peer)?), (vec![77], vec![1, 77]));
    Ok(())
}

/// A new buffer of `owner`'s that holds 1, as `user` sees it.
fn adopt_from(owner: &Rig, user: &Rig) -> Test<Buffer<f32>> {
    let buffer = owner.stream.upload(&[1.0f32])?;
    owner.stream.synchronize()?;
    // SAFETY: the buffer is kept. Without access, the simulator faults and touches nothing.
    Ok(unsafe { user.gpu.adopt(buffer.as_raw(), 1, buffer) }?)
}

#[test]
fn a_peer_uses_a_buffer_only_after_a_grant_in_that_direction() -> Test {
    let uses: [fn(&Rig, &mut Buffer<f32>) -> Test; 3] = [
        |user, remote| Ok(user.stream.fill(remote, 2.0)?.wait()?),
        |user, remote| Ok(user.stream.copy(&user.stream.upload(&[2.0])?, remote)?.wait()?),
        |user, remote| {
            let axpy = interop::load(user.gpu)?.axpy.plan(&user.stream, one_thread())?;
            Ok(axpy.launch(0, 1.0, &user.stream.upload(&[1.0])?, remote)?.wait()?)
        },
    ];
    for write_two in uses {
        let [a, b] = two()?;
        let earlier = adopt_from(&a, &b)?;
        a.gpu.grant_peer_access(b.gpu)?;
        for mut remote in [earlier, adopt_from(&a, &b)?] {
            write_two(&b, &mut remote)?;
            assert_eq!(b.stream.download(&remote)?, [2.0]);
        }
        let fault = write_two(&a, &mut adopt_from(&b, &a)?).err().ok_or("it did not fault")?;
        assert!(matches!(fault.downcast_ref(), Some(Error::ContextLost(_))), "{fault}");
        assert!(a.simulator()?.diagnostics().concat().contains("`Gpu::grant_peer_access`"));
    }
    Ok(())
}

#[test]
fn a_grant_that_cannot_be_given_names_the_cause() -> Test {
    let [a, b] = two()?;
    let far = Rig::simulated(Profile::hopper().peer_path(false))?;
    assert_says(a.gpu.grant_peer_access(a.gpu), "was named as its own peer");
    assert_says(a.gpu.grant_peer_access(far.gpu), "has no peer-to-peer path");
    a.simulator()?.fail_call("cuMemPoolSetAccess", 0, 711)?;
    assert_says(a.gpu.grant_peer_access(b.gpu), "as many peers as it can");
    Ok(a.gpu.grant_peer_access(b.gpu)?)
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_and_a_simulator_cannot_be_peers() -> Test {
    let real = Rig::new()?;
    let simulated = Rig::simulated(Profile::hopper())?;
    assert_says(real.gpu.grant_peer_access(simulated.gpu), "is simulated");
    assert_says(simulated.gpu.grant_peer_access(real.gpu), "is simulated");
    Ok(())
}

#[test]
fn only_a_new_grant_is_refused_beside_a_waiter_of_either_device() -> Test {
    let [a, b] = two()?;
    let other = Rig::simulated(Profile::hopper())?;
    a.gpu.grant_peer_access(b.gpu)?;
    let words = a.gpu.mapped(2)?;
    let spin = legacy::load(a.gpu)?.spin.plan(&a.stream, one_thread())?;
    let waiter = spin.launch(&words, &mut a.stream.zeroed(1)?)?;
    a.gpu.grant_peer_access(b.gpu)?;
    assert_fails!(a.gpu.grant_peer_access(other.gpu), Error::WaiterLive { .. });
    assert_fails!(b.gpu.grant_peer_access(a.gpu), Error::WaiterLive { .. });
    words.store(0, 1)?;
    waiter.wait()?;
    Ok(b.gpu.grant_peer_access(a.gpu)?)
}
