#include <gpu_sync.cuh>

#include "delay.cuh"

using namespace gpu_sync;

__device__ size_t own_index() { return block_rank() * thread_count() + thread_rank(); }

// Late enough for the other blocks to leave their fast paths.
__device__ void be_late_in(uint32_t round) {
  if (round == 1 && block_rank() == 0) delay(300);
}

// Scans `input` plus the round's number, and gives the last round's results.
template <class T>
__device__ void scan(Grid& grid, uint32_t rounds, Span<const T> input, Span<T> sums,
                     Span<T> totals) {
  for (uint32_t round = 0; round < rounds; ++round) {
    be_late_in(round);
    T value = input[own_index()] + round;
    if (!grid.exclusive_scan_relaxed(value, totals[own_index()])) return;
    sums[own_index()] = value;
  }
}
GPU_SYNC_KERNEL_AS(scan_i32, scan<int32_t>);
GPU_SYNC_KERNEL_AS(scan_f64, scan<double>);

// Each row makes a different number of sums. Then each column finds its least sum, and scans.
__device__ void rows_then_columns(Grid& grid, Span<const uint32_t> input, Span<int64_t> output) {
  int64_t sums[5];
  for (uint32_t round = 0; round <= blockIdx.y; ++round) {
    be_late_in(round + 1);
    for (uint32_t i = 0; i < 5; ++i) sums[i] = int64_t{input[own_index()]} * i - round;
    if (!grid.row().all_reduce_relaxed(sums)) return;
  }
  float least = sums[1] % 1000;
  uint32_t position = 1;
  uint32_t threads;
  if (!grid.column().all_reduce_relaxed<Min>(least)) return;
  if (!grid.column().exclusive_scan_relaxed(position, threads)) return;
  const int64_t results[] = {sums[0], sums[4], static_cast<int64_t>(least), position, threads};
  for (uint32_t i = 0; i < 5; ++i) output[5 * own_index() + i] = results[i];
}
GPU_SYNC_KERNEL(rows_then_columns);

enum Call : uint32_t { kTeamSync, kTeamSum, kScan, kSplitSum };

__device__ bool make(uint32_t call, Grid& grid) {
  uint32_t value = 1;
  uint32_t total;
  switch (call) {
    case kTeamSync:
      return grid.row().sync();  // The team's barrier.
    case kTeamSum:
      return grid.row().all_reduce(value);
    case kScan:
      return grid.exclusive_scan(value, total);
    default:
      return grid.all_reduce_wait(grid.all_reduce_arrive(value), value);
  }
}

// In each round every thread reads a plain word that a thread of the next block in its row wrote.
// Block `absent` leaves before the last round.
__device__ void rotate(Grid& grid, uint32_t call, uint32_t rounds, uint32_t absent,
                       Span<uint32_t> words) {
  const size_t next_block = block_rank() - blockIdx.x + (blockIdx.x + 1) % gridDim.x;
  const size_t next = next_block * thread_count() + thread_count() - 1 - thread_rank();
  uint32_t value = own_index();
  for (uint32_t round = 0; round < rounds; ++round) {
    if (round == rounds - 1 && block_rank() == absent) return;
    be_late_in(round);
    const size_t half = round % 2 * words.size() / 2;
    words[half + own_index()] = value;
    if (!make(call, grid)) return;
    value = words[half + next];
  }
}
GPU_SYNC_KERNEL(rotate);

// Alternates split and whole all-reduces, and counts the right results. Block 0 works for a while
// between the halves, and the odd blocks for half as long.
__device__ void split(Grid& grid, uint32_t rounds, uint32_t microseconds, Span<uint32_t> matches) {
  const uint32_t threads = block_count() * thread_count();
  uint32_t matched = 0;
  for (uint32_t round = 0; round < rounds; ++round) {
    // The second is too large for fixed point.
    double sums[] = {1.0 + round, 0x1p200};
    const auto summing = grid.all_reduce_arrive_relaxed(sums);
    if (block_rank() == 0) delay(microseconds);
    if (block_rank() % 2 == 1) delay(microseconds / 2);
    if (!grid.all_reduce_wait(summing, sums)) return;

    int32_t most = own_index() - round;
    const auto comparing = grid.all_reduce_arrive<Max>(most);
    if (!grid.all_reduce_wait(comparing, most)) return;
    uint32_t count = 1;
    if (!grid.all_reduce_relaxed(count)) return;
    matched += sums[0] == (1.0 + round) * threads && sums[1] == 0x1p200 * threads &&
               most == threads - 1 - round && count == threads;
  }
  atomicAdd(&matches[0], matched);
}
GPU_SYNC_KERNEL(split);

// Block 0 arrives at once and waits late. Block 1 arrives late, which keeps block 2 waiting.
__device__ void arrive_early(Grid& grid, uint32_t microseconds, Span<uint32_t> total) {
  uint32_t value = 1;
  if (block_rank() == 1) delay(microseconds);
  const auto pending = grid.all_reduce_arrive(value);
  if (block_rank() == 0) return;
  if (grid.all_reduce_wait(pending, value) && block_rank() == 2) total[0] = value;
}
GPU_SYNC_KERNEL(arrive_early);

__device__ void out_of_turn(Grid& grid, uint32_t waits_twice) {
  uint32_t value = 1;
  const auto pending = grid.all_reduce_arrive(value);
  if (!waits_twice && !grid.sync()) return;  // The barrier between the halves.
  if (!grid.all_reduce_wait(pending, value)) return;
  (void)grid.all_reduce_wait(pending, value);  // The second wait.
}
GPU_SYNC_KERNEL(out_of_turn);

// Block 1 makes another call than the rest.
__device__ void disagree(Grid& grid, uint32_t syncs) {
  uint32_t value = 1;
  Team& row = grid.row();
  (void)(row.rank() != 1 ? row.all_reduce(value) : syncs ? row.sync() : row.all_reduce<Max>(value));
}
GPU_SYNC_KERNEL(disagree);

__device__ void scan_on_request(Request<uint32_t, uint32_t> request, Grid& grid) {
  uint32_t value = request.message();
  uint32_t total;
  if (grid.exclusive_scan_relaxed(value, total)) atomicAdd(&request.answer(), value);
}
GPU_SYNC_KERNEL(scan_on_request);
