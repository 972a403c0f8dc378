// Built twice: as it is, and with fast math.
#include "delay.cuh"

using namespace gpu_sync;

// Each block keeps the sum, the minimum and the maximum. `slow` changes the order of arrival.
template <class T>
__device__ void summarize(Grid& grid, Span<const T> values, uint32_t slow, Span<T> results) {
  T sum, least, most;
  sum = least = most = values[block_rank() * thread_count() + thread_rank()];
  if (block_rank() % 3 == slow && thread_rank() == 0) delay(5);
  if (!grid.all_reduce_relaxed(sum) || !grid.all_reduce<Min>(least) || !grid.all_reduce<Max>(most))
    return;
  if (thread_rank() != 0) return;
  results[block_rank() * 3] = sum;
  results[block_rank() * 3 + 1] = least;
  results[block_rank() * 3 + 2] = most;
}
GPU_SYNC_KERNEL_AS(of_f32, summarize<float>);
GPU_SYNC_KERNEL_AS(of_f64, summarize<double>);
