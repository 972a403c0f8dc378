//! The mistakes that people make in kernels, each beside its corrected twin.

use std::time::Duration;

use gpu_sync::{Blocks, Cluster, Config, Cooperative, Error, Gpu, Result};
use gpu_sync_sim::{Profile, Simulator, search_schedules};

use crate::{assert_named, assert_silent};

gpu_sync::kernels! {
    // SAFETY: each touches only its span and its own variables, and runs only in the simulator.
    unsafe mod mistakes {
        fn pass_message(writer: u32, reader: u32, words: &mut [u32]);
        fn raise_early(is_fixed: u32, words: &mut [u32]);
        fn lead(words: &mut [u32]);
        fn follow(predecessor: Predecessor, how: u32, words: &mut [u32]);
        fn read_after_sum(grid: Grid, is_fixed: u32, words: &mut [u32]);
        fn reset_counter(watch: Watch, is_fixed: u32, words: &mut [u32]);
        fn swap_shared(is_fixed: u32, distance: u32, words: &mut [u32]);
        fn exit_early(is_fixed: u32, words: &mut [u32]);
        fn tell_host(is_fixed: u32, pinned: &mut [u32]);
        fn copy_in_bulk(mistake: u32, words: &mut [u32]);
        fn store_together(step: u32, words: &mut [u32]);
    }
}

/// How a report names the line that ends in this comment.
fn at(comment: &str) -> String {
    let mut lines = include_str!("../../kernels/mistakes.cu").lines();
    let index = lines.position(|line| line.ends_with(&format!("// {comment}"))).unwrap();
    format!("at mistakes.cu:{}", index + 1)
}

/// A program that launches one kernel, whose last argument is 256 words.
macro_rules! launch {
    ($kernel:ident($($argument:expr),*), $config:expr) => {
        move |gpu: Gpu| -> Result<()> {
            let stream = gpu.stream()?;
            let plan = mistakes::load(gpu)?.$kernel.plan(&stream, $config)?;
            plan.launch($($argument,)* &mut stream.zeroed(256)?)?.wait()
        }
    };
}

fn blocks(count: u32, threads: u32) -> Config<Blocks> {
    Blocks::new(count).threads(threads)
}

#[test]
fn a_message_needs_a_wide_enough_fence_on_each_side() {
    const NONE: u32 = 0;
    const BLOCK: u32 = 1;
    const DEVICE: u32 = 2;
    let pass = |writer: u32, reader: u32| launch!(pass_message(writer, reader), blocks(2, 1));
    let write =
        format!("thread 0 in block 0 of `pass_message` wrote {}", at("the message's write"));
    let read = format!("thread 0 in block 1 of `pass_message` read {}", at("the message's read"));
    let narrow = |comment, other| {
        format!("has block scope, but the {other} is in another block\0The fence {}", at(comment))
    };
    for (writer, reader, remedy) in [
        (
            NONE,
            DEVICE,
            format!("The writer has no fence before the flag {}", at("the message's flag")),
        ),
        (
            DEVICE,
            NONE,
            format!("The reader has no fence after it reads the flag {}", at("the poll")),
        ),
        (BLOCK, DEVICE, narrow("the writer's narrow fence", "reader")),
        (DEVICE, BLOCK, narrow("the reader's narrow fence", "writer")),
    ] {
        let place = [
            "a data race at offset 12 of the 1024 bytes at 0x",
            "(argument 3 of `pass_message`)",
            &write,
            &read,
        ];
        assert_named(
            pass(writer, reader),
            &Vec::from_iter(place.into_iter().chain(remedy.split('\0'))),
        );
    }
    assert_silent(pass(DEVICE, DEVICE));
}

#[test]
fn a_flag_must_wait_for_the_blocks_other_warps() {
    let remedy = format!("The flag {}", at("the early flag"));
    let parts = [
        &at("each warp's write"),
        &at("the read of the last warp's word"),
        &remedy,
        "raised by thread 0 in block 0, which had not waited for the writer. Put `__syncthreads()`",
    ];
    assert_named(launch!(raise_early(0), blocks(2, 96)), &parts);
    assert_silent(launch!(raise_early(1), blocks(2, 96)));
}

#[test]
fn a_dependent_launch_must_read_after_its_wait_and_coherently() {
    let follow = |how: u32| {
        move |gpu: Gpu| {
            let stream = gpu.stream()?;
            let kernels = mistakes::load(gpu)?;
            let mut words = stream.zeroed(2)?;
            let follow = kernels.follow.plan(&stream, blocks(1, 1))?;
            kernels.lead.plan(&stream, blocks(1, 1))?.launch(&mut words)?;
            follow.launch(how, &mut words)?.wait()
        }
    };
    let write = at("the predecessor's write");
    assert_named(follow(0), &[&write, &at("the early read"), "has not waited for its predecessor"]);
    assert_named(follow(1), &[&write, &at("the non-coherent read"), "is `ld.global.nc`"]);
    assert_silent(follow(2));
}

