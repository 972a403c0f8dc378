#include "delay.cuh"

using namespace gpu_sync;

__device__ void nothing() {}
GPU_SYNC_KERNEL(nothing);

// Each thread writes its six indices.
__device__ void locate(Span<uint32_t> places) {
  const uint32_t indices[] = {threadIdx.x, threadIdx.y, threadIdx.z,
                              blockIdx.x,  blockIdx.y,  blockIdx.z};
  const size_t first = (block_rank() * thread_count() + thread_rank()) * 6;
  for (int i = 0; i < 6; ++i) places[first + i] = indices[i];
}
GPU_SYNC_KERNEL(locate);

__device__ void measure_cluster(Span<uint32_t> extents) {
#if __CUDA_ARCH__ >= 900
  const dim3 cluster = __clusterDim();
  extents[0] = cluster.x;
  extents[1] = cluster.y;
  extents[2] = cluster.z;
#endif
}
GPU_SYNC_KERNEL(measure_cluster);

enum Flag { kMayRelease, kMayEnd, kFollowed };

// Releases its dependents and then ends, each when the host says so.
__device__ void lead(Watch& watch, Mapped<uint32_t> flags) {
  if (!watch.wait_until([&] { return flags.load(kMayRelease); })) return;
  release_dependents();
  (void)watch.wait_until([&] { return flags.load(kMayEnd); });
}
GPU_SYNC_KERNEL(lead);

__device__ void follow(Mapped<uint32_t> flags) { flags.store(kFollowed, 1); }
GPU_SYNC_KERNEL(follow);
