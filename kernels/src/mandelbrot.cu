// Renders the Mandelbrot set in tiles: as a preemptible job, and as an ordinary grid.
#include <gpu_sync.cuh>

using namespace gpu_sync;

// Iterations between two yield points.
constexpr uint32_t kIterationsPerYield = 256;

// Gives both kernels the same occupancy. Only sm_80 and sm_90 are sure to hold 2,048 threads an SM.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
constexpr uint32_t kBlocksPerSm = 8;
#else
constexpr uint32_t kBlocksPerSm = 4;
#endif

struct Orbit {
  float re, im;
  uint32_t iterations;
};

// Renders one tile, a pixel for each thread. It returns early if `should_yield` says so.
template <class ShouldYield>
__device__ void render_tile(uint64_t tile_x, uint64_t tile_y, uint32_t side, uint32_t most,
                            Orbit orbit, Span<uint32_t> image, ShouldYield should_yield) {
  const size_t x = tile_x * blockDim.x + threadIdx.x, y = tile_y * blockDim.y + threadIdx.y;
  const float scale = 2.5f / side;
  const float c_re = fmaf(x, scale, -2.0f), c_im = fmaf(y, scale, -1.25f);
  const auto is_bounded = [&] {
    return orbit.iterations < most && fmaf(orbit.re, orbit.re, orbit.im * orbit.im) <= 4;
  };
  while (__syncthreads_or(is_bounded())) {
    for (uint32_t step = 0; step < kIterationsPerYield && is_bounded(); ++step) {
      orbit = {fmaf(orbit.re, orbit.re, fmaf(-orbit.im, orbit.im, c_re)),
               fmaf(2 * orbit.re, orbit.im, c_im), orbit.iterations + 1};
    }
    if (should_yield(orbit)) return;
  }
  image[y * side + x] = orbit.iterations;
}

__device__ void render(Item<Orbit> tile, uint32_t side, uint32_t most, Span<uint32_t> image) {
  Orbit orbit{};
  tile.resume(orbit);
  const Coordinates at = tile.index();
  render_tile(at.x, at.y, side, most, orbit, image,
              [&](const Orbit& now) { return tile.yield(now); });
}
GPU_SYNC_KERNEL(render, 256, kBlocksPerSm);

__device__ void render_as_grid(uint32_t side, uint32_t most, Span<uint32_t> image) {
  render_tile(blockIdx.x, blockIdx.y, side, most, {}, image, [](const Orbit&) { return false; });
}
GPU_SYNC_KERNEL(render_as_grid, 256, kBlocksPerSm);

// The urgent kernel. It counts its blocks as they start, so that the host can time that.
__device__ void mark_start(DeviceWord<uint32_t> started) {
  if (thread_rank() == 0) started.fetch_add(1, Ordering::kRelaxed);
}
GPU_SYNC_KERNEL(mark_start);
