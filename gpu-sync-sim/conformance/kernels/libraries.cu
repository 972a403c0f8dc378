// Kernels that use NVIDIA's libraries, and the language's less common parts.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>

#include <cub/block/block_scan.cuh>
#include <cuda/atomic>
#include <cuda/barrier>

#include "check.cuh"

namespace cg = cooperative_groups;

#pragma nv_diag_suppress static_var_with_dynamic_init

// Runs in blocks of 128 threads.
__device__ void block_scan(Report report) {
  using Scan = cub::BlockScan<unsigned, 128>;
  __shared__ Scan::TempStorage storage;
  unsigned items[2] = {2 * threadIdx.x, 2 * threadIdx.x + 1}, total;
  Scan(storage).InclusiveSum(items, items, total);
  CHECK(items[1] == (2 * threadIdx.x + 1) * (threadIdx.x + 1) && total == 255 * 128);
}
GPU_SYNC_KERNEL(block_scan);

// The first thread of each warp adds to a plain word under a lock.
__device__ void atomic_ref_lock(Report report) {
  __device__ static unsigned word, guarded;
  if (threadIdx.x % warpSize != 0) return;
  cuda::atomic_ref<unsigned, cuda::thread_scope_device> turn(word);
  const unsigned own = (blockIdx.x * blockDim.x + threadIdx.x) / warpSize;
  const long long start = clock64();
  while (turn.load(cuda::memory_order_acquire) != own) {
    if (clock64() - start > 20'000'000'000) __trap();
  }
  CHECK(guarded == 3 * own);
  guarded += 3;
  CHECK(turn.fetch_add(1, cuda::memory_order_release) == own);
}
GPU_SYNC_KERNEL(atomic_ref_lock);

// Runs in blocks of 128 threads.
__device__ void barrier_and_async_copy(Report report) {
  __device__ static unsigned tables[4][128];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  __shared__ unsigned copy[128];
  const cg::thread_block block = cg::this_thread_block();
  unsigned* table = tables[blockIdx.x];
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  for (unsigned round = 1; round < 4; ++round) {
    table[threadIdx.x] = round * threadIdx.x;
    block.sync();
    if (round == 2) {
      cg::memcpy_async(block, copy, table, sizeof copy);
      cg::wait(block);
    } else {
      cuda::memcpy_async(block, copy, table, sizeof copy, barrier);
      barrier.arrive_and_wait();
    }
    CHECK(copy[127 - threadIdx.x] == round * (127 - threadIdx.x));
    barrier.wait(barrier.arrive());
  }
}
GPU_SYNC_KERNEL(barrier_and_async_copy);

__device__ void grid_groups(gpu_sync::Grid&, Report report) {
  __device__ static unsigned cells[64];
  const cg::grid_group grid = cg::this_grid();
  for (unsigned round = 1; round < 5; ++round) {
    if (threadIdx.x == 1) cells[blockIdx.x] = round + blockIdx.x;
    grid.sync();
    const unsigned next = (blockIdx.x + 1) % gridDim.x;
    CHECK(cells[next] == round + next);
    grid.sync();
  }
  const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  CHECK(cg::reduce(tile, tile.thread_rank(), cg::plus<unsigned>()) == 28);
}
GPU_SYNC_KERNEL(grid_groups);

struct Triple {
  unsigned values[3];
};

__device__ __noinline__ unsigned fibonacci(unsigned n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
__device__ __noinline__ Triple rotate(Triple in) {
  return {in.values[1], in.values[2], in.values[opaque(0)]};
}
__device__ __noinline__ unsigned square(unsigned n) { return n * n; }
__device__ unsigned (*functions[])(unsigned) = {fibonacci, square};
__device__ const char* names[] = {"zero", "one"};

__device__ void calls(Report report) {
  constexpr unsigned kExpected[] = {0, 1, 1, 9, 3, 25, 8, 49};
  const unsigned n = threadIdx.x % 8;
  CHECK(functions[n % 2](n) == kExpected[n]);
  CHECK(rotate({n, 1, 2}).values[2] == n);
  CHECK(names[n % 2][2] == (n % 2 ? 'e' : 'r'));
  extern __shared__ unsigned dynamic[];
  dynamic[threadIdx.x] = n;
  __syncthreads();
  CHECK(dynamic[threadIdx.x ^ 33] == (n ^ 1));
}
GPU_SYNC_KERNEL(calls);

// The first warp fills a word, and the second empties it, under two named barriers.
__device__ void named_barriers(Report report) {
  __shared__ unsigned word;
  for (unsigned round = 0; round < 5 && threadIdx.x < 64; ++round) {
    if (threadIdx.x < 32) {
      if (threadIdx.x == 0) word = round;
      asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      CHECK(word == round);
      asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
}
GPU_SYNC_KERNEL(named_barriers);

// Prints each kind of conversion.
__device__ void print(Report report) {
  CHECK(printf("[%5d|%-4u|%llx|%.2f|%8.3e|%c|%.2s|%hd|%%]\n", -7, 8u, 1ull << 40, 2.5, 1e-3, 'x',
               "yes", opaque(65535)) == 8);
}
GPU_SYNC_KERNEL(print);

__device__ __noinline__ unsigned count_coalesced() { return cg::coalesced_threads().size(); }

// Runs in blocks of 128 threads.
__device__ void common_idioms(Report report) {
  // A tile of several warps meets in the shared memory that a GPU reserves.
  const auto half = cg::tiled_partition<64>(cg::this_thread_block());
  CHECK(cg::reduce(half, threadIdx.x, cg::plus<unsigned>()) == (threadIdx.x < 64 ? 2016 : 6112));

  // Each side of a branch calls one function.
  unsigned peers;
  if (threadIdx.x % 4 == 0) {
    peers = count_coalesced();
    CHECK(peers <= 8);
  } else {
    peers = count_coalesced();
    CHECK(peers <= 24);
  }

  // A compare-and-swap loop starts from a plain read.
  __shared__ unsigned total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  for (unsigned old = total, assumed = ~old; old != assumed;) {
    assumed = old;
    old = atomicCAS(&total, assumed, assumed + 2);
  }
  __syncthreads();
  CHECK(total == 256);
}
GPU_SYNC_KERNEL(common_idioms);
