// Comes before each source. nvcc declares this in every file, and NVRTC does not.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned int value);
