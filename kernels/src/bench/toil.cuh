// The work of the preemption rows, which is the same on both sides.
#pragma once

#include <cstdint>

constexpr uint32_t kToilThreads = 1024;

// Only these two architectures are sure to hold 2,048 threads on an SM.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
constexpr uint32_t kToilBlocksPerSm = 2;
#else
constexpr uint32_t kToilBlocksPerSm = 1;
#endif

// An item is `steps` steps, and a step is `length` multiplications and additions.
struct Toil {
  __device__ uint32_t step(uint32_t value) const {
#pragma unroll 16
    for (uint32_t i = 0; i < length; ++i) value = value * factor + 1;
    return value;
  }

  uint32_t steps, length, factor;
};