#[test]
fn a_relaxed_sum_orders_no_other_memory() {
    let sum = |is_fixed: u32| launch!(read_after_sum(is_fixed), Cooperative::blocks(2).threads(64));
    assert_named(
        sum(0),
        &[
            &at("the write before the sum"),
            &at("the read after the sum"),
            &at("the sum"),
            "`all_reduce` for `all_reduce_relaxed`",
        ],
    );
    assert_silent(sum(1));
}

#[test]
fn a_search_finds_the_schedule_in_which_a_counter_is_reset_too_soon() {
    let search = |is_fixed: u32| {
        let config = blocks(2, 1).deadline(Duration::from_millis(200));
        search_schedules(32, || {
            Ok(launch!(reset_counter(is_fixed), config)(gpu_sync_sim::open()?)?)
        })
    };
    let failure = search(0).unwrap_err();
    assert!(
        failure.cause.contains("stalled") && failure.cause.contains(&at("the count")[3..]),
        "{failure}"
    );
    assert!(failure.to_string().contains(&format!("GPU_SYNC_SEED={}", failure.seed)));
    search(1).unwrap();
}

#[test]
fn shared_memory_needs_a_barrier_of_the_block_or_of_the_warp() {
    let swap =
        |is_fixed: u32, distance: u32| launch!(swap_shared(is_fixed, distance), blocks(1, 64));
    for (distance, remedy) in [(1, "`__syncwarp()`"), (32, "`__syncthreads()`")] {
        assert_named(
            swap(0, distance),
            &[
                &at("the shared write"),
                &at("the shared read"),
                "the shared variable `cells`",
                remedy,
            ],
        );
        assert_silent(swap(1, distance));
    }
}

#[test]
fn a_block_must_outlast_its_peers_use_of_its_shared_memory() {
    let exit = |is_fixed: u32| launch!(exit_early(is_fixed), blocks(2, 1).cluster(Cluster::new(2)));
    assert_named(exit(0), &[&at("the remote read"), "has exited", "`cluster.sync()`"]);
    assert_silent(exit(1));
}

#[test]
fn a_flag_for_the_host_needs_a_system_fence() {
    let tell = |is_fixed: u32| {
        move |gpu: Gpu| {
            let plan = mistakes::load(gpu)?.tell_host.plan(&gpu.stream()?, blocks(1, 1))?;
            plan.launch(is_fixed, &mut gpu.pinned(2)?)?.wait()
        }
    };
    let remedy = format!("The fence {} has device scope", at("the fence for the host"));
    assert_named(
        tell(0),
        &[
            &at("the write for the host"),
            &at("the flag for the host"),
            &remedy,
            "`__threadfence_system()`",
        ],
    );
    assert_silent(tell(1));
}

#[test]
fn a_bulk_copy_needs_a_proxy_fence_before_it_and_a_wait_after_it() {
    let copy = |mistake: u32| launch!(copy_in_bulk(mistake), blocks(1, 32));
    assert_named(
        copy(1),
        &[
            &at("the write before the copy"),
            "read by an asynchronous copy",
            "`fence_proxy_async()`",
        ],
    );
    assert_named(copy(2), &[&at("the read of the tile"), "may still be in flight"]);
    assert_silent(copy(0));
}

#[test]
fn writes_of_one_value_are_no_race() {
    assert_silent(launch!(store_together(0), blocks(3, 64)));
    assert_named(
        launch!(store_together(1), blocks(1, 2)),
        &[&at("the common write"), "in one warp"],
    );
}

#[test]
fn a_race_is_sticky_and_the_checker_can_be_turned_off() -> Result<()> {
    let race = launch!(swap_shared(0, 32), blocks(1, 64));
    let simulator = Simulator::new(Profile::hopper());
    simulator.check_races(false);
    race(simulator.gpu()?)?;
    simulator.check_races(true);
    let gpu = simulator.gpu()?;
    assert!(matches!(race(gpu), Err(Error::ContextLost(_))));
    assert!(matches!(gpu.stream(), Err(Error::ContextLost(_))));
    Ok(())
}

#[test]
fn a_search_reports_a_panic_and_a_race_that_the_test_ignores() {
    let is_third = || Simulator::of(gpu_sync_sim::open().unwrap()).unwrap().seed() == 2;
    let panicked =
        search_schedules(5, || if is_third() { panic!("wrong sum") } else { Ok(()) }).unwrap_err();
    assert_eq!((panicked.seed, &*panicked.cause), (2, "wrong sum"));
    let ignored = search_schedules(5, || {
        let _ignored = launch!(swap_shared(0, 32), blocks(1, 64))(gpu_sync_sim::open()?);
        Ok(())
    });
    assert!(ignored.unwrap_err().cause.contains("a data race"));
}
