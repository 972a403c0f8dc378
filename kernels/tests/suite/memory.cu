#include "delay.cuh"

using namespace gpu_sync;

// Copies once the host has set `flag`.
__device__ void copy_after_flag(Watch& watch, Mapped<uint32_t> flag, Span<const uint32_t> from,
                                Span<uint32_t> into) {
  if (!watch.wait_until([&] { return flag.load(0); })) return;
  for (size_t i : grid_stride(from.size())) into[i] = from[i];
}
GPU_SYNC_KERNEL(copy_after_flag);

__device__ void slow_copy(uint32_t microseconds, Span<const uint32_t> from, Span<uint32_t> into) {
  if (thread_rank() == 0) delay(microseconds);
  __syncthreads();
  for (size_t i : grid_stride(from.size())) into[i] = from[i];
}
GPU_SYNC_KERNEL(slow_copy);

// It is no waiter, and yet it runs until it is cancelled, or for 20 s.
__device__ void hold(Grid& grid, Span<const uint32_t>) {
  for (int round = 0; round < 20000 && grid.sync(); ++round) delay(1000);
}
GPU_SYNC_KERNEL(hold);

// Answers each of the host's numbers with its square.
__device__ void square(Watch& watch, Mapped<int64_t> words, int64_t last) {
  for (int64_t number = 1; number <= last; ++number) {
    if (!watch.thread_wait_until([&] { return words.load(0) == number; })) return;
    words.store(1, number * number);
  }
}
GPU_SYNC_KERNEL(square);
