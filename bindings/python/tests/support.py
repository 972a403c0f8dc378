"""What the tests share."""

import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

import gpu_sync

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
FIXTURES = ROOT / "docs/fixtures/kernels"
IS_SIMULATED = gpu_sync.device().is_simulated
ONE_WARP = gpu_sync.Blocks(1, 32)
SHORT = 0.02


def array(values, dtype="float32"):
    """An array that the device can use, on any stream."""
    host = np.array(values, dtype)
    if IS_SIMULATED:
        return host
    import torch

    tensor = torch.from_numpy(host).cuda()
    torch.cuda.current_stream().synchronize()
    return tensor


def until(condition):
    end = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.005)


def line_of(path, text):
    lines = path.read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if text in line]
    return number


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def script(body):
    """Runs `body` in a process of its own, with `kernels` and `extras` loaded."""
    preamble = f"""
        import os, sys, time
        sys.path.insert(0, {str(HERE)!r})
        import gpu_sync
        from support import *
        kernels = gpu_sync.compile(FIXTURES / "native.cu")
        extras = gpu_sync.compile(HERE / "extras.cu")
    """
    return python("-c", textwrap.dedent(preamble) + textwrap.dedent(body))
