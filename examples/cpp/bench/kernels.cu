// The library's side of each row.
#include <gpu_sync.cuh>

using namespace gpu_sync;

__device__ void accumulate(Span<const float> a, Span<const float> b, Span<float> sum) {
  for (size_t i : grid_stride(sum.size())) sum[i] += a[i] + b[i];
}
GPU_SYNC_KERNEL(accumulate);

__device__ void barriers(Grid& grid, uint32_t rounds) {
  while (rounds-- > 0 && grid.sync()) continue;
}
GPU_SYNC_KERNEL(barriers);
