// Kernels whose first launch makes the driver set something up.
#include <gpu_sync.cuh>

using namespace gpu_sync;

__device__ void printing(Notifier flag, uint32_t number) {
  if (number == 0) printf("%u\n", number);
  flag.notify(0);
}
GPU_SYNC_KERNEL(printing);

__device__ void allocating(Notifier flag, uint32_t number) {
  volatile uint32_t* word = static_cast<uint32_t*>(malloc(4 * number));
  if (!word) return;
  *word = 1;
  flag.notify(0, *word);
  free(const_cast<uint32_t*>(word));
}
GPU_SYNC_KERNEL(allocating);

__device__ void deep(Notifier flag, uint32_t number) {
  volatile uint32_t stack[4096];
  stack[number % 4096] = 1;
  flag.notify(0, stack[number % 4096]);
}
GPU_SYNC_KERNEL(deep);

struct Ballast {
  uint32_t words[990];
};

__device__ void large_parameter(Ballast padding, Span<uint32_t> sum) {
  sum[0] += padding.words[989];
}
GPU_SYNC_KERNEL(large_parameter);
