#include <gpu_sync.cuh>

__device__ void multiply(gpu_sync::Span<int> x) { x[threadIdx.x] *= FACTOR; }
GPU_SYNC_KERNEL(multiply);
