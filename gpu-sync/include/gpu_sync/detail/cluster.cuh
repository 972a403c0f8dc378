// What the blocks of a cluster do through each other's shared memory.
#pragma once

#include "census.cuh"
#include "platform_cluster.cuh"

namespace gpu_sync::detail {

// A count of arrivals, of which each block has a copy in its shared memory. A block that is a round
// ahead may add to a copy before a slow one's last arrival lands there. That does no harm: the fast
// block has seen that arrival, and passes on what it released.
struct ClusterCounter {
  // Called after a block barrier, in some thread for each block of the cluster.
  GPU_SYNC_INLINE void arrive_in(uint32_t rank) {
    platform::release();
    platform::add_in_cluster(&count, rank, 1);
  }

  // A `platform::poll`.
  GPU_SYNC_INLINE uint32_t poll() const { return platform::poll_shared(&count); }

  uint32_t count;
};

// The state of `Watch::sync_cluster`.
struct ClusterBarrier {
  GPU_SYNC_INLINE static ClusterBarrier& of_block() {
    __shared__ ClusterBarrier barrier;
    return barrier;
  }

  ClusterCounter arrivals;
  uint32_t target;
};

// Whether any block of the cluster has left the kernel's body.
GPU_SYNC_INLINE bool has_peer_left() { return census::read_block() >= census::kOneBlockExited; }

// Keeps the block's last thread here until every block of the cluster has left the body. A block
// that exited after a failed wait would take its shared memory from peers that still use it, which
// kills the context. Meanwhile the thread arrives at each of the peers' cluster barriers, so that
// they pass as if it had exited.
GPU_SYNC_INLINE void await_cluster() {
  const uint32_t blocks = platform::cluster_size();
  __threadfence();  // The block's accesses to its peers come before their exit.
#pragma unroll 1
  for (uint32_t rank = 0; rank < blocks; ++rank) {
    platform::add_in_cluster(&census::of_block(), rank, census::kOneBlockExited);
  }
  while (census::read_block() / census::kOneBlockExited != blocks) platform::sync_cluster();
  platform::acquire();
}

}  // namespace gpu_sync::detail
