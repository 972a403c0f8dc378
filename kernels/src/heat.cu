// Heat spreading in a plate whose surroundings are at 0. Each block keeps a strip on chip for all
// the steps, and passes only its top and bottom rows to its neighbours.
#include <gpu_sync.cuh>

#include "strip.cuh"

using namespace gpu_sync;

__device__ void spread(Exchange<float> edges, uint32_t steps, Span<float> plate) {
  if (plate.subspan(0, block_count() * kStripRows * kStripWidth).empty()) return;
  // Each block has a row of cells for its top, and then one for its bottom.
  const uint32_t top = 2 * blockIdx.x * kStripWidth + threadIdx.x;
  const uint32_t bottom = top + kStripWidth;
  const uint32_t above = blockIdx.x == 0 ? kNoCell : top - kStripWidth;
  const uint32_t below = blockIdx.x == gridDim.x - 1 ? kNoCell : bottom + kStripWidth;

  Strip strip(plate.data());
  for (uint32_t step = 0; step < steps; ++step) {
    edges.publish(top, strip.top());
    edges.publish(bottom, strip.bottom());
    strip.share(step);
    float halo[2] = {0, 0};
    // The strip's barrier comes ahead of the wait, so that each warp goes on as soon as it can.
    __syncthreads();
    if (!edges.thread_wait({above, below}, halo)) return;
    strip.relax(step, halo[0], halo[1]);
    edges.next_round();
  }
  strip.store();
}
GPU_SYNC_KERNEL(spread, kStripWidth, 1);
