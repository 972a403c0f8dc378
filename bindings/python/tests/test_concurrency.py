"""Threads, Ctrl-C, asyncio and fork."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ONE_WARP, SHORT, array, python, script

import gpu_sync


def test_a_wait_lets_another_thread_end_it(kernels):
    notifier, ready = gpu_sync.host_signals()
    x = array([1])
    waiting = kernels.double_when_ready.plan(ONE_WARP)(ready, x)
    threading.Timer(0.05, notifier.notify).start()
    waiting.wait(20)
    assert x.tolist() == [2]


def test_threads_launch_one_plan_on_many_streams(kernels):
    axpy = kernels.axpy.plan(ONE_WARP)
    one = array([1])

    def count(_):
        total, stream = array([0]), gpu_sync.device().stream()
        for _ in range(100):
            axpy(1, one, total, stream=stream)
        stream.synchronize()
        return total.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [[100]] * 4


@pytest.mark.parametrize("wait", ["completion", "synchronize", "listener", "word"])
def test_ctrl_c_ends_a_wait_and_the_work_goes_on(kernels, wait):
    notifier, ready = gpu_sync.host_signals()
    word = gpu_sync.device_word("uint32")
    x = array([1])
    waiting = kernels.double_when_ready.plan(ONE_WARP)(ready, x)
    waits = {
        "completion": waiting.wait,
        "synchronize": gpu_sync.synchronize,
        "listener": ready.wait,
        "word": lambda: word.wait_until(bool),
    }
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            waits[wait]()
    finally:
        signal.signal(signal.SIGINT, previous)
    notifier.notify()
    waiting.wait()
    assert x.tolist() == [2]


def test_awaiting_lets_the_loop_run(kernels):
    notifier, ready = gpu_sync.host_signals()
    x = array([1])

    async def main():
        asyncio.get_running_loop().call_later(0.05, notifier.notify)
        launch = kernels.double_when_ready.plan(ONE_WARP)(ready, x)
        waits = [ready.wait_async() for _ in range(2000)]  # More than a process has sockets.
        await asyncio.gather(launch, *waits)

    asyncio.run(main())
    assert x.tolist() == [2]
    assert not gpu_sync._asyncio._by_loop


def test_an_await_can_time_out_and_can_raise_a_stall(kernels):
    _notifier, never = gpu_sync.host_signals()

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(never.wait_async(), SHORT)
        with pytest.raises(gpu_sync.Stalled):
            await kernels.skip_barrier.plan(gpu_sync.Cooperative(2, 32, deadline=SHORT))(1)

    asyncio.run(main())


def test_a_forked_child_gets_an_error_and_leaves_the_parent_alone():
    done = script("""
        notifier, ready = gpu_sync.host_signals()
        x = array([1])
        plan = kernels.double_when_ready.plan(ONE_WARP)
        waiting = plan(ready, x)
        if (child := os.fork()) == 0:
            for call in (waiting.wait, notifier.notify, lambda: plan(ready, x), gpu_sync.device):
                try:
                    call()
                except gpu_sync.Forked:
                    print("forked", flush=True)
            waiting.cancel()
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0
        notifier.notify()
        waiting.wait()
        print(x.tolist())
    """)
    assert done.stdout == "forked\n" * 4 + "[2.0]\n", done.stderr
    assert "gpu_sync:" not in done.stderr


def test_a_child_that_is_forked_before_any_use_works():
    program = (
        "import os, gpu_sync\nif os.fork() == 0: print(gpu_sync.device().sms > 0)\nelse: os.wait()"
    )
    assert python("-c", program).stdout == "True\n"
