"""The benchmark's kernel, in Triton. Importing this needs Triton."""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def accumulate(x: tl.tensor, y: tl.tensor, total: tl.tensor, LENGTH: tl.constexpr) -> None:
    i = tl.arange(0, LENGTH)
    tl.store(total + i, tl.load(total + i) + tl.load(x + i) * tl.load(y + i))
