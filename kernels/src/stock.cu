// The benchmark's baselines: the jobs of speed.cu in plain CUDA, with no deadlines or checks.
#include <cooperative_groups.h>

#include <cstdint>

namespace cg = cooperative_groups;

namespace {

constexpr unsigned kAllLanes = 0xffffffff;

// Gives thread 0 the sum over a block of whole warps. A block barrier separates two calls.
template <class T>
__device__ T block_sum(T value) {
  __shared__ T of_warp[32];
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_down_sync(kAllLanes, value, lanes);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x < 32) {
    value = threadIdx.x < blockDim.x / 32 ? of_warp[threadIdx.x] : 0;
    for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_down_sync(kAllLanes, value, lanes);
  }
  return value;
}

// Three cells take turns, so that one can be cleared while the others are in use.
__device__ double cells_f64[3];

}  // namespace

extern "C" __global__ void accumulate(const float* a, const float* b, float* sum, uint32_t count) {
  const uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) sum[i] += a[i] + b[i];
}

extern "C" __global__ void barriers(uint32_t rounds, uint32_t* passed) {
  const cg::grid_group grid = cg::this_grid();
  uint32_t round = 0;
  for (; round < rounds; ++round) grid.sync();
  if (threadIdx.x == 0) passed[blockIdx.x] = round;
}

extern "C" __global__ void sums_f64(uint32_t rounds, double* totals) {
  const cg::grid_group grid = cg::this_grid();
  const uint32_t rank = blockIdx.x * blockDim.x + threadIdx.x;
  if (rank == 0) cells_f64[0] = 0;
  grid.sync();
  double total = 0;
  for (uint32_t round = 0, cell = 0; round < rounds; ++round) {
    const uint32_t next = cell == 2 ? 0 : cell + 1;
    const double share = block_sum<double>(rank + round);
    if (threadIdx.x == 0) atomicAdd(&cells_f64[cell], share);
    if (rank == 0) cells_f64[next] = 0;
    grid.sync();
    total += cells_f64[cell];
    cell = next;
  }
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}
