// Bounded spins that raise no report, for kernels that must be slow or must watch a clock.
#pragma once

#include <gpu_sync.cuh>

// Whether `predicate` came true within so many microseconds, fewer than four million.
template <class Predicate>
__device__ bool holds_within(uint32_t microseconds, Predicate predicate) {
  const uint32_t start = gpu_sync::platform::nanoseconds();
  while (!predicate()) {
    if (gpu_sync::platform::nanoseconds() - start > microseconds * 1000) return false;
  }
  return true;
}

__device__ inline void delay(uint32_t microseconds) {
  holds_within(microseconds, [] { return false; });
}
