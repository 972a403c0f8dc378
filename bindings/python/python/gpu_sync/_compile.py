"""Compiles and loads kernels."""

import os
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

from . import _native
from ._errors import CompileWarning


def include_dir() -> str:
    """The folder that has `gpu_sync.cuh`, for nvcc."""
    return str(Path(__file__).with_name("include"))


def compile(
    source: str | os.PathLike[str],
    *,
    name: str | None = None,
    options: Iterable[str] = (),
    instantiate: Iterable[str] = (),
    device: _native.Device | None = None,
) -> _native.Module:
    """Compiles CUDA C++ with NVRTC, and loads it. The PTX is cached on disk.

    Args:
        source: The text, or a path object for a file. It can include `<gpu_sync.cuh>`.
        name: What reports call the source. The default is its path, or "kernel.cu".
        options: NVRTC's, such as "-DTILE=16" or "-I/path/to/headers".
        instantiate: The instances of `__global__` templates, such as "ops::scale<float, 4>".
        device: The default is the current one.

    Raises:
        CompileError: With the compiler's messages.
        Unsupported: NVRTC is not installed, or is older than the 12.9 that the header needs.
    """
    if isinstance(source, os.PathLike):
        name = name or os.fspath(source)
        source = Path(source).read_text(encoding="utf-8-sig", errors="replace")
    _refuse_file_name(source)
    nvrtc, includes = _find_cuda()
    module, log = _native._compile(
        source, name or "kernel.cu", _list(options), _list(instantiate), includes, nvrtc, device
    )
    if log:
        warnings.warn(log, CompileWarning, stacklevel=2)
    return module


def load(
    image: bytes | str | os.PathLike[str],
    *,
    name: str | None = None,
    device: _native.Device | None = None,
) -> _native.Module:
    """Loads PTX, a cubin, a fatbin, or an image from `gpu-sync compile`.

    The spin loops of a cubin or a fatbin get no deadlines.

    Args:
        image: Its bytes, the text of PTX, or a path object for a file.
        name: What messages call it.
        device: The default is the current one.

    Raises:
        ImageError: It is none of those, or it has no code for the device.
    """
    if isinstance(image, os.PathLike):
        name = name or os.fspath(image)
        image = Path(image).read_bytes()
    _refuse_file_name(image)
    return _native._load(
        image.encode() if isinstance(image, str) else image, name or "image", device
    )


def _refuse_file_name(code: str | bytes) -> None:
    suffixes = (".cu", ".cuh", ".ptx", ".cubin", ".fatbin")
    if isinstance(code, str) and code.endswith(suffixes) and "\n" not in code:
        raise TypeError(f"a str is taken for code. To read a file, pass pathlib.Path({code!r})")


def _list(strings: Iterable[str]) -> list[str]:
    return [strings] if isinstance(strings, str) else list(strings)


def _find_cuda() -> tuple[Path | None, list[Path]]:
    """NVRTC's folder, and the folders of the CUDA headers that go with it.

    NVIDIA's wheels come before a toolkit, and CUDA 12 before 13, whose PTX needs a newer driver.
    One that cannot compile `gpu_sync.cuh` comes last.
    """
    wheels = [root for folder in sys.path if (root := Path(folder, "nvidia")).is_dir()]
    toolkit = Path(os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    own_includes = ["include", "include/cccl"]
    # PyTorch installs NVRTC's wheel, but not the one with libcu++, which cooperative groups need.
    last_resort = [toolkit / include for include in own_includes]
    layouts = [
        (wheels, "cuda_nvrtc/lib", ["cuda_runtime/include", "cuda_cccl/include"]),
        (wheels, "cu13/lib", ["cu13/include", "cu13/include/cccl"]),
        ([toolkit], "lib64", []),
    ]
    found = []
    for roots, libraries, includes in layouts:
        # Each wheel may have been installed in a different place.
        headers = [root / include for root in roots for include in includes] + last_resort
        for folder in (root / libraries for root in roots):
            if any((folder / f"libnvrtc.so.{major}").exists() for major in (12, 13)):
                found.append((folder, [path for path in headers if path.is_dir()]))
    return min(found, key=lambda nvrtc: _is_old(nvrtc[0]), default=(None, []))


def _is_old(folder: Path) -> bool:
    """Whether its NVRTC is from before 12.9, and so compiles only plain kernels."""
    return any((folder / f"libnvrtc-builtins.so.12.{minor}").exists() for minor in range(9))
