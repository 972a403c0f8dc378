// Warp operations. Each kernel runs in blocks of whole warps unless it says otherwise.
#include "check.cuh"

constexpr unsigned kAll = 0xffffffff;

static __device__ unsigned lane_id() {
  unsigned lane;
  GPU_SYNC_PORTABLE(asm("mov.u32 %0, %%laneid;" : "=r"(lane)), lane = gpu_sync::thread_rank() % 32);
  return lane;
}

__device__ void shuffles(Report report) {
  const unsigned lane = lane_id();
  CHECK(lane == gpu_sync::thread_rank() % warpSize);
  CHECK(__shfl_sync(kAll, lane, 5) == 5);
  CHECK(__shfl_sync(kAll, lane, lane + 1) == (lane + 1) % 32);
  CHECK(__shfl_sync(kAll, lane, 11, 8) == lane / 8 * 8 + 3);
  CHECK(__shfl_up_sync(kAll, lane, 3) == (lane < 3 ? lane : lane - 3));
  CHECK(__shfl_up_sync(kAll, lane, 3, 8) == (lane % 8 < 3 ? lane : lane - 3));
  CHECK(__shfl_down_sync(kAll, lane, 3) == (lane > 28 ? lane : lane + 3));
  CHECK(__shfl_down_sync(kAll, lane, 3, 8) == (lane % 8 > 4 ? lane : lane + 3));
  CHECK(__shfl_xor_sync(kAll, lane, 5) == (lane ^ 5));
  CHECK(__shfl_xor_sync(kAll, lane, 8, 8) == (lane & ~8));  // Only earlier groups can be read.
  CHECK(__shfl_xor_sync(kAll, lane + 0.1, 1) == (lane ^ 1) + 0.1);
  CHECK(__shfl_sync(kAll, -1ll - lane, 31) == -32);
}
GPU_SYNC_KERNEL(shuffles);

__device__ void votes(Report report) {
  const unsigned lane = lane_id();
  CHECK(__ballot_sync(kAll, lane % 4 == 1) == 0x22222222);
  CHECK(__any_sync(kAll, lane == 31));
  CHECK(!__any_sync(kAll, lane == 32));
  CHECK(__all_sync(kAll, lane + 1));
  CHECK(!__all_sync(kAll, lane));
  CHECK(__match_any_sync(kAll, lane / 8) == 0xffu << lane / 8 * 8);
  int all_match;
  CHECK(__match_all_sync(kAll, 2.5, &all_match) == kAll && all_match);
  CHECK(__match_all_sync(kAll, lane, &all_match) == 0 && !all_match);
  CHECK(__activemask() >> lane & 1);
#if __CUDA_ARCH__ >= 800
  const int centred = static_cast<int>(lane) - 16;
  CHECK(__reduce_add_sync(kAll, centred) == -16);
  CHECK(__reduce_min_sync(kAll, centred) == -16);
  CHECK(__reduce_max_sync(kAll, centred) == 15);
  CHECK(__reduce_min_sync(kAll, lane - 16) == 0);
  CHECK(__reduce_max_sync(kAll, lane - 16) == kAll);
  CHECK(__reduce_and_sync(kAll, lane | 64) == 64);
  CHECK(__reduce_or_sync(kAll, lane) == 31);
  CHECK(__reduce_xor_sync(kAll, lane + 1) == 32);
#endif
}
GPU_SYNC_KERNEL(votes);

__device__ void divergent_lanes(Report report) {
  const unsigned lane = lane_id();
  if (lane % 2) {
    CHECK(__shfl_sync(0xaaaaaaaa, lane, 1) == 1);
    CHECK(__ballot_sync(0xaaaaaaaa, true) == 0xaaaaaaaa);
  } else {
    CHECK(__shfl_xor_sync(0x55555555, lane, 2) == (lane ^ 2));
  }

  __shared__ unsigned written[1024];
  written[gpu_sync::thread_rank()] = lane;
  __syncwarp();
  CHECK(written[gpu_sync::thread_rank() ^ 31] == (lane ^ 31));

  if (lane >= 20) return;
  CHECK(__ballot_sync(kAll, true) == 0xfffff);
}
GPU_SYNC_KERNEL(divergent_lanes);
