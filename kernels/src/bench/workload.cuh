// The work of the preemption rows, which is the same on both sides.
#pragma once

#include <cstdint>

constexpr uint32_t kWorkloadThreads = 1024;

// An item is `steps` steps, and a step is `length` multiplications and additions of each of four
// words. A block has an SM to itself, so that its steps take the same time throughout.
struct Workload {
  __device__ static uint4 start() {
    return {threadIdx.x, threadIdx.x + 1, threadIdx.x + 2, threadIdx.x + 3};
  }

  __device__ static uint32_t finish(uint4 q) { return q.x + q.y + q.z + q.w; }

  __device__ uint4 step(uint4 q) const {
#pragma unroll 1
    for (uint32_t done = 0; done < length; done += 16) {
#pragma unroll
      for (uint32_t i = 0; i < 16; ++i)
        q = {q.x * factor + 1, q.y * factor + 1, q.z * factor + 1, q.w * factor + 1};
    }
    return q;
  }

  uint32_t steps, length, factor;
};
