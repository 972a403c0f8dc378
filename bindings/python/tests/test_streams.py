"""Other libraries' streams and graphs."""

import weakref

import pytest
from other_library import Stream
from support import ONE_WARP, SHORT, array, until

import gpu_sync
from gpu_sync import Cooperative


def test_a_stream_waits_for_another(kernels):
    notifier, ready = gpu_sync.host_signals()
    x, y = array([1]), array([0])
    axpy = kernels.axpy.plan(ONE_WARP)
    side = gpu_sync.device().stream()
    kernels.double_when_ready.plan(ONE_WARP)(ready, x)
    side.wait_stream()
    adding = axpy(1, x, y, stream=side)
    assert not adding.is_done()
    notifier.notify()
    side.synchronize()
    assert y.tolist() == [2]


def test_our_stream_is_known_by_its_handle(kernels):
    class Wrapper:
        def __cuda_stream__(self):
            return ours.__cuda_stream__()

    ours = gpu_sync.device().stream()
    x = array([1])
    kernels.scale.plan(ONE_WARP)(2, x, stream=Wrapper())
    ours.synchronize()
    assert x.tolist() == [2]


def test_what_is_no_stream_is_refused(kernels):
    with pytest.raises(TypeError, match="__cuda_stream__"):
        kernels.scale.plan(ONE_WARP)(2, array([1]), stream=0)


@pytest.mark.simulator
class TestForeignStreams:
    def test_a_plan_moves_between_more_streams_than_it_keeps(self, kernels):
        normalize = kernels.normalize.plan(Cooperative(2, 32))
        first = Stream()
        alive = weakref.ref(first)
        normalize(array([1]), stream=first).wait()
        del first
        for _ in range(100):
            x = array([3, 4])
            normalize(x, stream=Stream()).wait()
            assert x.tolist() == pytest.approx([0.6, 0.8])
        gpu_sync.synchronize()
        assert alive() is None

    def test_a_first_use_under_capture_is_recorded(self, kernels):
        stream = Stream()
        x = array([3, 4])
        with stream.capture() as graph:
            launch = kernels.normalize.plan(Cooperative(2, 32))(x, stream=stream)
            kernels.scale.plan(ONE_WARP)(10, x, stream=stream)
        assert launch.is_recorded and x.tolist() == [3, 4]
        with pytest.raises(gpu_sync.InvalidValue, match="recorded in a graph"):
            launch.wait()
        for _ in range(2):
            graph.replay()
            assert x.tolist() == pytest.approx([6, 8])
        graph.destroy()

    def test_a_graph_keeps_its_arrays_until_it_is_destroyed(self, kernels):
        stream = Stream()
        scale = kernels.scale.plan(ONE_WARP)
        x = array([1])
        scale(2, x, stream=stream).wait()
        with stream.capture() as graph:
            scale(2, x, stream=stream)
        alive = weakref.ref(x)
        del x, scale
        gpu_sync.synchronize()
        graph.replay()
        assert alive().tolist() == [4]
        graph.destroy()
        until(lambda: alive() is None)

    def test_a_group_is_recorded(self, kernels):
        stream = Stream()
        plan = kernels.swap_with_peer.plan(ONE_WARP)
        group = gpu_sync.Group([plan, plan])
        pair = array([1, 2], "uint32")
        with stream.capture() as graph:
            group((0, pair), (1, pair), stream=stream)
        graph.replay()
        assert pair.tolist() == [2, 1]
        graph.destroy()

    def test_a_graph_that_is_captured_on_a_failed_stream_does_not_fail_silently(self, kernels):
        stream = Stream()
        notifier, ready = gpu_sync.host_signals()
        x = array([1])
        plan = kernels.double_when_ready.plan(gpu_sync.Blocks(1, 32, deadline=SHORT), stream=stream)
        with pytest.raises(gpu_sync.Stalled):
            plan(ready, x).wait()
        notifier.notify()
        with stream.capture() as graph:
            plan(ready, x)
        with pytest.raises(gpu_sync.Stalled), gpu_sync.checked():
            graph.replay()
        graph.destroy()

    def test_a_stall_in_a_replay_is_raised_and_the_next_replay_works(self, kernels):
        stream = Stream()
        notifier, ready = gpu_sync.host_signals()
        x = array([1])
        with stream.capture() as graph:
            config = gpu_sync.Blocks(1, 32, deadline=SHORT)
            kernels.double_when_ready.plan(config)(ready, x, stream=stream)
        for _ in range(2):
            graph.replay()
            with pytest.raises(gpu_sync.Stalled, match="native.cu"):
                gpu_sync.check()
        notifier.notify()
        graph.replay()
        gpu_sync.check()
        assert x.tolist() == [2]
        graph.destroy()
