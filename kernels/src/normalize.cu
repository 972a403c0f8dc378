// The cooperative kernel of the `stall` and `embed` examples.
#include <gpu_sync.cuh>

// Scales `x` to unit length. Block `absent[0]`, if there is one, returns before the sum.
__device__ void normalize(gpu_sync::Grid& grid, gpu_sync::Span<const uint32_t> absent,
                          gpu_sync::Span<float> x) {
  if (gpu_sync::block_rank() == absent[0]) return;
  float sum = 0;
  for (size_t i : gpu_sync::grid_stride(x.size())) sum += x[i] * x[i];
  if (!grid.all_reduce(sum)) return;
  for (size_t i : gpu_sync::grid_stride(x.size())) x[i] /= sqrtf(sum);
}
GPU_SYNC_KERNEL(normalize);
