//! What fits on the device, and what is refused.

use std::collections::BTreeSet;
use std::thread;

use gpu_sync::{Blocks, Cluster, Config, Cooperative, Error, Resource};
use gpu_sync_sim::Profile;
use gpu_sync_sys::driver::CUresult;

use crate::raw::Raw;
use crate::rig::{LONG, Rig, Test, assert_says};

gpu_sync::kernels! {
    // SAFETY: each touches only its spans and its block's shared memory.
    unsafe mod capacity {
        fn light(grid: Grid, sms: &mut [u32]);
        fn heavy(grid: Grid, sms: &mut [u32]);
        fn with_own_shared(grid: Grid, sms: &mut [u32]);
        fn idle_light();
        fn idle_heavy(words: &mut [u32]);
        fn count_shared(count: &mut [u32]);
    }
}

/// Launches a plan whose blocks must all be resident, and gives the SM of each.
macro_rules! sms_used_by {
    ($plan:expr) => {{
        let mut sms = $plan.stream().upload(&vec![u32::MAX; $plan.blocks()])?;
        $plan.launch(&mut sms)?.wait_for(LONG)?;
        let sms = $plan.stream().download(&sms)?;
        assert!(!sms.contains(&u32::MAX), "a block did not finish");
        sms
    }};
}

fn distinct(sms: &[u32]) -> usize {
    BTreeSet::from_iter(sms).len()
}

#[test]
fn each_variant_runs_at_its_capacity_and_is_refused_one_block_over() -> Test {
    let rig = Rig::new()?;
    let kernels = capacity::load(rig.gpu)?;
    let light = kernels.light.plan(&rig.stream, Cooperative::largest().threads(256))?;
    let heavy = kernels.heavy.plan(&rig.stream, Cooperative::largest().threads(256))?;
    assert_eq!(light.capacity(), rig.sms() * rig.gpu.limits().threads_per_sm() / 256);
    assert_eq!(heavy.capacity(), rig.sms() * 2, "with {} registers", kernels.heavy.registers());
    assert_eq!(sms_used_by!(light).len(), light.capacity() as usize);
    assert_eq!(sms_used_by!(heavy).len(), heavy.capacity() as usize);

    let one_over = |capacity: u32| Cooperative::blocks(capacity + 1).threads(256);
    for (refusal, capacity, limit, word) in [
        (
            kernels.light.plan(&rig.stream, one_over(light.capacity())).map(drop),
            light.capacity(),
            Resource::Threads,
            "256-thread",
        ),
        (
            kernels.heavy.plan(&rig.stream, one_over(heavy.capacity())).map(drop),
            heavy.capacity(),
            Resource::Registers,
            "registers allow 2",
        ),
    ] {
        let needed = u64::from(capacity) + 1;
        assert_says(
            refusal.clone(),
            &format!("needs {needed} resident blocks, but {capacity} fit"),
        );
        assert_says(refusal.clone(), word);
        let shortfall = assert_fails!(refusal, Error::DoesNotFit(shortfall) => shortfall);
        assert_eq!((shortfall.needed(), shortfall.capacity()), (needed, capacity));
        assert_eq!(shortfall.resource(), limit);
    }
    Ok(())
}

#[test]
fn the_shared_memory_that_a_refusal_suggests_is_the_most_that_fits() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let idle = capacity::load(rig.gpu)?.idle_light;
    let plan =
        |bytes| idle.plan(&rig.stream, Cooperative::blocks(20).threads(32).shared_memory(bytes));
    assert_says(
        plan(118 << 10),
        "`idle_light` needs 20 resident blocks, but 12 fit (12 SMs × 1; shared memory allows 1 \
         block of 118 KiB an SM). Launch at most 12 blocks, or use at most 113 KiB a block",
    );
    assert_eq!(plan(113 << 10)?.capacity(), 24);
    assert_fails!(plan((113 << 10) + 1), Error::DoesNotFit(_));
    Ok(())
}

fn clusters_of(rig: &Rig) -> &'static [Option<u32>] {
    if rig.gpu.limits().has_clusters() { &[None, Some(2), Some(4), Some(8)] } else { &[None] }
}

