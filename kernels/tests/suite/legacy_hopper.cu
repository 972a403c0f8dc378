// Foreign kernels for sm_90a: tile copies, clusters and dependent launches.
#include <cuda.h>

constexpr int kWidth = 16, kHeight = 4;

// Loads one tile of floats for each block, adds `addend`, and stores it.
__device__ void add_to_tile(const CUtensorMap& from, const CUtensorMap& into, float addend) {
  __shared__ alignas(1024) float tile[kHeight * kWidth];
  __shared__ unsigned long long arrival;
  const unsigned cells = __cvta_generic_to_shared(tile),
                 barrier = __cvta_generic_to_shared(&arrival);
  const int x = blockIdx.x * kWidth, y = blockIdx.y * kHeight;
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier));
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
               "n"(sizeof tile));
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, "
      "%3}], [%4];" ::"r"(cells),
      "l"(&from), "r"(x), "r"(y), "r"(barrier)
      : "memory");
  unsigned has_arrived = 0;
  for (const long long start = clock64(); !has_arrived;) {
    if (clock64() - start > 2'000'000'000) return;
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, "
        "p; }"
        : "=r"(has_arrived)
        : "r"(barrier)
        : "memory");
  }
  for (float& cell : tile) cell += addend;
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&into),
      "r"(x), "r"(y), "r"(cells)
      : "memory");
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

__global__ void add_tiles(float addend, const __grid_constant__ CUtensorMap from,
                          const __grid_constant__ CUtensorMap into) {
  add_to_tile(from, into, addend);
}

struct alignas(128) Tiles {
  CUtensorMap from, into;
  float addend;
};

__global__ void add_tiles_of(const __grid_constant__ Tiles tiles) {
  add_to_tile(tiles.from, tiles.into, tiles.addend);
}

// Only sm_90a has this instruction.
__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(128) in_pairs(unsigned* out) {
#ifndef GPU_SYNC_SIMULATOR
  asm volatile("wgmma.fence.sync.aligned;");
#endif
  *out = __clusterSizeInBlocks();
}

// Writes late, after it has let its dependant start and has seen it do so.
__global__ void lead(volatile int* has_followed, int value, int* out) {
  cudaTriggerProgrammaticLaunchCompletion();
  const long long start = clock64();
  while (!*has_followed && clock64() - start < 2'000'000'000) {
  }
  *out = *has_followed ? value : -1;
}

__global__ void follow(volatile int* has_followed, int* in_and_out) {
  *has_followed = 1;
  cudaGridDependencySynchronize();
  *in_and_out *= 2;
}
