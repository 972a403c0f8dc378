#include <gpu_sync.cuh>

using namespace gpu_sync;

// A block is given every barrier up to the highest that it names, so this takes all 16. The block
// is one warp.
__device__ void use_last_barrier() { asm volatile("bar.sync 15, 32;" ::: "memory"); }

// It passes its grid's barrier only if every block is resident.
__device__ void sync_with_barriers(Grid& grid, Span<uint32_t> passed) {
  use_last_barrier();
  if (grid.sync() && thread_rank() == 0) atomicAdd(&passed[0], 1u);
}
GPU_SYNC_KERNEL(sync_with_barriers);

__device__ void park_with_barriers(Listener go, Mapped<uint32_t> started) {
  use_last_barrier();
  if (thread_rank() == 0) started.store(block_rank(), 1);
  if (go.wait(0, 1)) use_last_barrier();
}
GPU_SYNC_KERNEL(park_with_barriers);

__device__ void release_parked(Notifier go) { go.notify(0, 1); }
GPU_SYNC_KERNEL(release_parked);

// It needs one barrier. It takes no endpoint, so admission does not check it.
__device__ void sync_block() { __syncthreads(); }
GPU_SYNC_KERNEL(sync_block);
