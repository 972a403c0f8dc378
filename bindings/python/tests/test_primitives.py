"""Signals, exchanges, queues, channels and shared words."""

import numpy as np
import pytest
from support import ONE_WARP, SHORT, array

import gpu_sync
from gpu_sync import Blocks, Cooperative, InvalidValue


def test_one_kernel_signals_another(kernels):
    notifier, ready = gpu_sync.signals()
    notify = kernels.notify.plan(ONE_WARP, stream=gpu_sync.device().stream())
    x = array([1])
    waiting = kernels.double_when_ready.plan(ONE_WARP)(ready, x)
    notify(notifier)
    waiting.wait()
    assert x.tolist() == [2]
    with pytest.raises(InvalidValue, match="host_signals"):
        notifier.notify()


def test_a_kernel_signals_the_host(kernels):
    notifier, done = gpu_sync.host_signals(2)
    kernels.notify.plan(Blocks(3, 32))(notifier)
    done.wait(0, 3)
    assert [done.load(0), done.load(1)] == [3, 0]
    with pytest.raises(IndexError):
        done.load(2)


def test_a_wait_for_a_closed_notifier_fails_at_once():
    notifier, listener = gpu_sync.host_signals()
    notifier.close()
    with pytest.raises(gpu_sync.Expired) as raised:
        listener.wait()
    assert raised.value.deadlock == "peer_gone"
    with pytest.raises(InvalidValue, match="closed"):
        notifier.notify()


def test_launch_signals_order_blocks(kernels):
    digits = array([0], "uint32")
    kernels.add_in_turn.plan(Cooperative(4, 32))(gpu_sync.launch_signals(), digits).wait()
    assert digits.tolist() == [1234]


@pytest.mark.parametrize("dtype", ["float32", np.float32, np.dtype("f4")])
def test_an_exchange_passes_values_round(kernels, dtype):
    x = array([1, 2, 3])
    kernels.rotate.plan(Cooperative(3, 1))(gpu_sync.exchange(dtype, 3), 2, x).wait()
    assert x.tolist() == [2, 3, 1]


def test_a_primitive_of_the_wrong_type_is_refused(kernels):
    with pytest.raises(
        gpu_sync.ArgumentError, match="is Exchange<int32_t>, but .* Exchange<float>"
    ):
        kernels.rotate.plan(Cooperative(3, 1))(gpu_sync.exchange("int32", 3), 1, array([1, 2, 3]))
    for dtype in ("float", float, 0):
        with pytest.raises(TypeError, match="not an element type"):
            gpu_sync.exchange(dtype, 3)


def test_a_work_queue_is_drained_and_its_overflow_is_raised(kernels):
    leaves = array([0], "uint32")
    count = kernels.count_leaves.plan(Cooperative(1, 32))
    count(gpu_sync.work_queue("uint32", 64), 4, leaves).wait()
    assert leaves.tolist() == [16]
    with pytest.raises(gpu_sync.KernelError, match="full work queue"):
        count(gpu_sync.work_queue("uint32", 1), 6, leaves).wait()


def test_the_host_sends_to_a_kernel(kernels):
    sender, receiver = gpu_sync.channel_from_host("uint32", 2)
    assert [sender.try_send(value) for value in (1, 2, 3)] == [True, True, False]
    total = array([0], "uint32")
    consuming = kernels.consume.plan(ONE_WARP)(receiver, total)
    for value in range(3, 11):
        sender.send(value)
    with pytest.raises(OverflowError):
        sender.send(-1)
    sender.close()
    consuming.wait()
    assert total.tolist() == [55]


def test_a_stall_that_has_been_raised_leaves_its_channels_usable(kernels):
    sender, receiver = gpu_sync.channel_from_host("uint32", 2)
    with pytest.raises(gpu_sync.Stalled):
        kernels.consume.plan(Blocks(1, 32, deadline=SHORT))(receiver, array([0], "uint32")).wait()
    assert sender.try_send(1)

    sender, receiver = gpu_sync.channel_to_host("uint32", 2)
    with pytest.raises(gpu_sync.Stalled):
        kernels.produce.plan(Blocks(1, 32, deadline=SHORT))(
            array([5, 6, 7], "uint32"), sender
        ).wait()
    sender.close()
    assert list(receiver) == [5, 6]


def test_the_host_receives_from_a_kernel(kernels):
    sender, receiver = gpu_sync.channel_to_host("uint32", 2)
    assert receiver.try_receive() is None
    with pytest.raises(gpu_sync.Expired):
        receiver.receive(SHORT)
    kernels.produce.plan(ONE_WARP)(array(range(5), "uint32"), sender)
    assert list(receiver) == [0, 1, 2, 3, 4]
    with pytest.raises(gpu_sync.Closed):
        receiver.receive()


def test_one_way_words_and_mapped_words(kernels):
    into, out = gpu_sync.host_word("uint32"), gpu_sync.device_word("uint32")
    kernels.relay.plan(ONE_WARP)(into, out)
    into.store(7)
    assert out.wait_until(lambda value: value != 0) == 7
    with pytest.raises(InvalidValue, match="only kernels write"):
        out.store(1)
    with pytest.raises(ZeroDivisionError):
        out.wait_until(lambda value: 1 / 0)

    words = gpu_sync.mapped("uint32", 2)
    echoing = kernels.echo.plan(ONE_WARP)(words)
    words[0] = 9
    echoing.wait()
    assert list(words) == [9, 9]


def test_both_sides_update_a_counter_and_an_atomic(kernels):
    blocks = gpu_sync.counter("uint64", 10)
    kernels.count_blocks.plan(Blocks(3, 32))(blocks).wait()
    blocks.add(-1)
    assert blocks.load() == 12

    least = gpu_sync.atomic("int32", 5)
    kernels.lower_to.plan(ONE_WARP)(-3, least).wait()
    assert [least.compare_exchange(0, 1), least.compare_exchange(-3, 12)] == [-3, -3]
    updates = [
        "fetch_add",
        "fetch_sub",
        "fetch_min",
        "fetch_max",
        "fetch_and",
        "fetch_or",
        "fetch_xor",
        "swap",
    ]
    old = [getattr(least, name)(value) for name, value in zip(updates, [3, 1, 9, 11, 6, 5, 1, 0])]
    assert old == [12, 15, 14, 9, 11, 2, 7, 6]


def test_a_word_keeps_to_its_type():
    with pytest.raises(InvalidValue, match="4294967296 is out of range for uint32_t"):
        gpu_sync.atomic("uint32", 2**32)
    with pytest.raises(InvalidValue, match="not an integer of 32 or 64 bits"):
        gpu_sync.counter("float32")
