// Quicksort, with a block for each range. Each block launches one for each of its two parts.
#include <gpu_sync.cuh>

using namespace gpu_sync;

constexpr uint32_t kThreads = 256;

// Each thread puts one key in its place.
__device__ void sort_short(Span<uint32_t> keys) {
  const uint32_t own = thread_rank();
  const uint32_t key = own < keys.size() ? keys[own] : 0;
  uint32_t place = 0;
  for (uint32_t i = 0; i < keys.size(); ++i) place += keys[i] < key || (keys[i] == key && i < own);
  __syncthreads();
  if (own < keys.size()) keys[place] = key;
}

__device__ void sort_range(Launcher launcher, Span<uint32_t> keys, Span<uint32_t> spare) {
  const size_t count = keys.size();
  if (count <= kThreads) return sort_short(keys);

  const uint32_t first = keys[0], middle = keys[count / 2], last = keys[count - 1];
  const uint32_t pivot = max(min(first, middle), min(max(first, middle), last));
  __shared__ uint32_t less, greater;
  if (thread_rank() == 0) less = greater = 0;
  __syncthreads();
  for (size_t i : grid_stride(count)) {
    if (keys[i] < pivot) spare[atomicAdd(&less, 1)] = keys[i];
    if (keys[i] > pivot) spare[count - 1 - atomicAdd(&greater, 1)] = keys[i];
  }
  __syncthreads();
  for (size_t i : grid_stride(count)) keys[i] = i < less || i >= count - greater ? spare[i] : pivot;
  __syncthreads();

  if (thread_rank() < 2) {
    const size_t start = thread_rank() ? count - greater : 0, size = thread_rank() ? greater : less;
    launcher.launch<sort_range>({1, kThreads}, launcher, keys.subspan(start, size),
                                spare.subspan(start, size));
  }
}

__device__ void count_misplaced(Span<const uint32_t> keys, Span<uint32_t> misplaced) {
  for (size_t i : grid_stride(keys.size())) {
    if (i > 0 && keys[i - 1] > keys[i]) atomicAdd(&misplaced[0], 1);
  }
}

__device__ void sort(Launcher launcher, Span<uint32_t> keys, Span<uint32_t> spare,
                     Span<uint32_t> misplaced) {
  if (thread_rank() == 0) launcher.then<count_misplaced>({8, kThreads}, keys, misplaced);
  sort_range(launcher, keys, spare);
}
GPU_SYNC_KERNEL(sort);
