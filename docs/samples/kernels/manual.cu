// The manual's kernels, and what they take for granted.
#include <gpu_sync.cuh>

using namespace gpu_sync;

#include "device-header/structs.cuh"

struct Tile {
  uint32_t words[256];
};

struct Orbit {
  __device__ bool is_done() const { return steps == 100; }
  __device__ void advance(Coordinates) { ++steps; }

  uint32_t steps;
};

__device__ void do_independent_work() {}
__device__ void paint(Span<uint32_t>, Coordinates, Orbit) {}
__device__ void update(Span<float>) {}
__device__ void use(const Tile&) {}
__device__ uint32_t next() { return 0; }
__device__ int32_t search() { return 0; }
__device__ unsigned long long search(Point, Span<const Point>) { return 0; }

__device__ void stencil(Grid& grid, Span<const float>, Span<float>) {
#include "device-header/barriers.cuh"
}

__device__ void transpose(Span<const float>, Span<float>) {}

template <class T, int kPerThread>
__device__ void scale(T, Span<T>) {}

#include "device-header/kernels.cuh"

#if __CUDA_ARCH__ >= 900 && __has_include(<cuda/ptx>)
#include "device-header/tma.cuh"
#endif

__device__ void reduce(Grid& grid, double a, double b, float error, uint32_t count) {
#include "device-header/all-reduces.cuh"
#include "device-header/in-two-halves.cuh"
}
GPU_SYNC_KERNEL(reduce);

__device__ void filter(Grid& grid, uint32_t is_kept, float element, float sum_of_squares,
                       Span<float> kept) {
#include "device-header/scans.cuh"
#include "device-header/teams.cuh"
}

#include "exchanging-data/exchanges.cuh"
GPU_SYNC_KERNEL(smooth);

#include "exchanging-data/signals-for-one-launch.cuh"
#include "exchanging-data/work-queues.cuh"

__device__ void pull(Span<const float>, Sender<Tile> tiles) {
#include "waiting-kernels/channels.cuh"
}
GPU_SYNC_KERNEL(pull);

__device__ void compute(Receiver<Tile> tiles, Span<float>) {
#include "waiting-kernels/channels-2.cuh"
}
GPU_SYNC_KERNEL(compute);

__device__ void find_distances(uint32_t b, Span<uint32_t> distances) {
  uint32_t a = thread_rank();
#include "testing-without-a-gpu/what-kernels-can-use.cuh"
  distances[thread_rank()] = a;
}
GPU_SYNC_KERNEL(find_distances);

#include "finding-races/a-report.cuh"

#include "atomics/atomics.cuh"
GPU_SYNC_KERNEL(work);

#include "graphs/conditionals.cuh"
GPU_SYNC_KERNEL(check);

#include "preemption-and-services/preemptible-grids.cuh"
GPU_SYNC_KERNEL(render);

#include "preemption-and-services/services.cuh"
GPU_SYNC_KERNEL(nearest);

#include "waiting-kernels/signals.cuh"
GPU_SYNC_KERNEL(stage);
