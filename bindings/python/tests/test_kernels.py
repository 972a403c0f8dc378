"""Compiling, loading, finding and planning kernels."""

import math
from pathlib import Path

import numpy as np
import pytest
from support import ONE_WARP, ROOT, array

import gpu_sync
from gpu_sync import ArgumentError, Blocks, Cooperative, InvalidPlan


def test_a_mistake_in_the_source_names_its_line():
    with pytest.raises(gpu_sync.CompileError, match=r"broken\.cu\(2\): error") as raised:
        gpu_sync.compile("\n__global__ void f() { g(); }", name="broken.cu")
    assert raised.value.file == "broken.cu" and "undefined" in raised.value.log


def test_warnings_are_shown_from_the_cache_too(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_SYNC_CACHE", str(tmp_path))
    for _ in range(2):
        with pytest.warns(gpu_sync.CompileWarning, match="unused"):
            gpu_sync.compile("__global__ void f() { int unused; }")
    assert len(list(tmp_path.iterdir())) == 1


def test_an_edited_header_is_compiled_again(tmp_path):
    source = tmp_path / "store.cu"
    source.write_text('#include "value.h"\n__global__ void store(int* x) { *x = kValue + EXTRA; }')
    x = array([0], "int32")
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"constexpr int kValue = {value};")
        gpu_sync.compile(source, options=["-DEXTRA=10"]).store.plan(Blocks(1, 1))(x).wait()
        assert x.tolist() == [10 + value]


def test_a_missing_nvrtc_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_SYNC_NVRTC", str(tmp_path))
    with pytest.raises(gpu_sync.Unsupported, match="pip install nvidia-cuda-nvrtc"):
        gpu_sync.compile("")


def test_an_nvrtc_that_compiles_the_header_is_preferred(tmp_path, monkeypatch):
    def install(folder, version):
        folder = tmp_path / "nvidia" / folder
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"libnvrtc.so.{version[:2]}").touch()
        (folder / f"libnvrtc-builtins.so.{version}").touch()
        return folder

    monkeypatch.setattr("sys.path", [str(tmp_path)])
    monkeypatch.setenv("CUDA_PATH", str(tmp_path))
    for folder, version in [("cuda_nvrtc/lib", "12.8"), ("cu13/lib", "13.0")]:
        assert install(folder, version) == gpu_sync._compile._find_cuda()[0]


def test_ptx_loads_and_junk_does_not():
    ptx = ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry nothing() { ret; }"
    assert gpu_sync.load(ptx).kernel_names == ["nothing"]
    with pytest.raises(gpu_sync.ImageError, match="`junk`"):
        gpu_sync.load(b"\x00\x01", name="junk")


def test_a_file_name_is_not_taken_for_code():
    for call, name in [(gpu_sync.compile, "kernel.cu"), (gpu_sync.load, "kernel.ptx")]:
        with pytest.raises(TypeError, match="pathlib.Path"):
            call(name)


def test_the_wheel_has_every_header():
    def headers(folder):
        return {path.relative_to(folder): path.read_text() for path in folder.rglob("*.cuh")}

    assert headers(Path(gpu_sync.include_dir())) == headers(ROOT / "gpu-sync/include") != {}


def test_a_missing_kernel_lists_the_others(kernels):
    with pytest.raises(AttributeError, match="`normalize`"):
        _ = kernels.normalise
    with pytest.raises(KeyError):
        kernels["normalise"]
    assert kernels.axpy.parameters == ["float", "Span<const float>", "Span<float>"]


