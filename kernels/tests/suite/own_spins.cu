// GPU_SYNC_KERNELs with spin loops of their own, and persistent ones whose threads return early.
#include <cooperative_groups.h>

#include <gpu_sync.cuh>

using namespace gpu_sync;

__device__ bool is_set(Span<const uint32_t> flag) {
  return *static_cast<const volatile uint32_t*>(flag.data());  // The poll.
}

__device__ void plain(Span<uint32_t> out, Span<const uint32_t> flag, uint32_t index) {
  if (thread_rank() == 0) {
    out[index] = 1;  // The bad index.
    while (!is_set(flag)) continue;
  }
  __syncthreads();
  out[thread_rank()] = 2;
}
GPU_SYNC_KERNEL(plain);

__device__ void stock_sync(uint32_t absent, Span<uint32_t> out) {
  if (block_rank() == absent) return;
  cooperative_groups::this_grid().sync();  // The stock barrier.
  out[block_rank()] = 1;
}
GPU_SYNC_KERNEL(stock_sync);

// Each block passes its number on for `rounds`, and block 1 then spins between two of the grid's
// calls.
__device__ void between_rounds(Grid& grid, Exchange<uint32_t> cells, uint32_t rounds,
                               Span<const uint32_t> flag, Span<uint32_t> out) {
  uint32_t value = flag.size() + block_rank();
  for (uint32_t round = 0; round < rounds && thread_rank() == 0; ++round) {
    cells.publish(block_rank(), value);
    if (!cells.thread_wait(block_rank() ^ 1, value)) break;
    cells.next_round();
  }
  if (!grid.sync()) return;
  while (block_rank() == 1 && thread_rank() == 5 && !is_set(flag)) continue;
  if (!grid.all_reduce(value)) return;
  if (thread_rank() == 0) out[block_rank()] = value;
}
GPU_SYNC_KERNEL(between_rounds);

__device__ void on_atomic(HostWord<uint32_t> word, Span<uint32_t> out) {
  while (word.load() == 0) continue;  // The loop on an atomic.
  out[0] = 1;
}
GPU_SYNC_KERNEL(on_atomic);

__device__ void in_job(Item<> item, Span<const uint32_t> flag, Span<uint32_t> out) {
  while (item.index().x == 3 && thread_rank() == 40 && !is_set(flag)) continue;
  __syncthreads();
  if (thread_rank() == 0) out[item.index().x] = 1;
}
GPU_SYNC_KERNEL(in_job);

__device__ void in_service(Request<uint32_t, uint32_t> request, Span<const uint32_t> flag) {
  while (request.message() == 0 && block_rank() == 1 && !is_set(flag)) continue;
  if (block_rank() == 0 && thread_rank() == 0) request.answer() = request.message() + 1;
}
GPU_SYNC_KERNEL(in_service);

__device__ void without_spins(Grid& grid, Exchange<uint32_t> cells, Span<uint32_t> out) {
  cells.publish(block_rank(), 1);
  if (cells.wait(0, out[0])) (void)grid.sync();
}
GPU_SYNC_KERNEL(without_spins);

// Gives the same number in each thread below `present`, whatever the rest have done.
__device__ uint32_t meet(uint32_t present) {
  __shared__ uint32_t words[96];
  words[thread_rank()] = thread_rank();
  __syncthreads();
  uint32_t sum = words[present - 1] + __syncthreads_count(thread_rank() % 2);
  sum += 100 * __syncthreads_and(thread_rank() < present) +
         200 * __syncthreads_or(thread_rank() >= present);
  uint32_t lanes = __popc(__ballot_sync(~0u, true));
  if (thread_rank() % 3 == 0) __nanosleep(100);
  lanes = __shfl_sync(~0u, lanes, 0);
  __syncwarp();
  return sum + 1000 * __syncthreads_count(lanes == min(32, present - thread_rank() / 32 * 32));
}

__device__ void tail_of_grid(uint32_t present, Span<uint32_t> out) {
  if (thread_rank() < present) atomicMax(&out[block_rank()], meet(present));
}
GPU_SYNC_KERNEL(tail_of_grid);

__device__ void tail_of_job(Item<> item, uint32_t present, Span<uint32_t> out) {
  if (thread_rank() < present) atomicMax(&out[item.index().x], meet(present));
}
GPU_SYNC_KERNEL(tail_of_job);

__device__ void tail_of_service(Request<uint32_t, uint32_t> request) {
  if (thread_rank() < request.message()) atomicMax(&request.answer(), meet(request.message()));
}
GPU_SYNC_KERNEL(tail_of_service);

// The upper half of the warp meets by itself, and returns while the lower waits for the whole warp.
__device__ void tail_by_halves(Item<> item, Span<uint32_t> out) {
  const uint32_t lane = thread_rank();
  if (lane == 31) return;
  if (lane >= 16) {
    __nanosleep(lane * item.index().x % 7 * 50);
    __syncwarp(0xffff0000);
    return;
  }
  out[item.index().x] = __ballot_sync(~0u, true);
}
GPU_SYNC_KERNEL(tail_by_halves);

__device__ void tail_waits_as_warp(Item<>, Watch& watch) {
  if (thread_rank() >= 20) return;
  (void)watch.warp_wait_until([] { return true; });  // The warp's wait.
}
GPU_SYNC_KERNEL(tail_waits_as_warp);
