"""Plays another CUDA library, through the simulator's driver."""

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

import gpu_sync

_GET_PROC_ADDRESS = ctypes.CFUNCTYPE(c_int, c_char_p, c_void_p, c_int, c_uint64, c_void_p)(
    gpu_sync._native._simulated_driver()
)
_NON_BLOCKING = 1
_GLOBAL_CAPTURE = 0


def call(name, version, *arguments):
    address = c_void_p()
    assert _GET_PROC_ADDRESS(name.encode(), byref(address), version, 0, None) == 0
    function = ctypes.CFUNCTYPE(c_int)(address.value)
    function.argtypes = None
    assert function(*arguments) == 0, name


@contextmanager
def in_context():
    context = c_void_p()
    call("cuDevicePrimaryCtxRetain", 7000, byref(context), gpu_sync.device().ordinal)
    call("cuCtxPushCurrent", 4000, context)
    try:
        yield
    finally:
        call("cuCtxPopCurrent", 4000, byref(context))


class Stream:
    def __init__(self):
        self.handle = c_void_p()
        with in_context():
            call("cuStreamCreateWithPriority", 5050, byref(self.handle), _NON_BLOCKING, 0)

    def __cuda_stream__(self):
        return 0, self.handle.value

    def synchronize(self):
        with in_context():
            call("cuStreamSynchronize", 2000, self.handle)

    @contextmanager
    def capture(self):
        """Captures in the strictest mode, which any illegal call spoils."""
        graph = Graph(self)
        with in_context():
            call("cuStreamBeginCapture", 10010, self.handle, _GLOBAL_CAPTURE)
            yield graph
            captured = c_void_p()
            call("cuStreamEndCapture", 10000, self.handle, byref(captured))
            call("cuGraphInstantiateWithFlags", 11040, byref(graph.handle), captured, c_uint64(0))
            call("cuGraphDestroy", 10000, captured)


class Graph:
    def __init__(self, stream):
        self.stream = stream
        self.handle = c_void_p()

    def replay(self):
        with in_context():
            call("cuGraphLaunch", 10000, self.handle, self.stream.handle)
        self.stream.synchronize()

    def destroy(self):
        with in_context():
            call("cuGraphExecDestroy", 10000, self.handle)


class Array:
    """Floats in device memory, which have only the CUDA array interface."""

    def __init__(self, values, **interface):
        address = c_uint64()
        with in_context():
            call("cuMemAlloc", 3020, byref(address), c_size_t(4 * len(values)))
        # The simulator's memory is the process's.
        self.values = (ctypes.c_float * len(values)).from_address(address.value)
        self.values[:] = values
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (len(values),),
            "typestr": "<f4",
            "data": (address.value, False),
            **interface,
        }