def test_a_plan_has_its_shape_and_attributes(kernels):
    config = Cooperative(
        (2, 1), (8, 4), shared_memory=1024, priority=1, carve_out=50, deadline=math.inf
    )
    plan = kernels.normalize.plan(config)
    assert (plan.grid, plan.threads, plan.shared_memory) == ((2, 1, 1), (8, 4, 1), 1024)
    x = array([3, 4])
    plan(x).wait()
    assert x.tolist() == pytest.approx([0.6, 0.8])

    assert kernels.normalize.plan(Cooperative.one_block_per_sm(32)).blocks == gpu_sync.device().sms
    assert kernels.normalize.plan(Cooperative.one_block_per_sm(32, sms=2)).blocks == 2
    largest = kernels.normalize.plan(Cooperative.largest(128))
    assert largest.blocks == largest.capacity
    assert kernels.scale.plan(Blocks.covering(1000, 256)).blocks == 4


def test_a_grid_that_does_not_fit_is_refused_with_the_numbers(kernels):
    with pytest.raises(gpu_sync.DoesNotFit) as raised:
        kernels.normalize.plan(Cooperative(2**20, 32))
    assert raised.value.needed == 2**20 > raised.value.capacity > 0


@pytest.mark.parametrize(
    ("kernel", "config", "message"),
    [
        ("normalize", ONE_WARP, "plan it with `Cooperative`"),
        ("square_ranks", ONE_WARP, "plan it with `Items`"),
        ("look_up", Cooperative(1, 32), "plan it with `Resident`"),
        ("scale", gpu_sync.Items(1, 32), "plan it with `Blocks` or `Cooperative`"),
        ("scale", Blocks(1, 4096), "4096"),
    ],
)
def test_a_configuration_that_does_not_suit_is_refused(kernels, kernel, config, message):
    with pytest.raises(InvalidPlan, match=message):
        kernels[kernel].plan(config)


@pytest.mark.parametrize(
    ("attributes", "error"),
    [
        ({"dedline": 1}, TypeError),
        ({"deadline": -1}, ValueError),
        ({"deadline": math.nan}, ValueError),
        ({"carve_out": 1000}, ValueError),
        ({"sync_domain": "far"}, ValueError),
        ({"cluster": (1, 1, 1, 1)}, ValueError),
        ({"cluster_policy": "spread"}, TypeError),
    ],
)
def test_a_bad_attribute_is_refused(attributes, error):
    with pytest.raises(error, match=f"`{next(iter(attributes))}`"):
        Blocks(1, 32, **attributes)


def test_a_mangled_symbol_gives_a_foreign_kernels_types(foreign):
    scale = foreign["ops::scale<float>"]
    assert scale.parameters == ["float*", "int32_t", "int32_t"]
    x = array([1, 2])
    scale.plan(ONE_WARP)(x, 3, 2).wait()
    assert x.tolist() == [3, 6]
    with pytest.raises(ArgumentError, match=r"the kernel takes float\*"):
        scale.plan(ONE_WARP)(array([1], "int32"), 3, 1)


def test_the_compiler_gives_an_extern_c_kernels_types():
    module = gpu_sync.compile("""
        typedef float real;
        #define INDEX size_t
        extern "C" {
        __global__ void nothing() {}
        __global__ void store(real* __restrict__ x, INDEX at, real value) { x[at] = value; }
        }  // No newline follows.""")
    assert module.nothing.parameters == []
    assert module.store.parameters == ["float*", "uint64_t", "float"]
    store = module.store.plan(Blocks(1, 1))
    x = array([1, 2])
    store(x, 1, 5).wait()
    assert x.tolist() == [1, 5]
    with pytest.raises(ArgumentError, match="is an array of double, but the kernel takes float"):
        store(array([1, 2], "float64"), 1, 5)


def test_vectors_flags_and_characters_reach_a_foreign_kernel():
    module = gpu_sync.compile("""
        __global__ void store(float4* x, float2 pair, bool flag, char letter) {
          *x = make_float4(pair.x, pair.y, flag, letter);
        }""")
    store = module.store.plan(Blocks(1, 1))
    x = array([0] * 5)
    pair = np.array([1, 2], "float32")
    store(x, pair, np.True_, 65).wait()
    assert x.tolist() == [1, 2, 1, 65, 0]
    with pytest.raises(ArgumentError, match="not aligned to 16 bytes"):
        store(x[1:], pair, True, 65)
    with pytest.raises(ArgumentError, match="a struct's bytes, and not a <class 'tuple'>"):
        store(x, (1, 2), True, 65)


