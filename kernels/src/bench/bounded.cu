// Plain CUDA kernels that are timed both as they were compiled, and with deadlines.
#include <cooperative_groups.h>

#include <cstdint>

extern "C" __global__ void grid_syncs(uint32_t rounds, uint32_t* results) {
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  for (uint32_t round = 0; round < rounds; ++round) grid.sync();
  if (threadIdx.x == 0) results[blockIdx.x] = rounds;
}

// One spin, which passes at once, and then little but block barriers.
extern "C" __global__ void block_barriers(uint32_t rounds, uint32_t* results) {
  __shared__ uint32_t row[256];
  if (threadIdx.x == 0) {
    while (static_cast<volatile uint32_t*>(results)[blockIdx.x] != 0) continue;
  }
  uint32_t value = threadIdx.x;
  for (uint32_t round = 0; round < rounds; ++round) {
    row[threadIdx.x] = value;
    __syncthreads();
    value += row[(threadIdx.x + 33) % 256] + 1;
    __syncthreads();
  }
  if (threadIdx.x == 0) results[blockIdx.x] = value;
}
