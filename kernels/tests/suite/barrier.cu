#include "delay.cuh"

using namespace gpu_sync;

enum Meeting : uint32_t { kSync, kSplit, kArriveTwice, kIntegerSum, kFloatSum, kHugeSum, kMax };

// Meets in one of the ways that order memory, and counts a wrong reduction as a mistake.
__device__ __forceinline__ bool meet(Grid& grid, Meeting meeting, uint32_t step, uint32_t& mistakes,
                                     bool is_slow_between) {
  const uint32_t threads = block_count() * thread_count();
  if (meeting == kSync) return grid.sync();
  if (meeting == kSplit || meeting == kArriveTwice) {
    grid.arrive();
    if (is_slow_between) delay(100);
    if (meeting == kArriveTwice) grid.arrive();
    return grid.wait();
  }
  if (meeting == kIntegerSum) {
    uint64_t sum = ~uint64_t{step};
    if (!grid.all_reduce(sum)) return false;
    mistakes += sum != ~uint64_t{step} * threads;
  } else if (meeting == kMax) {
    uint32_t last = block_rank() * thread_count() + thread_rank() + ~step / 2;
    if (!grid.all_reduce<Max>(last)) return false;
    mistakes += last != threads - 1 + ~step / 2;
  } else {
    const double share = (meeting == kHugeSum ? -0x1p500 : -0.25) * (step + 1);
    double sum = share;
    if (!grid.all_reduce(sum)) return false;
    mistakes += sum != share * threads;
  }
  return true;
}

// Which block's last thread is slow, and where. A step is one meeting; a round is two.
struct Straggler {
  uint32_t block;
  uint32_t step;  // ~0 for every step.
  enum : uint32_t { kBeforeAccess, kBeforeMeeting, kBetweenHalves } point;
};

// In each round every thread writes its cell, and then reads one of another block's with a plain
// load. That cell is in its L1 cache from the round before.
__device__ void lockstep(Grid& grid, Meeting meeting, uint32_t rounds, Straggler straggler,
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
    if (is_slow && straggler.point == Straggler::kBeforeMeeting) delay(100);
    const bool is_slow_between = is_slow && straggler.point == Straggler::kBetweenHalves;
    if (!meet(grid, meeting, step, mistakes, is_slow_between)) return;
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

enum Desertion : uint32_t { kReturn, kSkip, kLinger, kStray };

// From round 3 of 5, the blocks of `deserters` fail to take part.
__device__ void desert(Grid& grid, Watch& watch, uint32_t first, uint32_t count, Desertion how,
                       Span<uint32_t> finished) {
  for (uint32_t round = 1; round <= 5; ++round) {
    if (round == 3 && block_rank() - first < count) {
      uint32_t value = 0;
      if (how == kSkip) continue;
      if (how == kLinger) (void)watch.wait_until([] { return false; }, Deadline::cancel_only());
      if (how == kStray) (void)grid.all_reduce(value);  // The stray wait.
      return;
    }
    if (!grid.sync()) return;  // The deserted barrier.
  }
  finished[block_rank()] = 1;
}
GPU_SYNC_KERNEL(desert);

__device__ void desert_sum(Grid& grid, uint32_t deserter) {
  double values[2] = {1, 2};
  if (!grid.all_reduce(values) || block_rank() == deserter) return;
  (void)grid.all_reduce_relaxed(values, Deadline::milliseconds(30));  // The deserted sum.
}
GPU_SYNC_KERNEL(desert_sum);
