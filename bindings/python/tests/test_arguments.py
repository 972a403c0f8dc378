"""Arrays and values reach the kernel, or are refused by name."""

import struct
import weakref

import numpy as np
import pytest
from support import ONE_WARP, array, until

import gpu_sync
from gpu_sync import ArgumentError, Blocks


def test_a_kernel_updates_an_array_in_place(kernels):
    x, y = array([[1, 2], [3, 4]]), array([[1, 1], [1, 1]])
    kernels.axpy.plan(ONE_WARP)(10, x, y).wait()
    assert y.tolist() == [[11, 21], [31, 41]]


def test_overlapping_views_and_an_empty_array(kernels):
    x = array([1, 1, 1, 1])
    scale = kernels.scale.plan(ONE_WARP)
    for view in (x[1:3], x[:2], x, x[:0]):
        scale(2, view)
    gpu_sync.synchronize()
    assert x.tolist() == [4, 8, 4, 2]


def test_numbers_take_their_parameters_types(extras):
    out = array([0] * 4, "float64")
    extras.store_numbers.plan(Blocks(1, 1))(-128, np.uint8(200), -(2**40), 1, out).wait()
    assert out.tolist() == [-128, 200, -(2**40), 1]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ((128, 0, 0, 0), "`argument 1` .* 128 is out of range for int8_t"),
        ((0, -1, 0, 0), "`argument 2` .* -1 is out of range for uint16_t"),
        ((0, 0, 2**63, 0), "`argument 3` .* is out of range for int64_t"),
        ((0, 0, 1.5, 0), "`argument 3` .* 'float' object cannot be interpreted as an integer"),
        ((0, 0, 0, "1"), "`argument 4` .* not str"),
        ((0, 0, 0, None), "`argument 4` is a null pointer, but the kernel takes double"),
    ],
)
def test_a_number_that_does_not_fit_is_refused(extras, values, message):
    with pytest.raises(ArgumentError, match=message):
        extras.store_numbers.plan(Blocks(1, 1))(*values, array([0] * 4, "float64"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: array([1], "float64"), r"is an array of double, but the kernel takes Span<float>"),
        (lambda: array([1], "int32"), r"is an array of int32_t, but the kernel takes Span<float>"),
        (lambda: array([1, 2, 3, 4])[::2], "strides"),
        (lambda: array([[1, 2], [3, 4]]).T, "strides"),
        (lambda: [1.0], r"it is a list, but the kernel takes Span<float>"),
        (lambda: 1.0, r"is double, but the kernel takes Span<float>"),
        (lambda: gpu_sync.signals()[0], r"is Notifier, but the kernel takes Span<float>"),
    ],
)
def test_a_wrong_array_is_refused_by_name(kernels, make, message):
    with pytest.raises(
        ArgumentError, match=f"cannot launch `scale`: `argument 2` .*{message}"
    ) as raised:
        kernels.scale.plan(ONE_WARP)(2, make())
    assert raised.value.kernel == "scale"


def test_a_wrong_count_lists_the_parameters(kernels):
    with pytest.raises(
        ArgumentError, match=r"given 1 argument, .* takes 2: \(float, Span<float>\)"
    ):
        kernels.scale.plan(ONE_WARP)(2)


def test_a_float_that_overflows_is_refused(kernels):
    with pytest.raises(ArgumentError, match="out of range for float"):
        kernels.scale.plan(ONE_WARP)(1e39, array([1]))


def test_a_row_stands_for_a_struct_and_a_buffer_for_its_value(extras):
    points = array([[1, 2], [3, 4]])
    shift = extras.shift.plan(ONE_WARP)
    shift(struct.pack("ff", 10, 20), points).wait()
    assert points.tolist() == [[11, 22], [13, 24]]
    with pytest.raises(ArgumentError, match="it has 4 bytes, but the kernel takes 8"):
        shift(b"1234", points)
    with pytest.raises(ArgumentError, match="the kernel takes Span<8-byte type>"):
        shift(bytes(8), array([[1, 2, 3]]))


def test_an_array_lives_as_long_as_its_launch_and_no_longer(kernels):
    notifier, ready = gpu_sync.host_signals()
    x = array([1])
    alive = weakref.ref(x)
    kernels.double_when_ready.plan(ONE_WARP)(ready, x)
    del x
    assert gpu_sync._native._collect() and alive() is not None
    notifier.notify()
    until(lambda: alive() is None)  # With no further call.


@pytest.mark.simulator
class TestProtocols:
    def test_a_read_only_array_can_only_be_read(self, kernels):
        x, y = array([1]), array([1])
        x.flags.writeable = False
        axpy = kernels.axpy.plan(ONE_WARP)
        axpy(1, x, y).wait()
        assert y.tolist() == [2]
        with pytest.raises(ArgumentError, match="`argument 3` is read-only"):
            axpy(1, y, x)

    def test_a_structured_array_has_structs(self, extras):
        points = np.array([(1, 2)], [("x", "f4"), ("y", "f4")])
        extras.shift.plan(ONE_WARP)(points[0].copy(), points).wait()
        assert points.tolist() == [(2, 4)]

    @pytest.mark.parametrize(
        ("x", "message"),
        [
            (np.zeros(9, "u1")[1:].view("f4"), "not aligned to 4 bytes"),
            (np.zeros(1, ">f4"), "byte order"),
            (np.zeros(1, object), "DLPack only supports"),
            (np.zeros(1, "V4"), "an array of 4-byte type"),
        ],
    )
    def test_memory_that_a_kernel_would_misread_is_refused(self, kernels, x, message):
        with pytest.raises(ArgumentError, match=message):
            kernels.scale.plan(ONE_WARP)(2, x)

    def test_an_older_dlpack_works_and_another_device_is_refused(self, kernels):
        class Old:
            def __dlpack_device__(self):
                return x.__dlpack_device__()

            def __dlpack__(self, stream=None):
                return x.__dlpack__()

        class OnAnotherGpu(Old):
            def __dlpack__(self, stream=None):
                return place_on_gpu(x.__dlpack__(), 7)

        x = array([1])
        scale = kernels.scale.plan(ONE_WARP)
        scale(2, Old()).wait()
        assert x.tolist() == [2]
        with pytest.raises(
            ArgumentError, match="it is on device 7, but the kernel runs on device 0"
        ):
            scale(2, OnAnotherGpu())

    def test_the_cuda_array_interface(self, kernels):
        from other_library import Array, Stream

        scale = kernels.scale.plan(ONE_WARP)
        x = Array([1, 2], stream=1)
        scale(2, x).wait()
        assert x.values[:] == [2, 4]

        stream = Stream()
        busy = Array([1], stream=stream.handle.value)
        with pytest.raises(ArgumentError, match="in use on another stream"):
            scale(2, busy)
        scale(2, busy, stream=stream).wait()
        assert busy.values[:] == [2]

    @pytest.mark.parametrize(
        "interface",
        [
            {"shape": (-1,)},
            {"shape": (2**62, 8)},
            {"strides": ()},
            {"data": (0, False)},
            {"data": (4096, False)},
            {"mask": 1},
        ],
    )
    def test_a_malformed_interface_is_refused(self, kernels, interface):
        from other_library import Array

        with pytest.raises(ArgumentError, match="`argument 2`"):
            kernels.scale.plan(ONE_WARP)(2, Array([1], **interface))


def place_on_gpu(capsule, ordinal):
    """Rewrites the device of the tensor in a DLPack capsule."""
    import ctypes

    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = [2, ordinal]
    return capsule
