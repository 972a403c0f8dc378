// Finds the entry of a table that is nearest to a point: as a service, and as a launch.
#include <gpu_sync.cuh>

using namespace gpu_sync;

struct alignas(16) Point {
  int32_t axes[4];
};

// The complement of the squared distance in the high 32 bits, and the index in the low 32. So
// `atomicMax` keeps the nearest entry.
using Match = unsigned long long;

__device__ void search(const Point& query, Span<const Point> table, Match& best) {
  Match own = 0;
  for (size_t i : grid_stride(table.size())) {
    const Point entry = table[i];
    uint32_t distance = 0;
    for (int axis = 0; axis < 4; ++axis) {
      const int32_t gap = entry.axes[axis] - query.axes[axis];
      distance += gap * gap;
    }
    own = max(own, Match{~distance} << 32 | i);
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) own = max(own, __shfl_xor_sync(~0u, own, lanes));
  if (thread_rank() % 32 == 0) atomicMax(&best, own);
}

__device__ void nearest(Request<Point, Match> request, Span<const Point> table) {
  search(request.message(), table, request.answer());
}
GPU_SYNC_KERNEL(nearest);

// For one block, which leaves its match where the host can read it.
__device__ void nearest_once(Point query, Span<const Point> table, Span<Match> answer) {
  __shared__ Match best;
  if (thread_rank() == 0) best = 0;
  __syncthreads();
  search(query, table, best);
  __syncthreads();
  if (thread_rank() == 0) answer[0] = best;
}
GPU_SYNC_KERNEL(nearest_once);
