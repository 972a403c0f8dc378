//! Helpers for pool memory.

use gpu_sync_sys::driver::*;

use crate::support::fixture::Fixture;

pub(crate) fn pool(fixture: &Fixture) -> CUmemoryPool {
    let properties = CUmemPoolProps_st {
        allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        location: CUmemLocation {
            type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: fixture.simulator.ordinal().cast_signed(),
        },
        ..Default::default()
    };
    get!(cuMemPoolCreate(&properties))
}

pub(crate) fn allocate(fixture: &Fixture, bytes: usize) -> u64 {
    get!(cuMemAllocFromPoolAsync(bytes, pool(fixture), fixture.stream))
}

pub(crate) fn download<const N: usize>(fixture: &Fixture, address: u64) -> [u8; N] {
    let mut bytes = [0; N];
    cu!(cuMemcpyAsync(bytes.as_mut_ptr().expose_provenance() as u64, address, N, fixture.stream));
    bytes
}
