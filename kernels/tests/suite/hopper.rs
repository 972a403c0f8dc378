//! The library's waits beside clusters' shared memory, and beside TMA.

use gpu_sync::{Blocks, Cluster, Cooperative, Error, Resident, TensorMap, Tiling};

use crate::rig::{LONG, SHORT, line_of};
use crate::signals::{one_thread, signals};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments and its cluster's shared memory.
    unsafe mod hopper {
        fn share_word(go: Listener, seen: &mut [u32]);
        fn share_word_in_halves(go: Listener, seen: &mut [u32]);
        fn share_word_as_service(request: Request<u32, u32>, go: Listener, seen: &mut [u32]);
        #[requires(threads = 64)]
        fn rotate_tiles(grid: Grid, rounds: u32, map: &TensorMap<*const u32>, tiles: &mut [u32]);
    }
}

const SOURCE: &str = include_str!("hopper.cu");

#[track_caller]
fn assert_first_block_stalled<T>(outcome: gpu_sync::Result<T>) {
    let line = assert_fails!(outcome, Error::Stalled(stall) => stall.site().line());
    assert_eq!(line, line_of(SOURCE, "the first block's wait"));
}

// A failure here kills the context, so each has a process of its own.
own_process_tests!(
    fn a_block_that_returns_after_a_stall_leaves_its_shared_memory_to_its_cluster(rig: Rig) {
        let rig = rig.with_hopper()?;
        let stream = &rig.stream;
        let share_word = hopper::load(rig.gpu)?.share_word;
        let raise = signals::load(rig.gpu)?.raise_each.plan(stream, one_thread())?;
        for (blocks, cluster, threads) in [(2, 2, 1), (2, 2, 100), (rig.scaled(4096, 64), 8, 256)] {
            let config = Blocks::new(blocks).threads(threads).cluster(Cluster::new(cluster));
            let plan = share_word.plan(stream, config.deadline(SHORT))?;
            let (notifier, go) = stream.signals(1)?;
            let mut seen = stream.zeroed(blocks as usize)?;
            let mut graph = stream.graph()?;
            graph.launch(plan.call(&go, &mut seen))?;
            let graph = graph.finish()?;

            assert_first_block_stalled(plan.launch(&go, &mut seen)?.wait());
            stream.acknowledge()?;
            assert_first_block_stalled(graph.replay()?.wait());
            stream.acknowledge()?;
            raise.launch(&notifier, 0, 1)?;
            plan.launch(&go, &mut seen)?;
            graph.replay()?;
            assert_eq!(stream.download(&seen)?, vec![42; blocks as usize]);
        }
    }

    fn a_block_may_return_between_the_halves_of_a_cluster_barrier(rig: Rig) {
        let rig = rig.with_hopper()?;
        let kernel = hopper::load(rig.gpu)?.share_word_in_halves;
        let (_notifier, go) = rig.stream.signals(1)?;
        for (blocks, threads) in [(2, 1), (2, 128), (4, 32)] {
            let config = Blocks::new(blocks).threads(threads).cluster(Cluster::new(blocks));
            let mut seen = rig.stream.zeroed(blocks as usize)?;
            let work = kernel.plan(&rig.stream, config.deadline(SHORT))?.launch(&go, &mut seen)?;
            assert_fails!(work.wait_for(LONG), Error::Stalled(_));
            assert_fails!(rig.stream.completion().wait_for(LONG), Error::Stalled(_));
            rig.stream.acknowledge()?;
            assert_eq!(rig.stream.download(seen.slice(1..)?)?, vec![42; blocks as usize - 1]);
        }
    }

    fn a_service_of_clusters_leaves_after_a_stall_in_one_block(rig: Rig) {
        let rig = rig.with_hopper()?;
        let grid = Resident::grid(Cooperative::blocks(4)).threads(64);
        let config = grid.cluster(Cluster::new(2)).deadline(SHORT);
        let plan = hopper::load(rig.gpu)?.share_word_as_service.plan(&rig.stream, config)?;
        let (_notifier, go) = rig.stream.signals(1)?;
        let mut seen = rig.stream.zeroed(4)?;
        let service = plan.launch(&go, &mut seen)?;
        assert_first_block_stalled(service.request(&0, LONG));
        drop(service.quiesce(LONG)?);
        drop(service);
        rig.stream.acknowledge()?;
        assert_eq!(rig.stream.download(&seen)?, [0, 42, 0, 42]);
    }

    fn a_grid_reads_by_tma_what_other_blocks_wrote_before_a_barrier(rig: Rig) {
        let rig = rig.with_hopper()?;
        let rounds = rig.scaled(10_000, 200);
        let blocks = rig.sms();
        let owners = (0..blocks).flat_map(|block| [block; 64]);
        let mut tiles = rig.stream.upload(&Vec::from_iter(owners.clone()))?;
        let map = TensorMap::new(&tiles, &Tiling::new([16, 4 * u64::from(blocks)], [16, 4]))?;
        let config = Cooperative::blocks(blocks).threads(64);
        hopper::load(rig.gpu)?
            .rotate_tiles
            .plan(&rig.stream, config)?
            .launch(rounds, &map, &mut tiles)?;
        let expected = owners.map(|block| (block + rounds) % blocks + rounds);
        assert_eq!(rig.stream.download(&tiles)?, Vec::from_iter(expected));
    }
);
