// Kernels that are parked on a flag, and one that releases them.
#include <gpu_sync.cuh>

using namespace gpu_sync;

__device__ void park(Listener flag, Mapped<uint32_t> results, uint32_t number) {
  if (!flag.thread_wait(0)) return;
  results.store(number, results.load(number) + number);
}
GPU_SYNC_KERNEL(park);

__device__ void release(Notifier flag, Mapped<uint32_t> results, uint32_t value) {
  for (size_t i = thread_rank(); i < results.size(); i += thread_count()) results.store(i, value);
  flag.notify(0);
}
GPU_SYNC_KERNEL(release);
