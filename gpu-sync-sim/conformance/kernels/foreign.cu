// Kernels that know nothing of gpu-sync. build.rs names them.
#include <cassert>
#include <cstdio>

namespace ops {

__device__ unsigned table[2] = {1, 2};

template <class T, int kFactor>
__global__ void scale(T* value) {
  *value *= kFactor;
}

}  // namespace ops

__constant__ unsigned offset;
__constant__ unsigned factor;
__device__ unsigned seven = 7;

extern "C" __global__ void use_variables() { ops::table[1] = ops::table[0] * factor + offset; }

struct alignas(64) Wide {
  unsigned values[3];
};

extern "C" __global__ void gather(char a, unsigned* __restrict__ out, short b,
                                  const __grid_constant__ Wide wide, bool c, double d) {
  const bool is_aligned = reinterpret_cast<size_t>(&wide) % alignof(Wide) == 0;
  const unsigned found[] = {unsigned(a), unsigned(b), wide.values[2], c, unsigned(d), is_aligned};
  for (unsigned value : found) *out++ = value;
}

__global__ void store(unsigned* word) { *word = 1; }
__global__ void store(unsigned* word, unsigned value) { *word = value; }

__global__ void spin(volatile int* flag, unsigned* started) {
  atomicAdd_system(started, 1);
  while (*flag == 0) {
  }
}

__global__ void reverse(unsigned* words) {
  __shared__ unsigned staged[32];
  staged[threadIdx.x] = words[threadIdx.x];
  __syncthreads();
  words[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}

extern "C" __global__ void prints(unsigned number) {
  if (number) printf("%u\n", number);
}

extern "C" __global__ void allocates(unsigned bytes) {
  void* volatile block = malloc(bytes);
  free(block);
}

extern "C" __global__ void asserts(unsigned number) { assert(number == 0); }
