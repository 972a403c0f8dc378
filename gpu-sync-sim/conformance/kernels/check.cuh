// The kernels of the language tests state what CUDA does. A GPU shows that the statements are
// true, and the simulator that it agrees.
#pragma once

#include <gpu_sync.cuh>

// The number of checks made, and the line of one that failed. Each kernel takes it as `report`.
using Report = gpu_sync::Span<unsigned>;

#define CHECK(...)                                           \
  do {                                                       \
    atomicAdd(&report[0], 1u);                               \
    if (!(__VA_ARGS__)) atomicCAS(&report[1], 0u, __LINE__); \
  } while (false)

// Keeps the compiler from working out the answer in place of the device.
template <class T>
__device__ T opaque(T value) {
  volatile T copy = value;
  return copy;
}
