//! Foreign kernels take every kind of launch that ours do.

use std::collections::BTreeSet;

use gpu_sync::{
    AccessWindow, Blocks, Caching, Cluster, Cooperative, Error, Group, Priority, Stream,
    SyncDomain, Volatile,
};
use gpu_sync_sys::driver::{CUlaunchAttributeID as Id, CUlaunchMemSyncDomain};

use crate::attributes::recent;
use crate::legacy::{interop, legacy, legacy_grids, legacy_hopper, legacy_parent};
use crate::raw::Raw;
use crate::recording::ForeignStream;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says};
use crate::signals::one_thread;

#[test]
fn every_attribute_reaches_the_driver() -> Test {
    let rig = recent()?;
    let cached = rig.stream.zeroed::<u32>(256)?;
    let mut event = rig.gpu.launch_event()?;
    let config = Cooperative::blocks(4)
        .threads(32)
        .shared_memory(100 << 10)
        .carve_out(75)
        .cluster(Cluster::new(2))
        .priority(Priority::raised_by(1))
        .sync_domain(SyncDomain::Remote)
        .access_window(AccessWindow::new(&cached, Caching::Streaming));
    let plan = legacy::load(rig.gpu)?.nothing.plan(&rig.stream, config)?;
    let raw = Raw::enter(rig.gpu)?;
    plan.call().launch_completion_event(&mut event).launch()?.wait()?;
    event.wait(LONG)?;
    let read = |id| raw.read_back(&plan, id, || plan.launch());
    // SAFETY: each value started zeroed, and any bits are valid for each of its fields.
    unsafe {
        assert_eq!(read(Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE)?.cooperative, 1);
        assert_eq!(
            read(Id::CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)?.sharedMemCarveout,
            75
        );
        assert_eq!(read(Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)?.clusterDim.x, 2);
        assert_eq!(read(Id::CU_LAUNCH_ATTRIBUTE_PRIORITY)?.priority, -1);
        assert_eq!(
            read(Id::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN)?.memSyncDomain,
            CUlaunchMemSyncDomain::CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE
        );
        assert_eq!(
            read(Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW)?.accessPolicyWindow.num_bytes,
            1024
        );
    }
    Ok(())
}

/// Runs `grid.sync()` with a block on each of the stream's SMs, twice directly and twice in a
/// graph, and returns those SMs.
fn rotate_on_every_sm(stream: &Stream) -> Test<BTreeSet<u32>> {
    let rotate = legacy_grids::load(stream.gpu())?.rotate;
    let blocks = stream.sms();
    let plan = rotate.plan(stream, Cooperative::one_block_per_sm().threads(64).shared_memory(4))?;
    let mut cells = stream.upload(&Vec::from_iter(0..blocks))?;
    let mut sms = stream.zeroed(blocks as usize)?;
    let mut graph = stream.graph()?;
    graph.launch(plan.call(&mut cells, &mut sms, 500))?;
    let graph = graph.finish()?;
    for _ in 0..2 {
        plan.launch(&mut cells, &mut sms, 1)?;
        graph.replay()?;
    }
    let mut expected = Vec::from_iter(0..blocks);
    expected.rotate_right(1002 % blocks as usize);
    assert_eq!(stream.download(&cells)?, expected);

    let too_many = Cooperative::blocks(blocks + 1).threads(64).shared_memory(plan.shared_memory());
    assert_fails!(rotate.plan(stream, too_many), Error::DoesNotFit(_));
    let sms = BTreeSet::from_iter(stream.download(&sms)?);
    assert_eq!(sms.len(), blocks as usize);
    Ok(sms)
}

#[test]
fn grid_sync_works_with_one_block_on_each_sm_of_the_device_or_a_partition() -> Test {
    let rig = Rig::new()?.with_hopper()?;
    rotate_on_every_sm(&rig.stream)?;
    let ([small], rest) = rig.gpu.partition([8])?;
    assert!(
        rotate_on_every_sm(&small.stream()?)?.is_disjoint(&rotate_on_every_sm(&rest.stream()?)?)
    );
    Ok(())
}

#[test]
fn a_compiled_cluster_shape_is_taken_up_and_held_to() -> Test {
    let rig = Rig::new()?.with_hopper()?;
    let in_pairs = legacy_hopper::load(rig.gpu)?.in_pairs;
    let mut out = rig.stream.zeroed(1)?;
    in_pairs.plan(&rig.stream, Cooperative::largest().threads(128))?.launch(&mut out)?;
    assert_eq!(rig.stream.download(&out)?, [2]);
    assert_fails!(
        in_pairs.plan(&rig.stream, Blocks::new(3).threads(128)),
        Error::InvalidPlan { .. }
    );
    let fours = Blocks::new(4).threads(128).cluster(Cluster::new(4));
    assert_says(in_pairs.plan(&rig.stream, fours), "compiled for clusters of 2, not 4");
    Ok(())
}

#[test]
fn a_dependent_launch_starts_early_and_reads_late() -> Test {
    let rig = Rig::new()?.with_hopper()?;
    let kernels = legacy_hopper::load(rig.gpu)?;
    let stream = &rig.stream;
    let lead = kernels.lead.plan(stream, one_thread())?;
    let follow = kernels.follow.plan(stream, one_thread())?;
    let has_followed = rig.gpu.mapped(1)?;
    let mut value = stream.zeroed(1)?;
    lead.launch(&has_followed, 21, &mut value)?;
    follow.launch(&has_followed, &mut value)?;
    assert_eq!(stream.download(&value)?, [42]);
    Ok(())
}

