// Short names for the instructions of compute capability 9.0 that the tests use.
#pragma once

#include <cstdint>

__device__ inline uint32_t shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// The same shared address in the cluster's block of that rank.
__device__ inline uint32_t in_block(const void* pointer, uint32_t rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared(pointer)), "r"(rank));
  return address;
}

struct Mbarrier {
  __device__ void init(uint32_t arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared(this)), "r"(arrivals)
                 : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  __device__ void arrive_and_expect(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared(this)), "r"(bytes)
                 : "memory");
  }

  __device__ void wait(uint32_t parity) {
    const long long start = clock64();
    for (uint32_t is_done = 0; !is_done;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%1], %2;"
          "  selp.u32 %0, 1, 0, p; }"
          : "=r"(is_done)
          : "r"(shared(this)), "r"(parity)
          : "memory");
      if (clock64() - start > 20'000'000'000) __trap();
    }
  }

  uint64_t word;
};

__device__ inline void bulk_load(void* target, const void* source, uint32_t bytes,
                                 Mbarrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared(target)),
      "l"(source), "r"(bytes), "r"(shared(&barrier))
      : "memory");
}

__device__ inline void wait_for_bulk_stores() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}
