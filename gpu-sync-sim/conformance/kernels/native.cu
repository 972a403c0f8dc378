// Shares an image with the kernels of foreign.cu.
#include <gpu_sync.cuh>

__device__ void native() {}
GPU_SYNC_KERNEL(native);
