// Two stages, each a grid of its own, with a channel between them.
#include <gpu_sync.cuh>

using namespace gpu_sync;

__device__ void produce(Grid& grid, uint32_t count, Sender<uint32_t> numbers, Span<uint32_t> sms) {
  if (threadIdx.x == 0) {
    sms[blockIdx.x] = sm_id();
    for (uint32_t number = blockIdx.x; number < count; number += gridDim.x) {
      if (!numbers.thread_send(number)) break;
    }
  }
  if (grid.sync() && blockIdx.x + threadIdx.x == 0) numbers.close();
}
GPU_SYNC_KERNEL(produce);

__device__ void consume(Grid& grid, Receiver<uint32_t> numbers, Span<uint32_t> total,
                        Span<uint32_t> sms) {
  uint32_t sum = 0;
  if (threadIdx.x == 0) {
    sms[blockIdx.x] = sm_id();
    for (uint32_t number; numbers.thread_receive(number);) sum += number;
  }
  if (grid.all_reduce(sum) && blockIdx.x + threadIdx.x == 0) total[0] = sum;
}
GPU_SYNC_KERNEL(consume);
