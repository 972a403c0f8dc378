#include <gpu_sync.cuh>

#include "delay.cuh"

using namespace gpu_sync;

struct Node {
  uint32_t index;
  uint32_t check[3];
};

// Walks a tree, in which node n has the `fan` children from n * fan + 1, once for each of `walks`.
// A parent leaves each child its depth in plain memory.
__device__ void walk(Grid& grid, WorkQueue<Node> queue, uint32_t fan, uint32_t walks,
                     uint32_t microseconds, Span<uint32_t> depths, Span<uint32_t> sums) {
  const auto push = [&](uint32_t index) { queue.push({index, {index, ~index, index}}); };  // Push.
  for (uint32_t walk = 0; walk < walks; ++walk) {
    // The other blocks must not take an empty queue for the end.
    if (block_rank() == block_count() - 1 && thread_rank() == 0) delay(300), push(0);
    const auto visit = [&](const Node& node) {
      delay(microseconds);
      const uint32_t depth = depths[node.index];
      sums[node.index] += (depth + 1) * (walk + 1) * (node.check[1] == ~node.check[2]);
      for (uint32_t i = 1; i <= fan && uint64_t{node.index} * fan + i < depths.size(); ++i) {
        depths[node.index * fan + i] = depth + 1;
        push(node.index * fan + i);
      }
    };
    if (!queue.drain(grid, visit)) return;  // Drain.
  }
}
GPU_SYNC_KERNEL(walk);

// The first `count` threads push their numbers, and the grid adds them up if it `drains`.
__device__ void add_up(Grid& grid, WorkQueue<uint8_t> queue, uint32_t count, uint32_t drains,
                       Span<uint32_t> total) {
  for (size_t i : grid_stride(count)) queue.push(i);
  if (drains) (void)queue.drain(grid, [&](uint8_t item) { atomicAdd(&total[0], item); });
}
GPU_SYNC_KERNEL(add_up);
