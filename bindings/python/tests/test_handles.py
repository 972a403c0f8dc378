"""Kernels that take a handle, and that another library launches."""

import ctypes
import gc
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_uint32, c_uint64, c_void_p

import pytest
from other_library import Array, Stream, call, in_context
from support import ROOT, line_of

import gpu_sync
from gpu_sync import Cooperative, Handle

pytestmark = pytest.mark.simulator
SOURCE = ROOT / "kernels/tests/suite/handles.cu"
NOBODY = 2**32 - 1


@pytest.fixture(scope="module")
def sum_ranks(tmp_path_factory):
    output = tmp_path_factory.mktemp("handles") / "handles.ptx"
    nvcc = os.environ.get("NVCC", "nvcc")
    options = ["-std=c++17", "-arch=compute_90", "-ptx", f"-I{gpu_sync.include_dir()}"]
    subprocess.run([nvcc, *options, SOURCE, "-o", output], timeout=120, check=True)
    ptx = output.read_bytes()
    module, function = c_void_p(), c_void_p()
    with in_context():
        call("cuModuleLoadData", 2000, byref(module), ptx)
        call("cuModuleGetFunction", 2000, byref(function), module, b"sum_ranks")
    return function.value


class LaunchConfig(ctypes.Structure):
    _fields_ = [
        ("shape", c_uint32 * 7),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("count", c_uint32),
    ]


def launch(function, handle, stream, out, absent):
    config = LaunchConfig((*handle.blocks, *handle.threads, handle.shared_memory), stream.handle)
    address, _ = out.__cuda_array_interface__["data"]
    values = [c_uint64(address), c_uint32(absent), ctypes.create_string_buffer(bytes(handle))]
    arguments = (c_void_p * 3)(*map(ctypes.addressof, values))
    with in_context():
        call("cuLaunchKernelEx", 11060, byref(config), c_void_p(function), arguments, None)


def test_a_stall_is_raised_once_and_the_handle_works_again(sum_ranks):
    stream, out = Stream(), Array([0] * 3)
    handle = Handle.grid(sum_ranks, Cooperative(3, 32), stream=stream)
    for _ in range(2):
        launch(sum_ranks, handle, stream, out, 1)
        with pytest.raises(gpu_sync.Stalled) as raised:
            handle.wait()
        assert (raised.value.line, raised.value.absent) == (line_of(SOURCE, "The barrier."), [1])
        launch(sum_ranks, handle, stream, out, NOBODY)
        handle.wait()
        assert list((c_uint32 * 3).from_buffer(out.values)) == [6] * 3


def test_a_stall_is_raised_even_if_its_handle_has_gone(sum_ranks):
    stream, out = Stream(), Array([0] * 3)
    handle = Handle.grid(sum_ranks, Cooperative(3, 32), stream=stream)
    launch(sum_ranks, handle, stream, out, 2)
    del handle
    gc.collect()
    stream.synchronize()
    with pytest.raises(gpu_sync.Stalled, match="block 2 had exited"):
        gpu_sync.check()


def test_checked_waits_for_a_handles_stream(sum_ranks):
    stream, out = Stream(), Array([0] * 3)
    handle = Handle.grid(sum_ranks, Cooperative(3, 32), stream=stream)
    with pytest.raises(gpu_sync.Stalled), gpu_sync.checked():
        launch(sum_ranks, handle, stream, out, 2)


def test_a_stall_that_another_thread_has_seen_still_reaches_its_own(sum_ranks):
    stream, out = Stream(), Array([0] * 3)
    handle = Handle.grid(sum_ranks, Cooperative(3, 32), stream=stream)
    launch(sum_ranks, handle, stream, out, 2)
    with ThreadPoolExecutor(1) as other:
        assert isinstance(other.submit(gpu_sync.synchronize).exception(), gpu_sync.Stalled)
    with pytest.raises(gpu_sync.Stalled):
        handle.wait()
    handle.wait()


def test_a_thread_whose_handle_has_gone_is_told_of_no_later_stall(sum_ranks):
    stream, out = Stream(), Array([0] * 3)

    def run(absent):
        handle = Handle.grid(sum_ranks, Cooperative(3, 32), stream=stream)
        launch(sum_ranks, handle, stream, out, absent)
        handle.wait()

    run(NOBODY)
    with ThreadPoolExecutor(1) as other:
        assert isinstance(other.submit(run, 2).exception(), gpu_sync.Stalled)
    gpu_sync.synchronize()


def test_what_cannot_work_is_refused(sum_ranks):
    with pytest.raises(gpu_sync.DoesNotFit, match="sum_ranks"):
        Handle.grid(sum_ranks, Cooperative(1 << 20, 32))
    with pytest.raises(gpu_sync.InvalidValue, match="null"):
        Handle.grid(0, Cooperative(1, 32))
    with pytest.raises(gpu_sync.InvalidValue, match="any shape"):
        _ = Handle.watch("theirs").blocks


def test_a_cancel_is_not_raised():
    handle = Handle.watch("theirs")
    handle.cancel()
    handle.wait()
    gpu_sync.check()
