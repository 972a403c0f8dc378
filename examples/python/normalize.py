"""Normalizes a vector in one launch, and then shows the report of a kernel that hangs.

It uses PyTorch on a GPU, and otherwise NumPy in the simulator.
"""

import math
from typing import Any

import gpu_sync

SOURCE = """\
#include <gpu_sync.cuh>
using namespace gpu_sync;

__device__ void normalize(Grid& grid, Span<float> x, uint32_t absent_block) {
  if (blockIdx.x == absent_block) return;
  float sum = 0;
  for (size_t i : grid_stride(x.size())) sum += x[i] * x[i];
  if (!grid.all_reduce(sum)) return;
  for (size_t i : grid_stride(x.size())) x[i] /= sqrtf(sum);
}
GPU_SYNC_KERNEL(normalize);
"""
LENGTH = 4096


def ramp() -> Any:
    if gpu_sync.device().is_simulated:
        import numpy

        return numpy.arange(LENGTH, dtype=numpy.float32)
    import torch

    return torch.arange(LENGTH, dtype=torch.float32, device="cuda")


def main() -> None:
    kernels = gpu_sync.compile(SOURCE, name="normalize.cu")
    config = gpu_sync.Cooperative.one_block_per_sm(threads=256, deadline=5)
    normalize = kernels.normalize.plan(config)
    no_block = normalize.blocks

    try:
        normalize(ramp(), 1).wait()
    except gpu_sync.Stalled as stall:
        print(f"With a block missing: {stall}")

    x = ramp()
    normalize(x, no_block).wait()
    print(f"With every block, on {gpu_sync.device().name}: norm {math.hypot(*x.tolist()):.4f}")


if __name__ == "__main__":
    main()
