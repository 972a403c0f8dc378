"""PyTorch's and CuPy's arrays, streams, graphs and operators."""

import pytest
from support import IS_SIMULATED, ONE_WARP, SHORT

import gpu_sync
from gpu_sync import ArgumentError, Blocks, Cooperative, Stalled

pytestmark = pytest.mark.gpu

DEVICE = "cpu" if IS_SIMULATED else "cuda"


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.mark.frameworks
def test_tensors_are_used_in_place_or_refused(torch, kernels):
    scale = kernels.scale.plan(ONE_WARP)
    x = torch.ones(2, 2, device=DEVICE)
    scale(2, x[1]).wait()
    scale(3, torch.nn.Parameter(x)).wait()
    assert x.tolist() == [[3, 3], [6, 6]]
    with pytest.raises(ArgumentError, match="strides"):
        scale(2, x.T)
    with pytest.raises(
        ArgumentError, match=r"is an array of __nv_bfloat16, but the kernel takes Span<float>"
    ):
        scale(2, x.bfloat16())
    for unusable in (x.to_sparse(), x.to("meta")):
        with pytest.raises(ArgumentError, match="`argument 2`"):
            scale(2, unusable)


@pytest.mark.frameworks
def test_a_tensor_whose_values_are_not_in_its_memory_is_refused(torch, kernels, extras):
    conjugate = torch.tensor([1j], device=DEVICE).conj()
    with pytest.raises(ArgumentError, match="resolve_neg"):
        kernels.scale.plan(ONE_WARP)(2, conjugate.imag)
    with pytest.raises(ArgumentError, match="conj"):
        extras.shift.plan(ONE_WARP)(bytes(8), conjugate)


def test_a_tensor_in_host_memory_is_refused(torch, kernels):
    with pytest.raises(ArgumentError, match="`argument 2` .* host memory"):
        kernels.scale.plan(ONE_WARP)(2, torch.ones(1))


def test_a_launch_follows_pytorchs_current_stream(torch, kernels):
    normalize = kernels.normalize.plan(Cooperative.one_block_per_sm(256))
    for stream in (
        torch.cuda.Stream(),
        torch.cuda.default_stream(),
        torch.cuda.Stream(priority=-1),
    ):
        with torch.cuda.stream(stream):
            x = torch.zeros(4, device="cuda")
            torch.cuda._sleep(10**7)
            x += 3
            normalize(x)
            assert (2 * x).tolist() == [1] * 4


def test_a_first_launch_in_a_torch_graph_is_replayed(torch, kernels):
    x = torch.zeros(4, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x + 1
        assert kernels.normalize.plan(Cooperative(2, 32))(y).is_recorded
        z = 2 * y
    for value in (1, -3):
        x.fill_(value)
        graph.replay()
        assert z.tolist() == [1 if value > 0 else -1] * 4


def test_a_hang_in_a_torch_graph_is_raised_and_the_next_replay_works(torch, foreign):
    spin = foreign.spin.plan(Blocks(1, 1, deadline=SHORT))
    flag = torch.zeros(1, dtype=torch.int32, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        spin(flag)
    with pytest.raises(Stalled, match="foreign.cu"), gpu_sync.checked():
        graph.replay()
    flag.fill_(1)
    with gpu_sync.checked():
        graph.replay()


@pytest.mark.frameworks
def test_a_custom_operator_runs_eagerly_and_compiled(torch, kernels):
    normalize = kernels.normalize.plan(Cooperative(2, 32))

    @torch.library.custom_op("gpu_sync_tests::normalize_", mutates_args=["x"])
    def normalize_(x: torch.Tensor) -> None:
        launch = normalize(x)
        if not x.is_cuda:
            launch.wait()

    def model(x):
        y = x + 1
        normalize_(y)
        return 2 * y

    x = torch.ones(4, device=DEVICE)
    for run in (model, torch.compile(model, backend="aot_eager", fullgraph=True)):
        assert run(x).tolist() == [1] * 4


def test_a_launch_follows_cupys_current_stream(cupy, kernels):
    axpy = kernels.axpy.plan(ONE_WARP)
    for stream in (cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.null):
        with stream:
            x = cupy.arange(3, dtype="float32")
            y = cupy.ones(3, "float32")
            axpy(2, x, y)
            assert (y + 1).tolist() == [2, 4, 6]
    with pytest.raises(ArgumentError, match=r"`argument 2` is an array of double"):
        axpy(2, cupy.ones(3), y)


def test_one_launch_takes_arrays_of_both(torch, cupy, kernels):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.ones(3, device="cuda")
        y = cupy.ones(3, "float32")
        kernels.axpy.plan(ONE_WARP)(2, x, y).wait()
    assert y.tolist() == [3] * 3
