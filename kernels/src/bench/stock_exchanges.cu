// The baselines of the benchmark's exchange rows, in plain CUDA. Data that passes between blocks
// alternates between two sets in `scratch`, so that one barrier a round is enough.
#include <cooperative_groups.h>

#include "../strip.cuh"
#include "exchange_jobs.cuh"
#include "stock_flags.cuh"

namespace {

// `meet(step)` waits until the blocks above and below have stored their edges.
template <class Meet>
__device__ void spread(uint32_t steps, float* plate, float* edges, Meet meet) {
  Strip strip(plate);
  for (uint32_t step = 0; step < steps; ++step) {
    float* top = edges + 2 * (step % 2 * gridDim.x + blockIdx.x) * kStripWidth + threadIdx.x;
    float* bottom = top + kStripWidth;
    *top = strip.top();
    *bottom = strip.bottom();
    strip.share(step);
    meet(step);
    const float above = blockIdx.x == 0 ? 0 : __ldcg(top - kStripWidth);
    const float below = blockIdx.x == gridDim.x - 1 ? 0 : __ldcg(bottom + kStripWidth);
    strip.relax(step, above, below);
  }
  strip.store();
}

__device__ uint32_t sum_over_warp(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(~0u, value);
#else
  for (uint32_t lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  return value;
#endif
}

__device__ void overlap_with_neighbours() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

__device__ void wait_for_predecessor() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

__device__ void run_task(uint32_t* words, uint32_t y, uint32_t x) {
  uint32_t* own = words + (y * kWavefrontSide + x) * kJobThreads + threadIdx.x;
  const uint32_t above = y == 0 ? 0 : __ldcg(own - kWavefrontSide * kJobThreads);
  const uint32_t left = x == 0 ? 0 : __ldcg(own - kJobThreads);
  *own = max(above, left) + 1;
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kStripWidth)
    spread_by_barrier(uint32_t steps, float* plate, float* scratch) {
  spread(steps, plate, scratch, [](uint32_t) { cooperative_groups::this_grid().sync(); });
}

extern "C" __global__ void __launch_bounds__(kStripWidth)
    spread_by_flags(uint32_t steps, float* plate, float* scratch) {
  constexpr uint32_t kLineWords = 32;
  auto* flags = reinterpret_cast<uint32_t*>(scratch + 4 * gridDim.x * kStripWidth);
  const uint32_t neighbour = blockIdx.x + 2 * threadIdx.x - 1;
  spread(steps, plate, scratch, [&](uint32_t step) {
    __syncthreads();
    if (threadIdx.x == 0) store_releasing(flags + blockIdx.x * kLineWords, step + 1);
    if (threadIdx.x < 2 && neighbour < gridDim.x)
      spin_until(flags + neighbour * kLineWords, step + 1);
    __syncthreads();
  });
}

extern "C" __global__ void __launch_bounds__(kJobThreads)
    all_gather(uint32_t rounds, uint32_t* results, uint4* scratch) {
  constexpr uint32_t kEach = kGatheredWords / 4;
  constexpr uint32_t kMost = kMaxGatherBlocks * kEach;
  __shared__ uint4 gathered[kMost];
  const uint32_t own = blockIdx.x * kEach + threadIdx.x;
  const uint32_t sampled = sampled_word();
  uint32_t result = 0;
  for (uint32_t round = 0; round < rounds; ++round) {
    uint4* set = scratch + round % 2 * kMost;
    const uint32_t word = gathered_word(round, 4 * own);
    if (threadIdx.x < kEach) set[own] = {word, word + 1, word + 2, word + 3};
    cooperative_groups::this_grid().sync();
    // All the loads are in flight together.
    uint4 quads[(kMost + kJobThreads - 1) / kJobThreads];
    for (uint32_t i = 0; i * kJobThreads < kMost; ++i) {
      const uint32_t index = i * kJobThreads + threadIdx.x;
      if (index < gridDim.x * kEach) quads[i] = __ldcg(set + index);
    }
    for (uint32_t i = 0; i * kJobThreads < kMost; ++i) {
      const uint32_t index = i * kJobThreads + threadIdx.x;
      if (index < gridDim.x * kEach) gathered[index] = quads[i];
    }
    __syncthreads();
    result += reinterpret_cast<const uint32_t*>(gathered)[sampled];
  }
  results[blockIdx.x * kJobThreads + threadIdx.x] = result;
}

extern "C" __global__ void __launch_bounds__(kJobThreads)
    scans(uint32_t rounds, uint32_t* results, uint32_t* scratch) {
  __shared__ uint2 warps[kJobThreads / 32];
  uint32_t result = 0;
  for (uint32_t round = 0; round < rounds; ++round) {
    uint32_t* set = scratch + round % 2 * kJobThreads;
    if (threadIdx.x == 0) set[blockIdx.x] = scanned_number(round);
    cooperative_groups::this_grid().sync();
    const uint32_t number = threadIdx.x < gridDim.x ? __ldcg(set + threadIdx.x) : 0;
    const uint2 sums{sum_over_warp(threadIdx.x < blockIdx.x ? number : 0), sum_over_warp(number)};
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sums;
    __syncthreads();
    uint32_t before = 0;
    uint32_t total = 0;
    for (const uint2& warp : warps) before += warp.x, total += warp.y;
    result += before ^ total;
  }
  results[blockIdx.x * kJobThreads + threadIdx.x] = result;
}

extern "C" __global__ void __launch_bounds__(kJobThreads)
    recurrent_step(const float* matrix, const float4* state, float* next) {
  __shared__ float4 shared_state[kRecurrentWidth / 4];
  overlap_with_neighbours();
  const RecurrentRow row(matrix);
  wait_for_predecessor();
  shared_state[threadIdx.x] = __ldcg(state + threadIdx.x);
  __syncthreads();
  const float element = row.step(reinterpret_cast<const float*>(shared_state));
  if (threadIdx.x % 32 == 0) next[row.index()] = element;
}

extern "C" __global__ void wavefront_task(uint32_t* words, uint32_t y, uint32_t x) {
  run_task(words, y, x);
}

// A block for each task whose coordinates add up to `level`.
extern "C" __global__ void wavefront_level(uint32_t* words, uint32_t level) {
  overlap_with_neighbours();
  wait_for_predecessor();
  const uint32_t y = blockIdx.x + (level < kWavefrontSide ? 0 : level - kWavefrontSide + 1);
  run_task(words, y, level - y);
}
