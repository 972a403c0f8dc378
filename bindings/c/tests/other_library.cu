#ifdef __CUDA_ARCH__
static_assert(__CUDA_ARCH__ == WANTED);
#endif

__global__ void nothing() {}
