//! Each launch attribute has its effect, or reaches the driver as it was given.

use std::ops::RangeInclusive;
use std::thread;

use gpu_sync::{
    AccessWindow, Blocks, Caching, Call, Cluster, ClusterPolicy, Config, Cooperative, Error,
    LaunchEvent, Priority, SyncDomain, Trigger,
};
use gpu_sync_sim::Profile;
use gpu_sync_sys::driver::{
    CUaccessProperty, CUclusterSchedulingPolicy, CUlaunchAttributeID as Id, CUlaunchMemSyncDomain,
};

use crate::raw::Raw;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says, until};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    unsafe mod attributes {
        fn nothing();
        fn locate(places: &mut [u32]);
        fn measure_cluster(extents: &mut [u32]);
        fn lead(watch: Watch, flags: Mapped<u32>);
        fn follow(flags: Mapped<u32>);
    }
}

const MAY_RELEASE: usize = 0;
const MAY_END: usize = 1;
const FOLLOWED: usize = 2;
const FLAGS: usize = 3;

/// The field that the driver recorded for a launch with that configuration.
macro_rules! read_back {
    ($rig:expr, $config:expr, $id:ident.$field:ident) => {{
        let plan = attributes::load($rig.gpu)?.nothing.plan(&$rig.stream, $config)?;
        plan.launch()?.wait()?;
        let value = Raw::enter($rig.gpu)?.read_back(&plan, Id::$id, || plan.launch())?;
        // SAFETY: the value started zeroed, and any bits are valid for each of its fields.
        unsafe { value.$field }
    }};
}

fn plain() -> Config<Blocks> {
    Blocks::new(4).threads(32)
}

/// The device at hand if it is Hopper or later, and else a simulated one.
pub(crate) fn recent() -> Test<Rig> {
    let rig = Rig::new()?;
    if rig.gpu.limits().has_clusters() { Ok(rig) } else { Rig::simulated(Profile::hopper()) }
}

#[test]
fn shapes_of_three_dimensions_reach_the_kernel() -> Test {
    let rig = Rig::new()?;
    let config = Blocks::new([2, 3, 4]).threads([5, 3, 2]);
    let mut places = rig.stream.zeroed(720 * 6)?;
    attributes::load(rig.gpu)?.locate.plan(&rig.stream, config)?.launch(&mut places)?;
    let expected =
        (0..720).flat_map(|i| [i % 5, i / 5 % 3, i / 15 % 2, i / 30 % 2, i / 60 % 3, i / 180]);
    assert_eq!(rig.stream.download(&places)?, Vec::from_iter(expected));
    Ok(())
}

#[test]
fn a_covering_grid_has_a_thread_for_each_item() -> Test {
    let rig = Rig::new()?;
    let nothing = attributes::load(rig.gpu)?.nothing;
    for (items, blocks) in [(0, 1), (1, 1), (64, 1), (65, 2)] {
        assert_eq!(
            nothing.plan(&rig.stream, Blocks::covering(items).threads([8, 8]))?.blocks(),
            blocks
        );
    }
    Ok(())
}

#[test]
fn only_a_cooperative_plan_is_launched_cooperatively() -> Test {
    let rig = Rig::new()?;
    let together = Cooperative::blocks(4).threads(32);
    assert_eq!(read_back!(rig, together, CU_LAUNCH_ATTRIBUTE_COOPERATIVE.cooperative), 1);
    assert_eq!(read_back!(rig, plain(), CU_LAUNCH_ATTRIBUTE_COOPERATIVE.cooperative), 0);
    Ok(())
}

#[test]
fn the_carve_out_reaches_the_driver() -> Test {
    let rig = Rig::new()?;
    for percent in [25, 100] {
        let config = plain().carve_out(percent);
        let recorded = read_back!(
            rig,
            config,
            CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT.sharedMemCarveout
        );
        assert_eq!(recorded, percent.into());
    }
    Ok(())
}

