// Two breadth-first searches from vertex 0 of a graph in CSR form, each in one launch. Every
// distance starts as kUnreached.
#include <gpu_sync.cuh>

using namespace gpu_sync;

constexpr uint32_t kUnreached = ~0u;

// Visits one level at a time. A scan packs the next level's vertices, with no contended counter.
// `frontiers` has room for every vertex twice, and `is_first` has a byte for each edge.
__device__ void by_levels(Grid& grid, Span<const uint32_t> starts, Span<const uint32_t> targets,
                          Span<uint32_t> frontiers, Span<uint8_t> is_first,
                          Span<uint32_t> distances) {
  const uint32_t rank = block_rank() * thread_count() + thread_rank();
  const uint32_t threads = block_count() * thread_count();
  if (rank == 0) frontiers[0] = distances[0] = 0;

  for (uint32_t level = 0, count = 1; count > 0; ++level) {
    if (!grid.sync()) return;
    const Span<uint32_t> frontier = frontiers.subspan(level % 2 * distances.size(), count);
    const size_t next = (level + 1) % 2 * distances.size();
    count = 0;
    // Every thread goes round equally often, since all must take part in each scan.
    for (uint32_t i = rank; i - rank < frontier.size(); i += threads) {
      const uint32_t begin = i < frontier.size() ? starts[frontier[i]] : 0;
      const uint32_t end = i < frontier.size() ? starts[frontier[i] + 1] : 0;
      uint32_t position = 0;
      for (uint32_t edge = begin; edge < end; ++edge) {
        is_first[edge] = atomicMin(&distances[targets[edge]], level + 1) == kUnreached;
        position += is_first[edge];
      }
      uint32_t found;
      if (!grid.exclusive_scan_relaxed(position, found)) return;
      for (uint32_t edge = begin; edge < end; ++edge) {
        if (is_first[edge]) frontiers[next + count + position++] = targets[edge];
      }
      count += found;
    }
  }
}
GPU_SYNC_KERNEL(by_levels);

struct Visit {
  uint32_t vertex;
  uint32_t distance;
};

// Has no levels, and no barriers between them. A vertex is visited again if a shorter path to it
// turns up later.
__device__ void by_queue(Grid& grid, WorkQueue<Visit> queue, Span<const uint32_t> starts,
                         Span<const uint32_t> targets, Span<uint32_t> distances) {
  const auto reach = [&](uint32_t vertex, uint32_t distance) {
    if (atomicMin(&distances[vertex], distance) > distance) queue.push({vertex, distance});
  };
  if (block_rank() == 0 && thread_rank() == 0) reach(0, 0);
  (void)queue.drain(grid, [&](Visit visit) {
    const volatile uint32_t& shortest = distances[visit.vertex];
    if (shortest < visit.distance) return;
    for (uint32_t edge = starts[visit.vertex]; edge < starts[visit.vertex + 1]; ++edge) {
      reach(targets[edge], visit.distance + 1);
    }
  });
}
GPU_SYNC_KERNEL(by_queue);
