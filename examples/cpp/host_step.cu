#include <gpu_sync.cuh>

__device__ void twice(gpu_sync::Mapped<uint32_t> words) { words.store(0, 2 * words.load(0)); }
GPU_SYNC_KERNEL(twice);
