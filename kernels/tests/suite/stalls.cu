#include "delay.cuh"

using namespace gpu_sync;

enum Flag { kStarted, kOpen };
enum Form : uint32_t { kBlock, kWarp, kThread, kOwnDeadline };

// Writes 1, waits for the host, and then writes 2: failed work leaves it half written.
__device__ void hold(Watch& watch, Form form, Mapped<uint32_t> flags, Span<uint32_t> output) {
  const auto is_open = [&] { return flags.load(kOpen) != 0; };
  if (block_rank() == 0) output[thread_rank()] = 1;
  if (thread_rank() == 0) flags.store(kStarted, 1);
  if (form == kBlock && !watch.wait_until(is_open)) return;          // The block's wait.
  if (form == kWarp && !watch.warp_wait_until(is_open)) return;      // The warp's wait.
  if (form == kThread && !watch.thread_wait_until(is_open)) return;  // The thread's wait.
  if (form == kOwnDeadline && !watch.wait_until(is_open, Deadline::milliseconds(8))) return;
  if (block_rank() == 0) output[thread_rank()] = 2;
}
GPU_SYNC_KERNEL(hold);

// Makes every kind of collective call, each followed by a block barrier, until something fails.
__device__ void mix_collectives(Grid& grid, Watch& watch, Mapped<uint32_t> flags, uint32_t rounds) {
  if (block_rank() + thread_rank() == 0) flags.store(kStarted, 1);
  for (uint32_t round = 0; round < rounds; ++round) {
    float value = 1;
    if (!grid.sync()) return;
    __syncthreads();
    if (!grid.all_reduce_relaxed(value)) return;
    __syncthreads();
    if (!grid.all_reduce<Max>(value)) return;
    __syncthreads();
    grid.arrive();
    if (!watch.wait_until([] { return true; })) return;
    __syncthreads();
    if (!grid.wait()) return;
    __syncthreads();
    if (value != block_count() * thread_count()) __trap();
  }
}
GPU_SYNC_KERNEL(mix_collectives);

// Has no wait, and would run for ten seconds.
__device__ void poll_for_cancel(Watch& watch, Mapped<uint32_t> flags, Span<uint32_t> steps) {
  flags.store(kStarted, 1);
  while (steps[0] < 100'000 && !watch.is_stopped()) {
    delay(100);
    ++steps[0];
  }
}
GPU_SYNC_KERNEL(poll_for_cancel);

// Every block waits 2 ms at each barrier.
__device__ void slow_barriers(Grid& grid, uint32_t rounds) {
  for (uint32_t round = 0; round < rounds; ++round) {
    if (block_rank() == round % block_count() && thread_rank() == 0) delay(2000);
    if (!grid.sync()) return;
  }
}
GPU_SYNC_KERNEL(slow_barriers);

// The threads from `first` on, `count` of them, return early. They may first pass a deadline.
__device__ void return_early(Grid& grid, Watch& watch, uint32_t first, uint32_t count,
                             uint32_t stall) {
  if (block_rank() == 1 && thread_rank() - first < count) {
    if (stall) (void)watch.thread_wait_until([] { return false; }, Deadline::milliseconds(1));
    return;
  }
  while (grid.sync()) {  // The barrier that they miss.
  }
}
GPU_SYNC_KERNEL(return_early);

// One poll takes far longer than the deadline, as if the kernel had been descheduled then.
__device__ void slow_poll(Watch& watch, uint32_t microseconds) {
  uint32_t polls = 0;
  (void)watch.wait_until([&] {
    if (++polls == 20) delay(microseconds);
    return polls == 24;
  });
}
GPU_SYNC_KERNEL(slow_poll);

__device__ void wait_without_first_lane(Watch& watch, Span<uint32_t> passed) {
  if (thread_rank() != 32 && watch.warp_wait_until([] { return true; })) passed[thread_rank()] = 1;
}
GPU_SYNC_KERNEL(wait_without_first_lane);

template <class T>
__device__ void sum_without_tail(Grid& grid, Span<T> words) {
  const size_t i = block_rank() * thread_count() + thread_rank();
  if (i < words.size()) (void)grid.all_reduce(words[i]);
}
GPU_SYNC_KERNEL_AS(sum_without_tail, sum_without_tail<uint32_t>);
GPU_SYNC_KERNEL_AS(sum_doubles_without_tail, sum_without_tail<double>);

__device__ void poke(Span<uint32_t> words, uint64_t index) {
  if (block_rank() == 1 && thread_rank() == 3) words[index] = 7;  // The poke.
}
GPU_SYNC_KERNEL(poke);

__device__ void overrun(Span<uint32_t> words) { words[block_rank() * 64 + thread_rank()] += 1; }
GPU_SYNC_KERNEL(overrun);

__device__ void poke_part(Span<uint32_t> words, uint64_t offset, uint64_t count) {
  const Span<uint32_t> part = words.subspan(offset, count);
  for (size_t i : grid_stride(part.size())) part[i] = 7;
}
GPU_SYNC_KERNEL(poke_part);

__device__ void trap(Grid& grid) {
  if (block_rank() == 1) __trap();
  (void)grid.sync();
}
GPU_SYNC_KERNEL(trap);
