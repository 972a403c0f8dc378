// A job whose items each take a millisecond.
#include <gpu_sync.cuh>

__device__ void count_slowly(gpu_sync::Item<> item, gpu_sync::Span<uint32_t> visits) {
  __nanosleep(1'000'000);
  if (threadIdx.x == 0) ++visits[item.rank()];
}
GPU_SYNC_KERNEL(count_slowly);
