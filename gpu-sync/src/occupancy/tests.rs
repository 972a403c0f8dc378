use proptest::prelude::*;

use super::samples::{KIB, ada, block, hopper, turing};
use super::*;

pub(super) fn any_launch() -> impl Strategy<Value = (Limits, Block)> {
    prop_oneof![Just(hopper()), Just(ada()), Just(turing())].prop_flat_map(|limits| {
        let shared = prop_oneof![0..=4 * KIB, 0..=limits.shared_memory_per_block];
        let barriers = prop_oneof![3 => Just(1), 1 => 0..=16u32];
        let block = (1..=1024u32, 0..=255u32, shared, barriers, prop::option::of(0..=100u8))
            .prop_map(|(threads, registers, shared, barriers, carve_out)| Block {
                barriers,
                carve_out,
                ..block(threads, registers, shared)
            });
        (Just(limits), block)
    })
}

#[test]
fn each_resource_can_be_the_limit() {
    for (block, blocks, resource) in [
        (block(32, 16, 0), 32, Resource::BlockSlots),
        (block(256, 32, 0), 8, Resource::Threads),
        (block(256, 33, 0), 6, Resource::Registers),
        (block(96, 168, 0), 4, Resource::Registers),
        (block(256, 32, 113 * KIB), 2, Resource::SharedMemory),
        (block(256, 32, 113 * KIB + 1), 1, Resource::SharedMemory),
        (Block { barriers: 16, ..block(32, 16, 0) }, 4, Resource::NamedBarriers),
        (Block { carve_out: Some(25), ..block(64, 32, 15 * KIB) }, 4, Resource::SharedMemory),
    ] {
        assert_eq!(block.occupancy(&hopper()), Occupancy { blocks, resource }, "{block:?}");
    }
}

#[test]
fn named_barriers_are_counted_as_each_architecture_has_them() {
    let blocks = |compute_capability, blocks_per_sm| {
        let limits = Limits { compute_capability, blocks_per_sm, ..hopper() };
        Block { barriers: 8, ..block(32, 16, 0) }.occupancy(&limits).blocks
    };
    assert_eq!([blocks((7, 5), 16), blocks((8, 0), 32), blocks((8, 9), 24)], [16, 32, 24]);
    assert_eq!([blocks((9, 0), 32), blocks((10, 0), 32), blocks((10, 3), 32)], [8; 3]);
    assert_eq!([blocks((10, 1), 24), blocks((11, 0), 24), blocks((12, 0), 24)], [3; 3]);
}

#[test]
fn the_drivers_occupancy_bounds_a_kernels_barriers_and_the_bound_costs_it_no_block() {
    let limits = hopper();
    for barriers in 1..=16 {
        for registers in [16, 100, 255] {
            let block = Block { barriers, ..block(1, registers, 0) };
            let blocks = block.occupancy(&limits).blocks;
            let most = most_barriers(&limits, blocks);
            assert!(most >= barriers, "{block:?}");
            assert_eq!(Block { barriers: most, ..block }.occupancy(&limits).blocks, blocks);
        }
    }
}

#[test]
fn a_carve_out_is_rounded_up_to_a_size_that_the_architecture_has() {
    let sizes = |limits: Limits| {
        // With the reserved part, each block takes 2 KiB.
        let small = block(1, 0, 2 * KIB - limits.reserved_shared_memory_per_block);
        let limits = Limits { blocks_per_sm: 1000, threads_per_sm: 32_000, ..limits };
        let size =
            |percent| 2 * Block { carve_out: Some(percent), ..small }.occupancy(&limits).blocks;
        let mut sizes: Vec<_> = (0..=100).map(size).collect();
        sizes.dedup();
        sizes
    };
    let ampere = Limits { compute_capability: (8, 0), shared_memory_per_sm: 164 * KIB, ..hopper() };
    assert_eq!(sizes(turing()), [32, 64]);
    assert_eq!(sizes(ada()), [8, 16, 32, 64, 100]);
    assert_eq!(sizes(ampere), [8, 16, 32, 64, 100, 132, 164]);
    assert_eq!(sizes(hopper()), [8, 16, 32, 64, 100, 132, 164, 196, 228]);
}

#[test]
fn a_refusal_gives_both_numbers_and_two_remedies() {
    let limits = hopper();
    let refusal = Capacity::new(&limits, block(256, 32, 118 * KIB)).admit("stencil", 200);
    assert_eq!(
        refusal.unwrap_err().to_string(),
        "`stencil` needs 200 resident blocks, but 132 fit (132 SMs × 1; shared memory allows \
         1 block of 118 KiB an SM). Launch at most 132 blocks, or use at most 113 KiB a block"
    );
}

