// The library's side of each benchmark row. stock.cu has the baselines.
#include <gpu_sync.cuh>

using namespace gpu_sync;

__device__ void accumulate(Span<const float> a, Span<const float> b, Span<float> sum) {
  for (size_t i : grid_stride(sum.size())) sum[i] += a[i] + b[i];
}
GPU_SYNC_KERNEL(accumulate);

__device__ void barriers(Grid& grid, uint32_t rounds, Span<uint32_t> passed) {
  uint32_t round = 0;
  while (round < rounds && grid.sync()) ++round;
  if (threadIdx.x == 0) passed[blockIdx.x] = round;
}
GPU_SYNC_KERNEL(barriers);

__device__ void relaxed_sums_f64(Grid& grid, uint32_t rounds, Span<double> totals) {
  const uint32_t rank = blockIdx.x * blockDim.x + threadIdx.x;
  double total = 0;
  for (uint32_t round = 0; round < rounds; ++round) {
    double value = rank + round;
    if (!grid.all_reduce_relaxed(value)) return;
    total += value;
  }
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}
GPU_SYNC_KERNEL(relaxed_sums_f64);
