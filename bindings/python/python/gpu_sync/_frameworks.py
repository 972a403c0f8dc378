"""Asks PyTorch and CuPy what is current. Neither is imported unless the program has done so."""

import sys
from typing import Any


def _torch() -> Any:
    """PyTorch, if it is using a GPU."""
    cuda = sys.modules.get("torch.cuda")
    return sys.modules["torch"] if cuda is not None and cuda.is_initialized() else None


def current_device() -> int:
    if torch := _torch():
        return int(torch.cuda.current_device())
    cupy = sys.modules.get("cupy")
    return int(cupy.cuda.runtime.getDevice()) if cupy and cupy.is_available() else 0


def current_stream(array: object, ordinal: int, is_simulated: bool) -> tuple[int, object]:
    """The handle of the current stream of `array`'s library, and what keeps that stream alive.

    For any other array it is PyTorch's, or else CuPy's, or else the null stream. With no array, the
    null stream is taken only if neither has made another one current.
    """
    if is_simulated:
        return 0, None
    cupy = sys.modules.get("cupy")
    if not (cupy and isinstance(array, cupy.ndarray)) and (torch := _torch()):
        stream = torch.cuda.current_stream(ordinal)
        if stream.cuda_stream or array is not None or not cupy:
            return stream.cuda_stream, stream
    if cupy:
        stream = cupy.cuda.get_current_stream(ordinal)
        return stream.ptr, stream
    return 0, None
