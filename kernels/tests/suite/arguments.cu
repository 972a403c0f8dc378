#include <gpu_sync.cuh>

using namespace gpu_sync;

struct alignas(16) Particle {
  float position[3];
  uint32_t id;
};

// Sizes that need padding between them.
__device__ void echo(uint8_t a, double b, int16_t c, Particle d, Span<double> numbers, int8_t e,
                     Span<Particle> particles, uint64_t f) {
  const double values[] = {double(a), b, double(c), double(e), double(f)};
  for (int i = 0; i < 5; ++i) numbers[i] = values[i];
  particles[0] = d;
}
GPU_SYNC_KERNEL(echo);

template <class T, int kFactor>
__device__ void scale(Span<const T> from, Span<T> into) {
  for (size_t i : grid_stride(from.size())) into[i] = from[i] * kFactor;
}
GPU_SYNC_KERNEL_AS(triple, (scale<float, 3>), 128);

__device__ void normalize(Grid& grid, Span<float> x) {
  float sum = 0;
  for (size_t i : grid_stride(x.size())) sum += x[i] * x[i];
  if (!grid.all_reduce(sum)) return;
  for (size_t i : grid_stride(x.size())) x[i] /= sqrtf(sum);
}
GPU_SYNC_KERNEL(normalize);

__device__ void store_unchecked(Span<uint32_t> words, uint32_t index) {
  words.unchecked(index) = 1;
}
GPU_SYNC_KERNEL(store_unchecked);

__device__ void move_all(Particle by, Span<Particle> particles) {
  for (Particle& particle : particles.subspan(1, 2)) particle.position[0] += by.position[0];
}
GPU_SYNC_KERNEL(move_all);

template <size_t kAlignment>
struct alignas(kAlignment) Aligned {
  uint32_t words[kAlignment / 4];
};

// Copies the value, or nothing if it is misaligned.
template <size_t kAlignment>
__device__ void copy_aligned(Grid&, uint8_t, const Aligned<kAlignment>& value,
                             Span<uint32_t> words) {
  const volatile uintptr_t address = reinterpret_cast<uintptr_t>(&value);
  if (address % kAlignment != 0) return;
  for (size_t i = 0; i < words.size(); ++i) words[i] = value.words[i];
}
GPU_SYNC_KERNEL_AS(copy_aligned_32, copy_aligned<32>);
GPU_SYNC_KERNEL_AS(copy_aligned_128, copy_aligned<128>);
GPU_SYNC_KERNEL_AS(copy_aligned_256, copy_aligned<256>);

__device__ void copy_text(Span<const char> from, Span<char> into) {
  for (size_t i : grid_stride(from.size())) into[i] = from[i];
}
GPU_SYNC_KERNEL(copy_text);
