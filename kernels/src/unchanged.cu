// A plain CUDA kernel, with a bug that makes it hang.
#include <cooperative_groups.h>

// Moves each value one place to the left. There are at least `count` threads.
__global__ void rotate(float* values, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;  // The bug: a block with no work never reaches the barrier.
  const float next = values[(i + 1) % count];
  cooperative_groups::this_grid().sync();
  values[i] = next;
}
