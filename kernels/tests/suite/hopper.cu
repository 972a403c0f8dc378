// Clusters and TMA.
#include <cooperative_groups.h>
#include <cuda.h>

#include "delay.cuh"

using namespace gpu_sync;
namespace cg = cooperative_groups;

// The first block of each cluster waits, and returns if that fails. The others then read its shared
// memory, long after it would have gone.
__device__ __forceinline__ void read_first_block(Listener go, Span<uint32_t> seen) {
  __shared__ uint32_t word;
  const cg::cluster_group cluster = cg::this_cluster();
  word = 42;
  if (cluster.block_rank() == 0 && !go.wait(0)) return;  // the first block's wait
  for (int round = 0; round < 3; ++round) {
    cluster.sync();
    delay(200);
    seen[block_rank()] = *cluster.map_shared_rank(&word, 0);
  }
  cluster.sync();
}

__device__ void share_word(Listener go, Span<uint32_t> seen) { read_first_block(go, seen); }
GPU_SYNC_KERNEL(share_word);

__device__ void share_word_as_service(Request<uint32_t, uint32_t>, Listener go,
                                      Span<uint32_t> seen) {
  read_first_block(go, seen);
}
GPU_SYNC_KERNEL(share_word_as_service);

// The same, but the first block returns between the two halves of a cluster barrier.
__device__ void share_word_in_halves(Listener go, Span<uint32_t> seen) {
  __shared__ uint32_t word;
  const cg::cluster_group cluster = cg::this_cluster();
  word = 42;
  if (cluster.block_rank() == 1) delay(50'000);
  cluster.barrier_arrive();
  if (cluster.block_rank() == 0 && !go.wait(0)) return;
  cluster.barrier_wait();
  delay(200);
  seen[block_rank()] = *cluster.map_shared_rank(&word, 0);
  cluster.sync();
}
GPU_SYNC_KERNEL(share_word_in_halves);

constexpr uint32_t kWidth = 16, kHeight = 4, kCells = kWidth * kHeight;

// Called by one thread. Returns false if the tile never arrives.
__device__ bool load_tile(const CUtensorMap& map, uint32_t row, uint32_t* tile, uint64_t* arrival) {
  const uint32_t cells = __cvta_generic_to_shared(tile);
  const uint32_t barrier = __cvta_generic_to_shared(arrival);
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
  fence_proxy_async();
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
               "n"(4 * kCells));
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {0, %2}], [%3];" ::"r"(cells),
      "l"(&map), "r"(row), "r"(barrier)
      : "memory");
  const bool has_arrived = holds_within(1'000'000, [&] {
    uint32_t is_done;
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, "
        "p; }"
        : "=r"(is_done)
        : "r"(barrier)
        : "memory");
    return is_done;
  });
  asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
  return has_arrived;
}

// In each round a block reads the next block's tile by TMA, and writes it to its own plus one.
__device__ void rotate_tiles(Grid& grid, uint32_t rounds, const CUtensorMap& map,
                             Span<uint32_t> tiles) {
  __shared__ alignas(128) uint32_t tile[kCells];
  __shared__ uint64_t arrival;
  const uint32_t next = (block_rank() + 1) % block_count();
  for (uint32_t round = 0; round < rounds; ++round) {
    if (thread_rank() == 0 && !load_tile(map, next * kHeight, tile, &arrival)) return;
    if (!grid.sync()) return;
    tiles[block_rank() * kCells + thread_rank()] = tile[thread_rank()] + 1;
    if (!grid.sync()) return;
  }
}
GPU_SYNC_KERNEL(rotate_tiles);
