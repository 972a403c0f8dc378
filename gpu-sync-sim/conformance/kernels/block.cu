// Indices, block barriers, shared memory, spins and clocks.
#include "check.cuh"

// Runs as 2×3×4 blocks of 5×6×7 threads.
__device__ void indices(Report report) {
  __device__ static unsigned visits[4][3][2][7][6][5];
  CHECK(gridDim.x == 2 && gridDim.y == 3 && gridDim.z == 4);
  CHECK(blockDim.x == 5 && blockDim.y == 6 && blockDim.z == 7);
  auto& of_block = visits[blockIdx.z][blockIdx.y][blockIdx.x];
  CHECK(atomicAdd(&of_block[threadIdx.z][threadIdx.y][threadIdx.x], 1) == 0);
  // Threads are grouped into warps with x varying fastest, then y, then z.
  const unsigned rank = gpu_sync::thread_rank();
  CHECK(__shfl_sync(rank < 192 ? 0xffffffff : 0x3ffff, rank, 0) == rank / 32 * 32);
}
GPU_SYNC_KERNEL(indices);

__device__ void barriers(Report report) {
  const unsigned rank = threadIdx.x;
  CHECK(__syncthreads_count(rank % 3 == 0) == (blockDim.x + 2) / 3);
  CHECK(__syncthreads_or(rank == blockDim.x - 1));
  CHECK(!__syncthreads_or(false));
  CHECK(__syncthreads_and(rank + 1));
  CHECK(!__syncthreads_and(rank));
  // A barrier does not wait for warps that have exited.
  if (rank >= 32) return;
  CHECK(__syncthreads_count(true) == min(blockDim.x, 32));
}
GPU_SYNC_KERNEL(barriers);

// Rotates values through both kinds of shared memory, which has a word for each thread.
__device__ void shared_memory(Report report) {
  constexpr unsigned kTurns = 50;
  __shared__ unsigned fixed[1024];
  unsigned* dynamic = gpu_sync::dynamic_shared<unsigned>();
  CHECK(gpu_sync::dynamic_shared_bytes() == 4 * blockDim.x);

  const unsigned next = (threadIdx.x + 1) % blockDim.x;
  fixed[threadIdx.x] = blockIdx.x << 16 | threadIdx.x;
  for (unsigned turn = 0; turn < kTurns; ++turn) {
    __syncthreads();
    dynamic[threadIdx.x] = fixed[next];
    __syncthreads();
    fixed[threadIdx.x] = dynamic[next];
  }
  CHECK(fixed[threadIdx.x] == (blockIdx.x << 16 | (threadIdx.x + 2 * kTurns) % blockDim.x));
}
GPU_SYNC_KERNEL(shared_memory);

// Warps take turns, the odd ones first, with nothing but a volatile word.
__device__ void plain_spins(Report report) {
  __shared__ volatile unsigned turn;
  __shared__ volatile unsigned last_warp;
  if (threadIdx.x == 0) turn = 0;
  __syncthreads();
  if (threadIdx.x % warpSize != 0) return;
  const unsigned warp = threadIdx.x / warpSize, own_turn = warp ^ 1;
  while (turn != own_turn) {
  }
  CHECK(own_turn == 0 || last_warp == ((own_turn - 1) ^ 1));
  last_warp = warp;
  __threadfence_block();
  turn = own_turn + 1;
}
GPU_SYNC_KERNEL(plain_spins);

__device__ void clocks(Report report) {
  const long long start = clock64();
  const uint32_t before = gpu_sync::platform::nanoseconds();
  while (gpu_sync::platform::nanoseconds() - before < 100'000) __nanosleep(1000);
  CHECK(clock64() > start);
}
GPU_SYNC_KERNEL(clocks);

// Runs as 4×6 blocks in clusters of 2×3, or in none where the device has none.
__device__ void clusters(Report report, unsigned has_clusters) {
  const dim3 size = has_clusters ? dim3(2, 3) : dim3(1, 1);
  CHECK(gridDim.x % size.x == 0 && gridDim.y % size.y == 0);
#if __CUDA_ARCH__ >= 900
  CHECK(__clusterDim().x == size.x && __clusterDim().y == size.y && __clusterDim().z == 1);
  CHECK(__clusterSizeInBlocks() == size.x * size.y);
  CHECK(__clusterGridDimInClusters().x == 4 / size.x &&
        __clusterGridDimInClusters().y == 6 / size.y);
  const dim3 within = __clusterRelativeBlockIdx();
  CHECK(__clusterIdx().x * size.x + within.x == blockIdx.x && within.x < size.x);
  CHECK(__clusterIdx().y * size.y + within.y == blockIdx.y && within.y < size.y);
  CHECK(__clusterRelativeBlockRank() == within.y * size.x + within.x);
#endif
}
GPU_SYNC_KERNEL(clusters);