#[test]
fn a_kernel_sees_the_shape_of_its_cluster() -> Test {
    let rig = recent()?;
    let kernel = attributes::load(rig.gpu)?.measure_cluster;
    let mut extents = rig.stream.zeroed(3)?;
    for shape in [[2, 1, 1], [1, 4, 2]] {
        let config = Blocks::new([2, 4, 2]).threads(32).cluster(Cluster::new(shape));
        kernel.plan(&rig.stream, config)?.launch(&mut extents)?;
        assert_eq!(rig.stream.download(&extents)?, shape);
    }
    let plan = |blocks: u32| kernel.plan(&rig.stream, plain().cluster(Cluster::new(blocks)));
    assert_says(plan(3), "a grid of 4 does not divide into clusters of 3");
    assert_says(plan(0), "a cluster of 0 is empty");
    assert_says(plan(32), "a cluster has 32 blocks");
    Ok(())
}

#[test]
fn the_cluster_policy_reaches_the_driver() -> Test {
    use CUclusterSchedulingPolicy as Policy;
    let rig = recent()?;
    for (policy, expected) in [
        (ClusterPolicy::Spread, Policy::CU_CLUSTER_SCHEDULING_POLICY_SPREAD),
        (ClusterPolicy::LoadBalancing, Policy::CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING),
    ] {
        let config = plain().cluster(Cluster::new(2).policy(policy));
        let recorded = read_back!(
            rig,
            config,
            CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
                .clusterSchedulingPolicyPreference
        );
        assert_eq!(recorded, expected);
    }
    Ok(())
}

#[test]
fn priorities_of_plans_and_streams_reach_the_driver() -> Test {
    let rig = Rig::new()?;
    let highest = 1 - rig.gpu.limits().priority_levels().cast_signed();
    for (priority, expected) in
        [(Priority::NORMAL, 0), (Priority::raised_by(1), -1), (Priority::HIGHEST, highest)]
    {
        assert_eq!(
            read_back!(rig, plain().priority(priority), CU_LAUNCH_ATTRIBUTE_PRIORITY.priority),
            expected
        );
        let stream = rig.gpu.stream_with_priority(priority)?;
        let mut of_stream = 1;
        // SAFETY: the stream is alive, and the result is writable.
        unsafe {
            call!(Raw::enter(rig.gpu)?, cuStreamGetPriority(stream.as_raw(), &mut of_stream))
        };
        assert_eq!(of_stream, expected);
    }
    Ok(())
}

#[test]
fn the_sync_domain_reaches_the_driver() -> Test {
    let rig = recent()?;
    for (domain, expected) in [
        (SyncDomain::Default, CUlaunchMemSyncDomain::CU_LAUNCH_MEM_SYNC_DOMAIN_DEFAULT),
        (SyncDomain::Remote, CUlaunchMemSyncDomain::CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE),
    ] {
        assert_eq!(
            read_back!(
                rig,
                plain().sync_domain(domain),
                CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN.memSyncDomain
            ),
            expected
        );
    }
    Ok(())
}

#[test]
fn the_access_window_reaches_the_driver() -> Test {
    let rig = recent()?;
    let buffer = rig.stream.zeroed::<u32>(1 << 16)?;
    assert!(rig.gpu.set_persisting_cache(1 << 20)? >= 1 << 20);
    let window = AccessWindow::new(buffer.slice(1024..)?, Caching::Persisting);
    let config = plain().access_window(window.fraction(0.5));
    let recorded =
        read_back!(rig, config, CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW.accessPolicyWindow);
    assert_eq!(recorded.base_ptr.addr() as u64, buffer.as_raw() + 4096);
    assert_eq!((recorded.num_bytes, recorded.hitRatio), ((4 << 16) - 4096, 0.5));
    assert_eq!(recorded.hitProp, CUaccessProperty::CU_ACCESS_PROPERTY_PERSISTING);
    assert_eq!(rig.gpu.set_persisting_cache(0)?, 0);

    let nothing = attributes::load(rig.gpu)?.nothing;
    assert_says(
        nothing.plan(&rig.stream, plain().access_window(window.fraction(f32::NAN))),
        "fraction is NaN",
    );
    assert_fails!(rig.gpu.set_persisting_cache(usize::MAX), Error::Unsupported { .. });
    Ok(())
}

