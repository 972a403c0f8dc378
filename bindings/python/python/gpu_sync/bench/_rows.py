"""The jobs that are compared. Each checks its result, so that a wrong one is never timed."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gpu_sync

from ._measure import Turn, timed

_LENGTH = 32
_PLAIN = """
extern "C" __global__ void plain(const float* x, const float* y, float* total) {
  total[threadIdx.x] += x[threadIdx.x] * y[threadIdx.x];
}
"""
_SOURCE = """
#include <gpu_sync.cuh>
using namespace gpu_sync;

__device__ void accumulate(Span<const float> x, Span<const float> y, Span<float> total) {
  total[threadIdx.x] += x[threadIdx.x] * y[threadIdx.x];
}
GPU_SYNC_KERNEL(accumulate);

__device__ void successor(Request<uint32_t, uint32_t> request) {
  if (thread_rank() == 0) request.answer() = request.message() + 1;
}
GPU_SYNC_KERNEL(successor);
"""
_ONE_WARP = gpu_sync.Blocks(1, _LENGTH)
_IMPORT = """import time
start = time.perf_counter()
import gpu_sync
print(time.perf_counter() - start)"""


class Rig:
    """What the rows share."""

    def __init__(self) -> None:
        self.device = gpu_sync.device()
        self.kernels = gpu_sync.compile(_SOURCE)
        self.accumulate = self.kernels.accumulate.plan(_ONE_WARP)
        # Few enough that the driver's queue does not fill.
        self.batch = 10 if self.device.is_simulated else 100

    def turns(self, row: "Row") -> int:
        return 3 if self.device.is_simulated else row.turns

    def ones(self) -> Any:
        if self.device.is_simulated:
            import numpy

            return numpy.ones(_LENGTH, "float32")
        import torch

        return torch.ones(_LENGTH, device="cuda")

    def accumulating(
        self, run: Callable[[Any, Any, Any], float], ones: Callable[[], Any] | None = None
    ) -> Turn:
        """`run` times a batch of launches, each of which adds `x * y` to `total`."""
        make = ones or self.ones
        x = make()
        y = make()

        def turn() -> float:
            total = make()
            gpu_sync.synchronize()
            seconds = run(x, y, total)
            gpu_sync.synchronize()
            _check(total.tolist(), [1 + self.batch] * _LENGTH)
            return seconds

        return turn

    def launching(
        self, launch: Callable[[Any, Any, Any], object], ones: Callable[[], Any] | None = None
    ) -> Turn:
        return self.accumulating(
            lambda x, y, total: timed(lambda: launch(x, y, total), self.batch), ones
        )


class Row(NamedTuple):
    name: str
    ours: Callable[[Rig], Turn]
    baseline: str | None = None
    stock: Callable[[Rig], Turn] | None = None
    turns: int = 200
    needs_gpu: bool = False


def _check(result: object, expected: object) -> None:
    if result != expected:
        raise gpu_sync.Error(f"a kernel gave {result}, not {expected}")


def _launch(rig: Rig) -> Turn:
    return rig.launching(rig.accumulate)


def _triton_launch(rig: Rig) -> Turn:
    from ._triton_kernel import accumulate

    return rig.launching(lambda x, y, total: accumulate[(1,)](x, y, total, _LENGTH))


def _launch_from_triton(rig: Rig) -> Turn:
    from ._triton_kernel import accumulate

    compiled = accumulate.warmup(rig.ones(), rig.ones(), rig.ones(), _LENGTH, grid=(1,))
    kernel = gpu_sync.from_triton(compiled)
    return rig.launching(lambda x, y, total: kernel[(1,)](x, y, total, _LENGTH))


def _cupy_ones() -> Any:
    import cupy

    return cupy.ones(_LENGTH, "float32")


def _cupy_launch(rig: Rig) -> Turn:
    import cupy

    kernel = cupy.RawKernel(_PLAIN, "plain")
    return rig.launching(lambda x, y, total: kernel((1,), (_LENGTH,), (x, y, total)), _cupy_ones)


def _launch_on_cupy_arrays(rig: Rig) -> Turn:
    return rig.launching(rig.accumulate, _cupy_ones)


def _round_trip(rig: Rig) -> Turn:
    return rig.launching(lambda x, y, total: rig.accumulate(x, y, total).wait())


def _torch_round_trip(rig: Rig) -> Turn:
    import torch

    stream = torch.cuda.current_stream()
    return rig.launching(lambda x, y, total: (total.addcmul_(x, y), stream.synchronize()))


def _awaited_round_trip(rig: Rig) -> Turn:
    async def run(x: Any, y: Any, total: Any) -> float:
        start = time.perf_counter()
        for _ in range(rig.batch):
            await rig.accumulate(x, y, total)
        return (time.perf_counter() - start) / rig.batch

    return rig.accumulating(lambda x, y, total: asyncio.run(run(x, y, total)))


def _request(rig: Rig) -> Turn:
    plan = rig.kernels.successor.plan(gpu_sync.Resident(32))

    def turn() -> float:
        with plan() as service:
            service.request(0)
            return timed(lambda: _check(service.request(1), 2), rig.batch)

    return turn


def _plan(rig: Rig) -> Turn:
    kernel = rig.kernels.accumulate
    return lambda: timed(lambda: kernel.plan(_ONE_WARP), rig.batch)


def _cached_compile(rig: Rig) -> Turn:
    return lambda: timed(lambda: gpu_sync.compile(_SOURCE))


def _import(rig: Rig) -> Turn:
    return lambda: float(subprocess.check_output([sys.executable, "-c", _IMPORT]))


_TRITON = "Triton's launcher"
_CUPY = "cupy.RawKernel"
_TORCH = "a PyTorch operator + stream sync"

ROWS = [
    Row("python_launch_triton", _launch, _TRITON, _triton_launch),
    Row("python_launch_cupy", _launch, _CUPY, _cupy_launch),
    Row("python_cupy_arrays", _launch_on_cupy_arrays, _CUPY, _cupy_launch, needs_gpu=True),
    Row("python_from_triton", _launch_from_triton, _TRITON, _triton_launch, needs_gpu=True),
    Row("python_wait", _round_trip, _TORCH, _torch_round_trip),
    Row("python_await", _awaited_round_trip, _TORCH, _torch_round_trip, turns=50),
    Row("python_service", _request, _TORCH, _torch_round_trip, turns=50),
    Row("python_plan", _plan),
    Row("python_cached_compile", _cached_compile, turns=20),
    Row("python_import", _import, turns=20),
]