#[test]
fn shapes_are_checked_along_each_axis_and_in_total() {
    let limits = hopper();
    let threads = |shape: [u32; 3], most| check_threads(&limits, shape.into(), most);
    assert_eq!(threads([8, 2, 64], 1024), Ok(1024));
    assert!(threads([1, 1, 65], 1024).unwrap_err().ends_with("the most along z is 64"));
    assert!(threads([4, 0, 1], 1024).unwrap_err().ends_with("is empty"));
    assert!(threads([33, 32, 1], 1024).unwrap_err().ends_with("the device allows 1024"));
    assert!(threads([257, 1, 1], 256).unwrap_err().ends_with("launch bounds allow 256"));
    assert!(check_grid(&limits, [6, 3].into(), [2, 2].into()).unwrap_err().contains("divide"));
    assert!(check_cluster(&limits, [4, 5].into()).unwrap_err().contains("20 blocks"));
    assert!(check_shared_memory(&limits, 1, usize::MAX).unwrap_err().contains("227 KiB"));
}

proptest! {
    #[test]
    fn padding_stands_in_for_a_carve_out((limits, block) in any_launch()) {
        let padded = block.without_carve_out(&limits);
        prop_assert_eq!(padded.carve_out, None);
        prop_assert_eq!(padded.occupancy(&limits).blocks, block.occupancy(&limits).blocks);
        prop_assert!((block.shared_memory..=limits.shared_memory_per_block).contains(&padded.shared_memory));
    }

    #[test]
    fn resident_blocks_never_take_more_than_an_sm_has((limits, block) in any_launch()) {
        let blocks = block.occupancy(&limits).blocks;
        let threads = blocks * block.threads.next_multiple_of(32);
        let shared = block.shared_memory + limits.reserved_shared_memory_per_block;
        prop_assert!(blocks <= limits.blocks_per_sm);
        prop_assert!(threads <= limits.threads_per_sm);
        prop_assert!(threads * block.registers_per_thread <= limits.registers_per_sm);
        prop_assert!(blocks * shared <= limits.shared_memory_per_sm);
    }

    #[test]
    fn using_less_never_lowers_occupancy((limits, block) in any_launch(), keep in 0.0..1.0f64) {
        // Under a carve-out a larger block can move the SM to a larger size.
        let block = Block { carve_out: None, ..block };
        for resource in [Resource::Threads, Resource::Registers, Resource::SharedMemory] {
            let less = (f64::from(block.usage(resource).unwrap()) * keep).ceil() as u32;
            let smaller = block.using(resource, less.max(u32::from(resource == Resource::Threads)));
            prop_assert!(smaller.occupancy(&limits).blocks >= block.occupancy(&limits).blocks);
        }
    }

    #[test]
    fn padding_lets_exactly_one_block_fit((limits, block) in any_launch()) {
        prop_assume!(block.occupancy(&limits).blocks > 0);
        let padded = block.padded_to_own_an_sm(&limits);
        prop_assert!((block.shared_memory..=limits.shared_memory_per_block)
            .contains(&padded.shared_memory));
        for carve_out in [block.carve_out, None] {
            prop_assert_eq!(Block { carve_out, ..padded }.occupancy(&limits).blocks, 1);
        }
    }

    #[test]
    fn the_capacity_is_admitted_and_one_more_is_not(
        (limits, block) in any_launch(),
        driver_occupancy in 0..40u32,
        cluster_blocks in 1..=16u32,
        clusters in 0..5000u32,
        most in 0..9000u32,
    ) {
        let capacity = Capacity::new(&limits, block)
            .within_driver_occupancy(driver_occupancy)
            .within_clusters(cluster_blocks, clusters)
            .at_most(most, Resource::GridCounter);
        let blocks = capacity.blocks();
        prop_assert_eq!(blocks % cluster_blocks, 0);
        prop_assert!(blocks <= most && blocks <= clusters * cluster_blocks);
        prop_assert!(blocks <= driver_occupancy * limits.sms);
        prop_assert!(capacity.admit("k", blocks.into()).is_ok());
        let refusal = capacity.admit("k", u64::from(blocks) + 1).unwrap_err();
        prop_assert_eq!(refusal.capacity(), blocks);
    }

    #[test]
    fn the_remedy_of_a_refusal_makes_the_grid_fit(
        (limits, block) in any_launch(),
        needed in prop_oneof![1..2000u64, any::<u64>()],
    ) {
        if let Err(refusal) = Capacity::new(&limits, block).admit("k", needed) {
            prop_assert!(refusal.needed() > refusal.capacity().into());
            if let Some(usage) = refusal.most_that_fits {
                let smaller = Capacity::new(&limits, block.using(refusal.resource(), usage));
                prop_assert!(smaller.admit("k", needed).is_ok());
            }
        }
    }
}
