//! Several devices in one process. They are simulated, even on a host with a GPU.

use std::sync::Arc;
use std::{ptr, thread};

use gpu_sync::{Cooperative, Error};
use gpu_sync_kernels::normalize;
use gpu_sync_sim::Profile;

use crate::legacy::legacy;
use crate::raw::Raw;
use crate::rig::{Rig, SHORT, Test, assert_says};
use crate::signals::one_thread;

fn two() -> Test<[Rig; 2]> {
    Ok([Rig::simulated(Profile::hopper())?, Rig::simulated(Profile::turing())?])
}

fn normalize_with(stream: &gpu_sync::Stream, absent: u32) -> Test<gpu_sync::Result<Vec<f32>>> {
    let config = Cooperative::one_block_per_sm().threads(32).deadline(SHORT);
    let (plan, mut x) = (
        normalize::load(stream.gpu())?.normalize.plan(stream, config)?,
        stream.upload(&[3.0, 4.0])?,
    );
    plan.launch(&stream.upload(&[absent])?, &mut x)?;
    Ok(stream.download(&x))
}

#[test]
fn each_runs_its_own_work_from_any_thread_and_a_stall_stays_on_one() -> Test {
    let [a, b] = two()?;
    let (streams, raw, mut contexts) =
        ([&a.stream, &b.stream], Raw::enter(b.gpu)?, [ptr::null_mut(); 2]);
    // SAFETY: the result is writable.
    unsafe { call!(raw, cuCtxGetCurrent(&mut contexts[0])) };
    for thread in thread::scope(|scope| {
        streams.map(|it| scope.spawn(|| normalize_with(it, u32::MAX))).map(|it| it.join())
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
    let (words, mut out) = (Arc::new(a.stream.zeroed::<i32>(2)?), a.stream.zeroed(1)?);
    a.stream.synchronize()?;
    legacy::load(a.gpu)?.spin.plan(&a.stream, one_thread())?.launch(&*words, &mut out)?;
    assert_fails!(legacy::load(a.gpu), Error::WaiterLive { .. });

    let release = legacy::load(b.gpu)?.release.all()[0].plan(&b.stream, one_thread())?;
    assert_fails!(release.launch(&*words, 0), Error::WrongDevice { .. });
    // SAFETY: simulated devices reach each other's memory, which the owner keeps.
    let peer = unsafe { b.gpu.adopt(words.as_raw(), 2, words) }?;
    release.launch(&peer, 77)?.wait()?;
    assert_eq!((a.stream.download(&out)?, b.stream.download(&peer)?), (vec![77], vec![1, 77]));
    Ok(())
}
