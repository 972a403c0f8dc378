// Bare release/acquire flags, for the baselines.
#pragma once

#include <cstdint>

// A count of polls keeps a broken run from hanging, and costs less than a clock.
__device__ inline bool spin_until(const uint32_t* word, uint32_t wanted) {
#pragma unroll 1
  for (uint32_t polls = 0; polls < 1 << 24; ++polls) {
    uint32_t seen;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(word) : "memory");
    if (seen >= wanted) return true;
  }
  return false;
}

__device__ inline void store_releasing(uint32_t* word, uint32_t value) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" : : "l"(word), "r"(value) : "memory");
}