#[test]
fn foreign_waiters_meet_in_a_group_across_partitions_and_in_a_graph() -> Test {
    let rig = Rig::new()?;
    let shake_hands = legacy::load(rig.gpu)?.shake_hands;
    let stream = &rig.stream;
    let ([small], rest) = rig.gpu.partition([2])?;
    let left = shake_hands.plan(&small.stream()?, one_thread())?;
    let right = shake_hands.plan(&rest.stream()?, one_thread())?;
    let flags = stream.zeroed(2)?;
    let mut counts = stream.zeroed(2)?;
    let first = Volatile::from(&flags);
    let counts_shared = counts.share();
    let second = first.offset(1)?;
    let mine = counts_shared;
    let theirs = counts_shared.slice(1..)?;
    let calls = || [left.call(first, second, mine), right.call(second, first, theirs)];

    let group = Group::new(stream, &[&left, &right])?;
    let mut graph = stream.graph()?;
    graph.group(calls())?;
    let graph = graph.finish()?;
    for _ in 0..rig.scaled(500, 10) {
        group.launch(calls())?;
        graph.replay()?;
    }
    assert_fails!(first.offset(3), Error::OutOfRange { .. });
    assert_eq!(stream.download(&counts)?, [rig.scaled(1000, 20); 2]);
    Ok(())
}

#[test]
fn a_group_of_both_kinds_ends_only_with_its_foreign_member_and_reports_our_stall() -> Test {
    let rig = Rig::new()?;
    let theirs = legacy::load(rig.gpu)?;
    let stream = &rig.stream;
    let spin = theirs.spin.plan(stream, one_thread())?;
    let greet = interop::load(rig.gpu)?.greet;
    let short_greet = greet.plan(stream, one_thread().deadline(SHORT))?;
    let greet = greet.plan(stream, one_thread())?;
    let group = Group::new(stream, &[&spin, &greet])?;
    let stalling = Group::new(stream, &[&spin, &short_greet])?;
    let words = rig.gpu.mapped(2)?;
    let flags = rig.gpu.mapped(2)?;
    let mut payload = stream.zeroed(1)?;
    let mut greeted = stream.zeroed(1)?;

    flags.store(1, 1)?;
    let both = group.launch([spin.call(&words, &mut payload), greet.call(&flags, &mut greeted)])?;
    crate::rig::until(|| Ok(flags.load(1)? == 0))?;
    assert_fails!(both.wait_for(SHORT), Error::TimedOut { .. });
    words.store(1, 7).and(words.store(0, 1))?;
    assert_eq!((stream.download(&payload)?, stream.download(&greeted)?), (vec![7], vec![1]));

    let stalled = stalling
        .launch([spin.call(&words, &mut payload), short_greet.call(&flags, &mut greeted)])?;
    assert_says(stalled.wait(), "`greet` stalled");
    both.wait()?;
    assert!(stream.acknowledge()?.is_some());
    Ok(())
}

#[test]
fn a_group_of_foreign_kernels_must_fit() -> Test {
    let rig = Rig::new()?;
    let whole = legacy::load(rig.gpu)?
        .spin
        .plan(&rig.stream, Cooperative::one_block_per_sm().threads(1))?;
    assert_fails!(Group::new(&rig.stream, &[&whole, &whole]), Error::WouldStall { .. });
    Ok(())
}

#[test]
fn a_graph_replays_and_updates_a_foreign_kernel() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let scale = legacy::load(rig.gpu)?.scale.plan(&rig.stream, one_thread())?;
    let mut into = stream.zeroed(2)?;
    let mut graph = stream.graph()?;
    let node = graph.launch(scale.call(&stream.upload(&[1.0, 2.0])?, &mut into, None, 3.0, 2))?;
    let mut graph = graph.finish()?;
    graph.replay()?;
    let other = stream.upload(&[5.0])?;
    graph.update(node, [scale.call(&other, &mut into, Some(other.slice(..)?), 2.0, 1)])?;
    graph.replay()?;
    assert_eq!(stream.download(&into)?, [15.0, 6.0]);
    Ok(())
}

own_process_tests!(
    fn a_foreign_parent_that_is_not_declared_still_rules_out_partitions(rig: Rig) {
        gpu_sync::kernels! {
            // SAFETY: the module declares no kernel, so none can be launched.
            unsafe mod legacy_parent {}
        }
        legacy_parent::load(rig.gpu)?;
        assert_says(rig.gpu.partition([8]), "the image `legacy_parent`");
    }

    fn plain_child_launches_end_before_later_work_in_a_stream_or_any_graph(rig: Rig) {
        let owned = ForeignStream::new(rig.gpu)?;
        let partitions = rig.gpu.partition([4])?;
        assert_says(legacy_parent::load(rig.gpu), "would make the device's partitions share SMs");
        drop(partitions);
        let stream = &owned.stream;
        let config = one_thread().pending_launches(5100);
        let plan = legacy_parent::load(rig.gpu)?.parent.plan(stream, config)?;
        let mut count = stream.zeroed(1)?;
        plan.launch(&mut count, 5000, 1)?;
        assert_eq!(stream.download(&count)?, [10_000]);

        let mut ours = stream.graph()?;
        ours.launch(plan.call(&mut count, 3, 20))?;
        ours.finish()?.replay()?;
        assert_eq!(stream.download(&count)?, [3 << 20]);
        // SAFETY: it is replayed on the plan's stream.
        owned.capture(|raw| Ok(unsafe { plan.call(&mut count, 5, 20).record(raw) }?))?.replay()?;
        assert_eq!(stream.download(&count)?, [5 << 20]);
        assert_says(Group::new(stream, &[&plan]), "neither is `dependent` nor `launches_children`");
        assert_says(rig.gpu.partition([4]), "the image `legacy_parent`");
    }
);