fn clustered(config: Config<Cooperative>, cluster: Option<u32>) -> Config<Cooperative> {
    cluster.map_or(config, |blocks| config.cluster(Cluster::new(blocks)))
}

#[test]
fn admission_agrees_with_the_driver_at_the_limit_and_one_over() -> Test {
    let rig = Rig::new()?;
    let kernels = capacity::load(rig.gpu)?;
    let raw = Raw::enter(rig.gpu)?;
    let limits = rig.gpu.limits();
    let half = limits.shared_memory_per_sm() / 2 - limits.reserved_shared_memory_per_block();
    let sizes = [0, 7000, 20 << 10, half, half + 1, limits.shared_memory_per_block()];
    let threads: &[u32] = rig.scaled(&[1, 32, 33, 96, 200, 256], &[1, 96]);

    macro_rules! compare {
        ($kernel:expr, $threads:expr, $bytes:expr, $cluster:expr) => {
            let config = |size: Cooperative| {
                clustered(size.threads($threads).shared_memory($bytes), $cluster)
            };
            let plan = $kernel.plan(&rig.stream, config(Cooperative::largest()))?;
            let over = plan.capacity() + $cluster.unwrap_or(1);
            assert_fails!(
                $kernel.plan(&rig.stream, config(Cooperative::blocks(over))),
                Error::DoesNotFit(_)
            );
            // SAFETY: both kernels do nothing when their parameter is zero.
            let launch = |blocks| unsafe {
                raw.launch_cooperative($kernel.as_raw(), &plan, blocks, $cluster)
            };
            assert_eq!(
                [launch(plan.capacity())?, launch(over)?],
                [CUresult::CUDA_SUCCESS, CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE],
                "{plan:?}"
            );
        };
    }
    for &cluster in clusters_of(&rig) {
        for bytes in sizes {
            for &threads in threads {
                compare!(kernels.idle_light, threads, bytes, cluster);
                compare!(kernels.idle_heavy, threads, bytes, cluster);
            }
            compare!(kernels.idle_light, 1024, bytes, cluster);
        }
    }
    Ok(())
}

#[test]
fn the_largest_grid_is_resident_whatever_its_carve_out_and_clusters() -> Test {
    let rig = Rig::new()?;
    let light = capacity::load(rig.gpu)?.light;
    for &cluster in clusters_of(&rig) {
        for bytes in [0, 9 << 10, 40 << 10] {
            let config =
                clustered(Cooperative::largest().threads(32).shared_memory(bytes), cluster);
            for config in [config, config.carve_out(0), config.carve_out(30), config.carve_out(100)]
            {
                let plan = light.plan(&rig.stream, config)?;
                assert_eq!(sms_used_by!(plan).len(), plan.capacity() as usize);
            }
        }
    }
    Ok(())
}

#[test]
fn turing_rounds_a_small_carve_out_up_to_32_kib() -> Test {
    let rig = Rig::simulated(Profile::turing())?;
    let config = Cooperative::largest().threads(32).shared_memory(7 << 10).carve_out(0);
    let plan = capacity::load(rig.gpu)?.light.plan(&rig.stream, config)?;
    assert_eq!(plan.blocks_per_sm(), 4);
    assert_eq!(sms_used_by!(plan).len(), 4 * rig.sms() as usize);
    Ok(())
}

#[test]
fn clusters_leave_sms_unused_and_are_named_for_it() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let light = capacity::load(rig.gpu)?.light;
    let config = |size: Cooperative, cluster| {
        clustered(size.threads(32).shared_memory(120 << 10), Some(cluster))
    };
    for (cluster, capacity) in [(2, 12), (4, 8), (8, 8)] {
        let plan = light.plan(&rig.stream, config(Cooperative::largest(), cluster))?;
        assert_eq!(distinct(&sms_used_by!(plan)), capacity);
    }
    let refusal = light.plan(&rig.stream, config(Cooperative::blocks(12), 4));
    let shortfall = assert_fails!(refusal, Error::DoesNotFit(shortfall) => shortfall);
    assert_eq!((shortfall.capacity(), shortfall.resource()), (8, Resource::Clusters));
    Ok(())
}