#[test]
fn every_attribute_works_in_one_launch() -> Test {
    let rig = recent()?;
    let mut extents = rig.stream.zeroed(3)?;
    let config = Cooperative::largest()
        .threads([8, 4])
        .shared_memory(60 << 10)
        .carve_out(100)
        .cluster(Cluster::new(2).policy(ClusterPolicy::Spread))
        .priority(Priority::HIGHEST)
        .sync_domain(SyncDomain::Remote)
        .access_window(AccessWindow::new(&extents, Caching::Streaming));
    let plan = attributes::load(rig.gpu)?.measure_cluster.plan(&rig.stream, config)?;
    let mut released = rig.gpu.launch_event()?;
    let mut placed = rig.gpu.launch_event()?;
    let call = plan.call(&mut extents).programmatic_event(&mut released, Trigger::Release);
    call.launch_completion_event(&mut placed).launch()?;
    assert_eq!(rig.stream.download(&extents)?, [2, 1, 1]);
    until(|| Ok(released.has_fired()? && placed.has_fired()?))
}

/// How far a launch has got.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Queued,
    Running,
    Released,
    Ended,
}

/// Takes a launch through its stages. A kernel that waits for the event must not run before the
/// first of `fires`, and must have run at the last.
fn assert_fires(
    fires: RangeInclusive<Stage>,
    attach: for<'a> fn(Call<'a>, &'a mut LaunchEvent) -> Call<'a>,
) -> Test {
    let rig = recent()?;
    let kernels = attributes::load(rig.gpu)?;
    let other = rig.gpu.stream()?;
    let ahead = rig.gpu.mapped(FLAGS)?;
    let flags = rig.gpu.mapped(FLAGS)?;
    let lead = kernels.lead.plan(&rig.stream, Blocks::new(1).threads(32))?;
    let follow = kernels.follow.plan(&other, Blocks::new(1).threads(1))?;
    let mut event = rig.gpu.launch_event()?;

    lead.launch(&ahead)?;
    let leader = attach(lead.call(&flags), &mut event).launch()?;
    other.after_launch_event(&event)?;
    let follower = follow.launch(&flags)?;
    for stage in [Stage::Queued, Stage::Running, Stage::Released, Stage::Ended] {
        match stage {
            Stage::Queued => {}
            Stage::Running => ahead.fill(1),
            Stage::Released => flags.store(MAY_RELEASE, 1)?,
            Stage::Ended => flags.store(MAY_END, 1)?,
        }
        if stage < *fires.start() {
            thread::sleep(SHORT);
            assert_eq!((flags.load(FOLLOWED)?, event.has_fired()?), (0, false));
            assert_says(event.wait(SHORT), "the launch event had not fired");
        } else if stage >= *fires.end() {
            follower.wait_for(LONG)?;
        }
    }
    assert_eq!(flags.load(FOLLOWED)?, 1);
    Ok(leader.wait().and(event.wait(LONG))?)
}

#[test]
fn a_programmatic_event_fires_no_earlier_than_the_release() -> Test {
    assert_fires(Stage::Released..=Stage::Ended, |call, event| {
        call.programmatic_event(event, Trigger::Release)
    })
}

#[test]
fn a_programmatic_event_at_block_start_fires_no_earlier_than_that() -> Test {
    assert_fires(Stage::Running..=Stage::Ended, |call, event| {
        call.programmatic_event(event, Trigger::BlockStart)
    })
}

#[test]
fn a_launch_completion_event_fires_as_the_kernel_starts() -> Test {
    assert_fires(Stage::Running..=Stage::Running, |call, event| call.launch_completion_event(event))
}

#[test]
fn what_an_older_device_lacks_is_refused_by_name() -> Test {
    let rig = Rig::simulated(Profile::turing())?;
    let nothing = attributes::load(rig.gpu)?.nothing;
    let buffer = rig.stream.zeroed::<u8>(1)?;
    let mut event = rig.gpu.launch_event()?;
    let window = AccessWindow::new(&buffer, Caching::Streaming);
    let plan = |config| nothing.plan(&rig.stream, config);
    assert_says(plan(plain().cluster(Cluster::new(2))), "a cluster launch is not supported");
    assert_says(plan(plain().access_window(window)), "an access window is not supported");

    let harmless = plan(plain().sync_domain(SyncDomain::Remote))?;
    let call = harmless.call().programmatic_event(&mut event, Trigger::Release);
    assert_says(call.launch(), "a programmatic event is not supported");
    Ok(harmless.launch()?.wait()?)
}
