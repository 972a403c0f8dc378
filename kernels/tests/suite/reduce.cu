#include <gpu_sync.cuh>

using namespace gpu_sync;

// Each thread gives five values, and keeps all that it gets back: the sum, minimum and maximum of
// its first, ordered and then relaxed, followed by the five sums and the five minima.
template <class T>
__device__ void reduce(Grid& grid, Span<const T> values, Span<T> results) {
  const size_t rank = block_rank() * thread_count() + thread_rank();
  T single[6], sums[5], minima[5];
  for (T& value : single) value = values[rank * 5];
  for (int i = 0; i < 5; ++i) sums[i] = minima[i] = values[rank * 5 + i];

  if (grid.all_reduce(single[0]) && grid.all_reduce<Min>(single[1]) &&
      grid.all_reduce<Max>(single[2]) && grid.all_reduce_relaxed(single[3]) &&
      grid.all_reduce_relaxed<Min>(single[4]) && grid.all_reduce_relaxed<Max>(single[5]) &&
      grid.all_reduce_relaxed<Sum>(sums) && grid.all_reduce<Min>(minima)) {
    size_t at = rank * 16;
    for (T value : single) results[at++] = value;
    for (T value : sums) results[at++] = value;
    for (T value : minima) results[at++] = value;
  }
}
GPU_SYNC_KERNEL_AS(of_u32, reduce<uint32_t>, 1024);
GPU_SYNC_KERNEL_AS(of_i32, reduce<int32_t>, 1024);
GPU_SYNC_KERNEL_AS(of_u64, reduce<uint64_t>, 1024);
GPU_SYNC_KERNEL_AS(of_i64, reduce<int64_t>, 1024);
GPU_SYNC_KERNEL_AS(of_f32, reduce<float>, 1024);
GPU_SYNC_KERNEL_AS(of_f64, reduce<double>, 1024);
