//! The bounded waits for a cluster and for an mbarrier.

use std::time::Instant;

use gpu_sync::error::Deadlock;
use gpu_sync::{Blocks, Cluster, Error, WaitKind};

use crate::rig::{LONG, Rig, SHORT, Test, assert_says, line_of};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments and its cluster's shared memory.
    unsafe mod clusters {
        fn rotate_words(watch: Watch, rounds: u32, absent: u32, seen: &mut [u32]);
        #[requires(threads = 96)]
        fn pass_words(watch: Watch, phases: u32, seen: &mut [u32]);
    }
}

const SOURCE: &str = include_str!("clusters.cu");
const NOBODY: u32 = u32::MAX;

#[test]
fn a_clusters_barrier_orders_its_shared_memory() -> Test {
    let rig = Rig::new()?.with_hopper()?;
    let kernel = clusters::load(rig.gpu)?.rotate_words;
    let rounds = rig.scaled(200, 6);
    let many = rig.scaled(4096, 16);
    for (blocks, cluster, threads) in [(3, 1, 32), (2, 2, 1), (8, 8, 3), (many, 4, 100)] {
        let config = Blocks::new(blocks).threads(threads).cluster(Cluster::new(cluster));
        let mut seen = rig.stream.zeroed(blocks as usize)?;
        kernel.plan(&rig.stream, config)?.launch(rounds, NOBODY, &mut seen)?;
        let expected = (0..blocks).map(|block| (block + rounds) % cluster + rounds);
        assert_eq!(rig.stream.download(&seen)?, Vec::from_iter(expected));
    }
    Ok(())
}

#[test]
fn a_block_that_misses_its_clusters_barrier_is_reported_long_before_the_deadline() -> Test {
    let rig = Rig::new()?.with_hopper()?;
    let stream = &rig.stream;
    let config = Blocks::new(8).threads(64).cluster(Cluster::new(4)).deadline(LONG);
    let plan = clusters::load(rig.gpu)?.rotate_words.plan(stream, config)?;
    let mut seen = stream.zeroed(8)?;
    let start = Instant::now();
    let outcome = plan.launch(2, 5, &mut seen)?.wait();
    assert!(start.elapsed() < LONG / 2);
    let line = line_of(SOURCE, "The missed barrier");
    let text = format!("at the cluster barrier in clusters.cu:{line}: 3 of 4 blocks arrived");
    assert_says(outcome.clone(), &text);
    let deadlock = assert_fails!(outcome, Error::Stalled(stall) => stall.deadlock());
    assert_eq!(deadlock, Some(Deadlock::BlockAbsent));

    stream.acknowledge()?;
    plan.launch(2, NOBODY, &mut seen)?;
    assert_eq!(stream.download(&seen)?, [4, 5, 2, 3, 4, 5, 2, 3]);
    Ok(())
}

#[test]
fn a_wait_for_an_mbarrier_acquires_or_names_its_line() -> Test {
    let rig = Rig::new()?.with_hopper()?;
    let stream = &rig.stream;
    let config = Blocks::new(1).threads(96).deadline(SHORT);
    let plan = clusters::load(rig.gpu)?.pass_words.plan(stream, config)?;
    let mut seen = stream.zeroed(96)?;
    for (phases, wait) in (0..).zip(["As threads", "As a warp", "As a block"]) {
        let stall =
            assert_fails!(plan.launch(phases, &mut seen)?.wait(), Error::Stalled(stall) => stall);
        assert_eq!(
            (stall.kind(), stall.site().line()),
            (WaitKind::Mbarrier, line_of(SOURCE, wait))
        );
        stream.acknowledge()?;
    }
    plan.launch(3, &mut seen)?;
    assert_eq!(stream.download(&seen)?, [[33; 32], [12; 32], [12; 32]].concat());
    Ok(())
}
