// A kernel that takes a given time.
#include <gpu_sync.cuh>

__device__ void double_slowly(uint32_t milliseconds, gpu_sync::Span<uint32_t> numbers) {
  for (uint32_t step = 0; step < milliseconds; ++step) __nanosleep(1'000'000);
  for (size_t i : gpu_sync::grid_stride(numbers.size())) numbers[i] *= 2;
}
GPU_SYNC_KERNEL(double_slowly);