@pytest.mark.parametrize("namesake", ["", "__device__ void store(int*, int) {}"])
def test_a_kernel_of_unknown_types_needs_typed_values(namesake):
    source = 'namespace ops { extern "C" __global__ void store(float* x, float y) { *x = y; } }'
    other = 'extern "C" __global__ void add(float* x, float y) { *x += y; }'
    kernels = gpu_sync.compile(source + namesake + other)
    store = kernels.store.plan(Blocks(1, 1))
    x = array([1])
    kernels.add.plan(Blocks(1, 1))(x, 2).wait()
    assert x.tolist() == [3]
    store(x, np.float32(10)).wait()
    assert x.tolist() == [10]
    with pytest.raises(ArgumentError, match="Pass a NumPy scalar"):
        store(x, 10)


def test_an_overloaded_c_kernel_is_found_and_a_bool_is_0_or_1():
    kernels = gpu_sync.compile("""
        extern "C" __global__ void put(float* x) { *x = 7; }
        __global__ void put(float* x, bool flag) { *x = flag; }""")
    x = array([0])
    kernels.put.plan(Blocks(1, 1))(x).wait()
    assert x.tolist() == [7]
    put_flag = kernels["put(float*, bool)"].plan(Blocks(1, 1))
    put_flag(x, True).wait()
    assert x.tolist() == [1]
    with pytest.raises(ArgumentError, match="`argument 2` is 255, but the kernel takes a bool"):
        put_flag(x, 255)


def test_a_parameter_list_gives_names_and_must_suit_the_kernel(extras):
    x = array([1, 2])
    typed = extras.foreign("add_bias", "float* x, const float* bias, float fallback").plan(
        Blocks(1, 2)
    )
    typed(x, None, 100).wait()
    assert x.tolist() == [101, 102]
    with pytest.raises(ArgumentError, match="`fallback` is int32_t, but the kernel takes float"):
        extras.foreign("add_bias", "float* x, const float* bias, int fallback")
    with pytest.raises(ArgumentError, match=r"`bias` is an array of double"):
        typed(x, array([1, 2], "float64"), 0)
    with pytest.raises(ArgumentError, match="it has 1 parameters, but the kernel takes 3"):
        extras.foreign("add_bias", "float* x")


def test_a_kernel_can_take_strides_and_need_multiples(extras):
    kernel = extras.foreign(
        "zero_column", "float* x, int stride", strided=True, multiples={"stride": 2}
    )
    x = array([[1, 2], [3, 4]])
    kernel.plan(Blocks(1, 2))(x[:, 1], 2).wait()
    assert x.tolist() == [[1, 0], [3, 0]]
    with pytest.raises(ArgumentError, match="`stride` is 3, but .* a multiple of 2"):
        kernel.plan(Blocks(1, 2))(x, 3)


def test_a_foreign_waiter_is_released_by_another_kernel_or_the_host(foreign):
    spin = foreign.foreign("spin", waits=True).plan(Blocks(1, 1))
    release = foreign.release.plan(Blocks(1, 1))
    other = gpu_sync.device().stream()
    flag = array([0], "int32")
    waiting = spin(flag)
    assert gpu_sync.device().live_waiters() == ["spin"]
    release(flag, stream=other)
    waiting.wait()

    words = gpu_sync.mapped("int32")
    waiting = spin(words)
    assert not waiting.is_done()
    words[0] = 1
    waiting.wait()


def test_a_source_file_may_have_any_name_and_a_byte_order_mark(tmp_path):
    source = tmp_path / "é.cu"
    code = b"__global__ void spin(volatile int* flag) { while (!*flag) continue; }  // \xe9"
    source.write_bytes(b"\xef\xbb\xbf" + code)
    assert gpu_sync.compile(source).spin.spin_loops == [("é.cu", 1)]
