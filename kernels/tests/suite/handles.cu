// `__global__` functions that take a `Handle`, and that the library does not launch.
#include <gpu_sync.cuh>

using namespace gpu_sync;

// Each block adds up what all have written. Block `absent` returns before the barrier.
extern "C" __global__ void sum_ranks(uint32_t* out, uint32_t absent, Handle handle) {
  GPU_SYNC_GRID(grid, handle);
  if (threadIdx.x == 0) out[blockIdx.x] = blockIdx.x + 1;
  if (blockIdx.x == absent) return;
  if (!grid.sync()) return;  // The barrier.
  uint32_t sum = threadIdx.x == 0 ? out[(blockIdx.x + 1) % gridDim.x] : 0;
  if (!grid.all_reduce(sum)) return;
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

// Only the first `present` threads of the grid make their `Grid`.
extern "C" __global__ void returns_first(uint32_t* out, uint32_t present, Handle handle) {
  if (blockIdx.x * blockDim.x + threadIdx.x >= present) return;
  GPU_SYNC_GRID(grid, handle);  // Too late.
  uint32_t threads = 1;
  if (grid.all_reduce(threads) && threadIdx.x == 0) out[blockIdx.x] = threads;
}

// One thread of the grid waits for `words[index]`, and then sets `words[0]`.
extern "C" __global__ void await_word(volatile uint32_t* words, uint32_t index, Handle handle) {
  if (blockIdx.x != gridDim.x - 1 || threadIdx.x != 1) return;
  GPU_SYNC_WATCH(watch, handle);
  if (watch.thread_wait_until([&] { return words[index] != 0; })) words[0] = 7;  // The wait.
}
