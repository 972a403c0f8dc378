// The inline PTX for clusters and mbarriers. Where a GPU lacks them, these calls do nothing.
#pragma once

#include "platform.cuh"

namespace gpu_sync::platform {

// The blocks in this block's cluster. It is 1 if the launch has no clusters.
GPU_SYNC_INLINE uint32_t cluster_size() {
  uint32_t blocks = 1;
#if __CUDA_ARCH__ >= 900
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
#endif
  return blocks;
}

// The rank of this block's cluster in the grid.
GPU_SYNC_INLINE uint32_t cluster_rank() {
#if __CUDA_ARCH__ >= 900
  const dim3 index = __clusterIdx();
  const dim3 extent = __clusterGridDimInClusters();
  return index.x + extent.x * (index.y + extent.y * index.z);
#else
  return 0;
#endif
}

// As `cluster.sync()`, but a thread may call it apart from its warp.
GPU_SYNC_INLINE void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" : : : "memory");
#endif
}

GPU_SYNC_INLINE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Adds to a `__shared__` word in the cluster's block of that rank.
GPU_SYNC_INLINE void add_in_cluster([[maybe_unused]] uint32_t* word, [[maybe_unused]] uint32_t rank,
                                    [[maybe_unused]] uint32_t value) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{ .reg .u32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      "  red.relaxed.cluster.shared::cluster.add.u32 [remote], %2; }"
      :
      : "r"(shared_address(word)), "r"(rank), "r"(value)
      : "memory");
#endif
}

// As `poll<true>`, for a `__shared__` word that the cluster's blocks add to.
GPU_SYNC_INLINE uint32_t poll_shared([[maybe_unused]] const uint32_t* word) {
  uint32_t value = 0;
#if __CUDA_ARCH__ >= 900
  if constexpr (kPollsAcquire) {
    asm volatile("ld.acquire.cluster.shared::cta.u32 %0, [%1];"
                 : "=r"(value)
                 : "r"(shared_address(word))
                 : "memory");
  } else {
    asm volatile("ld.relaxed.cluster.shared::cta.u32 %0, [%1];"
                 : "=r"(value)
                 : "r"(shared_address(word))
                 : "memory");
  }
#endif
  return value;
}

// Sets up an mbarrier whose phases each take one call of `expect_bytes`, and those bytes.
GPU_SYNC_INLINE void init_mbarrier([[maybe_unused]] uint64_t* mbarrier) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(mbarrier)) : "memory");
#endif
}

GPU_SYNC_INLINE void expect_bytes([[maybe_unused]] uint64_t* mbarrier,
                                  [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(shared_address(mbarrier)), "r"(bytes)
               : "memory");
#endif
}

// Stores to a `__shared__` word in the cluster's block of that rank, and counts its bytes on that
// block's `mbarrier`.
GPU_SYNC_INLINE void send_in_cluster([[maybe_unused]] uint64_t* word,
                                     [[maybe_unused]] uint32_t rank,
                                     [[maybe_unused]] uint64_t value,
                                     [[maybe_unused]] uint64_t* mbarrier) {
#if __CUDA_ARCH__ >= 900 && GPU_SYNC_NVCC_VERSION >= 1201
  asm volatile(
      "{ .reg .u32 word, mbarrier;"
      "  mapa.shared::cluster.u32 word, %0, %2; mapa.shared::cluster.u32 mbarrier, %1, %2;"
      "  st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [word], %3, [mbarrier]; }"
      :
      : "r"(shared_address(word)), "r"(shared_address(mbarrier)), "r"(rank), "l"(value)
      : "memory");
#endif
}

// The most blocks that `send_in_cluster` can reach.
#if __CUDA_ARCH__ >= 900 && GPU_SYNC_NVCC_VERSION >= 1201
constexpr uint32_t kMaxClusterBlocks = 16;
#else
constexpr uint32_t kMaxClusterBlocks = 1;
#endif

// Whether the mbarrier has completed its phase of that parity. If so, it acquires.
GPU_SYNC_INLINE bool test_mbarrier([[maybe_unused]] const uint64_t* mbarrier,
                                   [[maybe_unused]] uint32_t parity) {
  uint32_t is_complete = 0;
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "{ .reg .pred p; mbarrier.test_wait.parity"
#if __CUDA_ARCH__ >= 900
      ".acquire.cluster"
#endif
      ".shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
      : "=r"(is_complete)
      : "r"(shared_address(mbarrier)), "r"(parity)
      : "memory");
#endif
  return is_complete;
}

}  // namespace gpu_sync::platform
