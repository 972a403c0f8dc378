// A parent that launches a thread for each element.
#include <gpu_sync.cuh>

using namespace gpu_sync;

__device__ void child(Span<uint32_t> counts) {
  for (size_t i : grid_stride(counts.size())) ++counts[i];
}

__device__ void parent(Launcher launcher, Span<uint32_t> counts) {
  const uint32_t blocks = (counts.size() + 255) / 256;
  launcher.launch<child>({blocks, 256}, counts);
}
GPU_SYNC_KERNEL(parent);