#[test]
fn one_block_per_sm_gives_each_block_an_sm_of_its_own() -> Test {
    let rig = Rig::new()?;
    let kernels = capacity::load(rig.gpu)?;
    for (size, blocks) in
        [(Cooperative::one_block_per_sm(), rig.sms()), (Cooperative::one_block_on_each_of(5), 5)]
    {
        let tiny = size.threads(32);
        for config in [tiny, tiny.shared_memory(3000), tiny.carve_out(0)] {
            let bare = kernels.light.plan(&rig.stream, config)?;
            let own = kernels.with_own_shared.plan(&rig.stream, config)?;
            assert_eq!([bare.blocks_per_sm(), own.blocks_per_sm()], [1, 1]);
            for sms in [sms_used_by!(bare), sms_used_by!(own)] {
                assert_eq!([sms.len(), distinct(&sms)], [blocks as usize; 2]);
            }
        }
    }
    let too_many = Cooperative::one_block_on_each_of(rig.sms() + 1).threads(32);
    let refusal = kernels.light.plan(&rig.stream, too_many);
    assert_fails!(refusal, Error::DoesNotFit(shortfall) if shortfall.resource() == Resource::Sms);
    Ok(())
}

#[test]
fn two_threads_launch_one_kernel_with_little_and_much_shared_memory() -> Test {
    let rig = Rig::new()?;
    let gpu = rig.gpu;
    let kernel = capacity::load(rig.gpu)?.count_shared;
    let launches = rig.scaled(500, 20);
    let work = |bytes: usize| -> Test {
        let stream = gpu.stream()?;
        let mut count = stream.zeroed(1)?;
        for _ in 0..launches {
            kernel
                .plan(&stream, Blocks::new(1).threads(64).shared_memory(bytes))?
                .launch(&mut count)?;
        }
        assert_eq!(stream.download(&count)?, [launches * bytes as u32 / 4]);
        Ok(())
    };
    let much = gpu.limits().shared_memory_per_block().min(100 << 10);
    let plan = |bytes| kernel.plan(&rig.stream, Blocks::new(1).threads(64).shared_memory(bytes));
    let earlier = plan(much)?;
    let _later = plan(4 << 10)?;
    earlier.launch(&mut rig.stream.zeroed(1)?)?.wait()?;
    thread::scope(|scope| {
        let other = scope.spawn(|| work(much));
        work(4 << 10).and(other.join().unwrap())
    })
}

#[test]
fn a_shape_or_size_beyond_a_limit_is_refused_with_the_limit() -> Test {
    let rig = Rig::new()?;
    let kernels = capacity::load(rig.gpu)?;
    let one = Blocks::new(1);
    for (config, message) in [
        (Blocks::new([4, 0]).threads(32), "a grid of 4×0 is empty"),
        (Blocks::new([1, 65536]).threads(32), "the most along y is 65535"),
        (Blocks::covering(usize::MAX).threads(1), "the most along x is 2147483647"),
        (one.threads(0), "a block of 0 is empty"),
        (one.threads([1, 1, 65]), "the most along z is 64"),
        (one.threads([32, 33]), "1056 threads, but the device allows 1024"),
        (one.threads(32).shared_memory(usize::MAX), "shared memory, but the device allows"),
        (one.threads(32).carve_out(101), "its carve-out is 101%"),
    ] {
        assert_says(kernels.idle_light.plan(&rig.stream, config), message);
    }
    assert_says(kernels.idle_heavy.plan(&rig.stream, one.threads(257)), "launch bounds allow 256");
    Ok(())
}

#[test]
fn a_grid_has_no_more_blocks_than_its_sums_can_count() -> Test {
    let rig = Rig::simulated(Profile::hopper().gpcs([200, 200]))?;
    let plan =
        capacity::load(rig.gpu)?.light.plan(&rig.stream, Cooperative::largest().threads(32))?;
    assert_eq!(plan.blocks(), (1 << 13) - 1);
    Ok(())
}
