"""Kernels for test_triton.py. Importing this needs Triton."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import gpu_sync


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@triton.jit
def count_under_lock(lock, count):
    while tl.atomic_cas(lock, 0, 1) == 1:  # count_under_lock hangs.
        pass
    before = tl.load(count)
    tl.debug_barrier()  # Every thread loads it, and one stores it.
    tl.store(count, before + 1)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def await_flag(flag, out):
    while tl.load(flag, volatile=True) == 0:  # await_flag hangs.
        pass
    tl.store(out + tl.arange(0, 128), 1)


def compiled(kernel, types, constants=None, attributes=None):
    """Unlike `warmup`, this needs no GPU."""
    major, minor = gpu_sync.device().compute_capability
    source = ASTSource(kernel, dict(zip(kernel.arg_names, types)), constants, attributes)
    return triton.compile(source, target=GPUTarget("cuda", 10 * major + minor, 32))
