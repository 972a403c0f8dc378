#include "delay.cuh"

using namespace gpu_sync;

enum Collective : uint32_t { kSync, kSplit, kArriveTwice, kIntegerSum, kFloatSum, kHugeSum, kMax };

// Makes one of the collective calls that order memory, and counts a wrong reduction as a mistake.
__device__ __forceinline__ bool call_collective(Grid& grid, Collective collective, uint32_t step,
                                                uint32_t& mistakes, bool is_slow_between) {
  const uint32_t threads = block_count() * thread_count();
  if (collective == kSync) return grid.sync();
  if (collective == kSplit || collective == kArriveTwice) {
    grid.arrive();
    if (is_slow_between) delay(100);
    if (collective == kArriveTwice) grid.arrive();
    return grid.wait();
  }
  if (collective == kIntegerSum) {
    uint64_t sum = ~uint64_t{step};
    if (!grid.all_reduce(sum)) return false;
    mistakes += sum != ~uint64_t{step} * threads;
  } else if (collective == kMax) {
    uint32_t last = block_rank() * thread_count() + thread_rank() + ~step / 2;
    if (!grid.all_reduce<Max>(last)) return false;
    mistakes += last != threads - 1 + ~step / 2;
  } else {
    const double share = (collective == kHugeSum ? -0x1p500 : -0.25) * (step + 1);
    double sum = share;
    if (!grid.all_reduce(sum)) return false;
    mistakes += sum != share * threads;
  }
  return true;
}

// Which block's last thread is slow, and where. A step is one collective call; a round is two.
struct Straggler {
  uint32_t block;
  uint32_t step;  // ~0 for every step.
  enum : uint32_t { kBeforeAccess, kBeforeCollective, kBetweenHalves } point;
};

// In each round every thread writes its cell, and then reads one of another block's with a plain
// load. That cell is in its L1 cache from the round before.
__device__ void lockstep(Grid& grid, Collective collective, uint32_t rounds, Straggler straggler,
                         Span<uint32_t> cells, Span<uint32_t> right_rounds) {
  const uint32_t rank = block_rank() * thread_count() + thread_rank();
  const uint32_t other = (cells.size() - 1 - rank + thread_count()) % cells.size();
  const bool straggles = block_rank() == straggler.block && thread_rank() == thread_count() - 1;
  uint32_t mistakes = 0;
  for (uint32_t step = 0; step < 2 * rounds; ++step) {
    const bool is_slow = straggles && (straggler.step == step || straggler.step == ~0u);
    if (is_slow && straggler.point == Straggler::kBeforeAccess) delay(100);
    if (step % 2 == 0) {
      cells[rank] = rank + step + 1;
    } else {
      mistakes += cells[other] != other + step;
    }
    if (is_slow && straggler.point == Straggler::kBeforeCollective) delay(100);
    const bool is_slow_between = is_slow && straggler.point == Straggler::kBetweenHalves;
    if (!call_collective(grid, collective, step, mistakes, is_slow_between)) return;
  }
  right_rounds[rank] = rounds - mistakes;
}
GPU_SYNC_KERNEL(lockstep, 1024);

// Block 0 waits for a word that the last block sets only after its own `arrive` has returned.
__device__ void work_between_halves(Grid& grid, Watch& watch, Span<uint32_t> word) {
  volatile uint32_t& flag = word[0];
  if (block_rank() == 0 && !watch.wait_until([&] { return flag == 1; })) return;
  grid.arrive();
  if (block_rank() == block_count() - 1) flag = 1;
  if (grid.wait() && grid.sync()) flag = 2;
}
GPU_SYNC_KERNEL(work_between_halves);

enum Absence : uint32_t { kReturn, kSkip, kWaitForever, kOtherCall };

// From round 3 of 5, the `count` blocks from `first` fail to take part.
__device__ void miss_barrier(Grid& grid, Watch& watch, uint32_t first, uint32_t count, Absence how,
                             Span<uint32_t> finished) {
  for (uint32_t round = 1; round <= 5; ++round) {
    if (round == 3 && block_rank() - first < count) {
      uint32_t value = 0;
      if (how == kSkip) continue;
      if (how == kWaitForever)
        (void)watch.wait_until([] { return false; }, Deadline::cancel_only());
      if (how == kOtherCall) (void)grid.all_reduce(value);  // The other call.
      return;
    }
    if (!grid.sync()) return;  // The missed barrier.
  }
  finished[block_rank()] = 1;
}
GPU_SYNC_KERNEL(miss_barrier);

__device__ void miss_sum(Grid& grid, uint32_t absent_block) {
  double values[2] = {1, 2};
  if (!grid.all_reduce(values) || block_rank() == absent_block) return;
  (void)grid.all_reduce_relaxed(values, Deadline::milliseconds(30));  // The missed sum.
}
GPU_SYNC_KERNEL(miss_sum);
