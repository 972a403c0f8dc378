// Clusters, bulk copies and tensor copies.
#include <cooperative_groups.h>
#include <cuda.h>

#include "check.cuh"
#include "ptx.cuh"

namespace cg = cooperative_groups;

// Runs in clusters of 4 blocks of 64 threads.
__device__ void distributed_memory(Report report) {
  __shared__ unsigned words[64], sum, inbox;
  __shared__ Mbarrier barrier;
  const cg::cluster_group cluster = cg::this_cluster();
  const unsigned rank = cluster.block_rank(), next = (rank + 1) % 4;
  words[threadIdx.x] = 100 * rank + threadIdx.x;
  if (threadIdx.x == 0) sum = 0, barrier.init(1);
  cluster.sync();
  const unsigned* remote = cluster.map_shared_rank(words, next);
  CHECK(remote[63 - threadIdx.x] == 100 * next + 63 - threadIdx.x);
  CHECK(cluster.query_shared_rank(remote) == next && cluster.query_shared_rank(words) == rank);
  atomicAdd(cluster.map_shared_rank(&sum, 0), rank);
  if (threadIdx.x == 0) {
    barrier.arrive_and_expect(4);
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" ::"r"(
                     in_block(&inbox, next)),
                 "r"(rank + 7), "r"(in_block(&barrier, next))
                 : "memory");
  }
  barrier.wait(0);
  CHECK(inbox == (rank + 3) % 4 + 7);
  cluster.sync();
  CHECK(sum == (rank == 0 ? 6 * 64 : 0));
}
GPU_SYNC_KERNEL(distributed_memory);

// Runs as one cluster of 2 blocks of 64 threads.
__device__ void bulk_copies(Report report) {
  __device__ static __align__(16) unsigned source[64], copies[2][64], sums[64];
  __shared__ __align__(16) unsigned tile[64];
  __shared__ Mbarrier barrier;
  const cg::cluster_group cluster = cg::this_cluster();
  if (blockIdx.x == 0) source[threadIdx.x] = threadIdx.x + 1;
  if (threadIdx.x == 0) barrier.init(1), barrier.arrive_and_expect(sizeof tile);
  gpu_sync::fence_proxy_async();
  cluster.sync();
  if (blockIdx.x == 1 && threadIdx.x == 0) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1], 256, [%2], %3;" ::"r"(shared(tile)),
        "l"(source), "r"(shared(&barrier)), "h"(uint16_t{3})
        : "memory");
  }
  barrier.wait(0);
  tile[threadIdx.x] *= blockIdx.x + 2;
  gpu_sync::fence_proxy_async();
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile(
        "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;" ::"l"(copies[blockIdx.x]),
        "r"(shared(tile))
        : "memory");
    asm volatile(
        "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%0], [%1], 256;" ::"l"(sums),
        "r"(shared(tile))
        : "memory");
    wait_for_bulk_stores();
  }
  cluster.sync();
  CHECK(copies[1][threadIdx.x] == 3 * (threadIdx.x + 1) &&
        sums[threadIdx.x] == 5 * (threadIdx.x + 1));
}
GPU_SYNC_KERNEL(bulk_copies);

// One thread loads the tile at (x, y), shows shared memory, and stores the tile at (|x|, |y|).
__device__ void move_tile(const CUtensorMap& from, const CUtensorMap& to, int x, int y,
                          unsigned bytes, gpu_sync::Span<unsigned> seen) {
  __shared__ __align__(1024) unsigned tile[512];
  __shared__ Mbarrier barrier;
  for (unsigned& word : tile) word = 0;
  barrier.init(1);
  gpu_sync::fence_proxy_async();
  barrier.arrive_and_expect(bytes);
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared(tile)),
      "l"(&from), "r"(x), "r"(y), "r"(shared(&barrier))
      : "memory");
  barrier.wait(0);
  for (unsigned index = 0; index < 512; ++index) seen[index] = tile[index];
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&to),
      "r"(abs(x)), "r"(abs(y)), "r"(shared(tile))
      : "memory");
  wait_for_bulk_stores();
}
GPU_SYNC_KERNEL(move_tile);
