#include <gpu_sync.cuh>

using namespace gpu_sync;

// Keeps many values live across `middle`, so that a thread needs about a hundred registers.
template <class Middle>
__device__ __forceinline__ void press_registers(Span<uint32_t> words, Middle middle) {
  constexpr int kLive = 80;
  volatile uint32_t* source = words.data();
  uint32_t live[kLive];
#pragma unroll
  for (uint32_t& value : live) value = *source;
  middle();
  uint32_t hash = 0;
#pragma unroll
  for (uint32_t value : live) hash = hash * *source + value;
  if (hash == 0xdeadbeef) words[0] = hash;
}

// ptxas warns about launch bounds that ask for more threads than an SM holds.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 || __CUDA_ARCH__ == 1030
constexpr int kFullBlocksPerSm = 2;
#else
constexpr int kFullBlocksPerSm = 1;
#endif

// It passes its barrier only if every block is resident.
__device__ void light(Grid& grid, Span<uint32_t> sms) {
  if (grid.sync() && thread_rank() == 0) sms[block_rank()] = sm_id();
}
GPU_SYNC_KERNEL(light, 1024, kFullBlocksPerSm);

__device__ void heavy(Grid& grid, Span<uint32_t> sms) {
  if (!sms.empty()) press_registers(sms, [] { __syncthreads(); });
  light(grid, sms);
}
GPU_SYNC_KERNEL(heavy, 256, 2);

__device__ void with_own_shared(Grid& grid, Span<uint32_t> sms) {
  __shared__ volatile uint32_t words[5000];
  words[4999 - thread_rank()] = sm_id();
  if (grid.sync() && thread_rank() == 0) sms[block_rank()] = words[4999];
}
GPU_SYNC_KERNEL(with_own_shared);

// These two use no library state, so the raw driver can launch them with a parameter of zeroes.
__device__ void idle_light() {}
GPU_SYNC_KERNEL(idle_light);

__device__ void idle_heavy(Span<uint32_t> words) {
  if (!words.empty()) press_registers(words, [] { __syncthreads(); });
}
GPU_SYNC_KERNEL(idle_heavy, 256, 2);

// Counts the words of dynamic shared memory that keep what is written to them.
__device__ void count_shared(Span<uint32_t> count) {
  volatile uint32_t* words = dynamic_shared<uint32_t>();
  const uint32_t size = dynamic_shared_bytes() / 4;
  for (uint32_t i = thread_rank(); i < size; i += thread_count()) words[i] = i;
  __syncthreads();
  uint32_t kept = 0;
  for (uint32_t i = thread_rank(); i < size; i += thread_count()) {
    kept += words[size - 1 - i] == size - 1 - i;
  }
  atomicAdd(&count[0], kept);
}
GPU_SYNC_KERNEL(count_shared);
