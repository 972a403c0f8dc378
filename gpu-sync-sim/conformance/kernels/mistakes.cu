// The mistakes that the race checker must name. With `is_fixed`, each kernel is its corrected twin.
// The tests find lines by the comments at their ends.
#include <cooperative_groups.h>

#include <gpu_sync.cuh>

#include "ptx.cuh"

namespace cg = cooperative_groups;
using namespace gpu_sync;

using Words = Span<unsigned>;

__device__ unsigned flag;

static __device__ void await_flag() {
  while (*static_cast<volatile unsigned*>(&flag) == 0) continue;  // the poll
}

enum Fence { kNone, kBlock, kDevice };

__device__ void pass_message(unsigned writer, unsigned reader, Words words) {
  if (blockIdx.x == 0) {
    words[3] = 42;                                // the message's write
    if (writer == kBlock) __threadfence_block();  // the writer's narrow fence
    if (writer == kDevice) __threadfence();
    atomicExch(&flag, 1);  // the message's flag
  } else {
    await_flag();
    if (reader == kBlock) __threadfence_block();  // the reader's narrow fence
    if (reader == kDevice) __threadfence();
    words[0] = words[3];  // the message's read
  }
}
GPU_SYNC_KERNEL(pass_message);

__device__ void raise_early(unsigned is_fixed, Words words) {
  if (blockIdx.x == 0) {
    words[threadIdx.x] = threadIdx.x + 1;  // each warp's write
    if (is_fixed) __syncthreads();
    if (threadIdx.x != 0) return;
    __threadfence();
    atomicExch(&flag, 1);  // the early flag
  } else if (threadIdx.x == 0) {
    await_flag();
    __threadfence();
    words[0] = words[blockDim.x - 1];  // the read of the last warp's word
  }
}
GPU_SYNC_KERNEL(raise_early);

__device__ void lead(Words words) {
  release_dependents();
  words[1] = 7;  // the predecessor's write
}
GPU_SYNC_KERNEL(lead);

enum Read { kBeforeWait, kNonCoherent, kAfterWait };

__device__ void follow(Predecessor predecessor, unsigned how, Words words) {
  if (how == kBeforeWait) words[0] = words[1];  // the early read
  predecessor.wait();
  if (how == kNonCoherent) words[0] = __ldg(&words[1]);  // the non-coherent read
  if (how == kAfterWait) words[0] = words[1];
}
GPU_SYNC_KERNEL(follow);

__device__ void read_after_sum(Grid& grid, unsigned is_fixed, Words words) {
  if (threadIdx.x == 0) words[blockIdx.x] = blockIdx.x + 1;  // the write before the sum
  unsigned sum = 1;
  if (is_fixed ? !grid.all_reduce(sum) : !grid.all_reduce_relaxed(sum)) return;  // the sum
  if (threadIdx.x == 0) words[8 + blockIdx.x] = words[1 - blockIdx.x];  // the read after the sum
}
GPU_SYNC_KERNEL(read_after_sum);

// A barrier of two blocks, whose counter the first resets once it is through.
__device__ void reset_counter(Watch& watch, unsigned is_fixed, Words) {
  __device__ static unsigned counter, left;
  const auto reaches = [&](unsigned& word, unsigned count) {
    return watch.thread_wait_until([&] { return atomicAdd(&word, 0) == count; });  // the count
  };
  atomicAdd(&counter, 1);
  if (!reaches(counter, 2)) return;
  atomicAdd(&left, 1);
  if (blockIdx.x != 0 || (is_fixed && !reaches(left, 2))) return;
  atomicExch(&counter, 0);
}
GPU_SYNC_KERNEL(reset_counter);

// Each thread reads the word of the thread whose index differs by `distance`, a power of two.
__device__ void swap_shared(unsigned is_fixed, unsigned distance, Words words) {
  __shared__ unsigned cells[64];
  cells[threadIdx.x] = threadIdx.x;  // the shared write
  if (is_fixed) distance < 32 ? __syncwarp() : __syncthreads();
  words[threadIdx.x] = cells[threadIdx.x ^ distance];  // the shared read
}
GPU_SYNC_KERNEL(swap_shared);

__device__ void exit_early(unsigned is_fixed, Words words) {
  __shared__ unsigned word;
  const cg::cluster_group cluster = cg::this_cluster();
  word = 5;
  cluster.sync();
  if (blockIdx.x == 1) words[0] = *cluster.map_shared_rank(&word, 0);  // the remote read
  if (is_fixed) cluster.sync();
}
GPU_SYNC_KERNEL(exit_early);

__device__ void tell_host(unsigned is_fixed, Words pinned) {
  pinned[1] = 42;                                       // the write for the host
  is_fixed ? __threadfence_system() : __threadfence();  // the fence for the host
  *static_cast<volatile unsigned*>(&pinned[0]) = 1;     // the flag for the host
}
GPU_SYNC_KERNEL(tell_host);

// `mistake` is 1 to leave out the proxy fence, and 2 to leave out the wait.
__device__ void copy_in_bulk(unsigned mistake, Words words) {
  __shared__ __align__(16) unsigned tile[32];
  __shared__ Mbarrier barrier;
  words[threadIdx.x] = threadIdx.x + 1;  // the write before the copy
  if (threadIdx.x == 0) barrier.init(1);
  __syncthreads();
  if (threadIdx.x == 0) {
    if (mistake != 1) fence_proxy_async();
    barrier.arrive_and_expect(sizeof tile);
    bulk_load(tile, &words[0], sizeof tile, barrier);
  }
  if (mistake != 2) barrier.wait(0);
  words[32 + threadIdx.x] = tile[threadIdx.x];  // the read of the tile
}
GPU_SYNC_KERNEL(copy_in_bulk);

// Every thread of the grid stores `step` times its rank to one word, and reads that back.
__device__ void store_together(unsigned step, Words words) {
  const unsigned rank = blockIdx.x * blockDim.x + threadIdx.x;
  words[0] = 9 + step * rank;  // the common write
  asm volatile("" ::: "memory");
  words[1 + rank] = words[0];
}
GPU_SYNC_KERNEL(store_together);
