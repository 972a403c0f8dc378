"""A failure has its report's fields, and never passes unnoticed."""

import asyncio
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import FIXTURES, ONE_WARP, SHORT, array, line_of, script, until

import gpu_sync
from gpu_sync import Blocks, Cooperative, Stalled


def stall(kernels):
    """Launches a kernel that stalls, and returns its completion and its signal's notifier."""
    notifier, never = gpu_sync.host_signals()
    return kernels.double_when_ready.plan(Blocks(1, 32, deadline=SHORT))(
        never, array([1])
    ), notifier


def assert_works(kernels):
    x = array([1])
    kernels.scale.plan(ONE_WARP)(2, x).wait()
    assert x.tolist() == [2]


def test_a_stall_has_the_fields_of_its_report(kernels):
    with pytest.raises(Stalled, match="2 of 3 blocks arrived") as raised:
        kernels.skip_barrier.plan(Cooperative(3, 32, deadline=0.1))(1).wait()
    error = pickle.loads(pickle.dumps(raised.value))
    line = line_of(FIXTURES / "native.cu", "The bug: the other blocks") + 1
    assert (error.kernel, error.file, error.line) == ("skip_barrier", "native.cu", line)
    assert (error.kind, error.blocks, error.arrived, error.absent) == ("barrier", 3, 2, [1])
    assert_works(kernels)


def test_a_bad_index_has_its_numbers(kernels):
    with pytest.raises(gpu_sync.BadIndex) as raised:
        kernels.axpy.plan(ONE_WARP)(1, array([1]), array([1, 2])).wait()
    assert (raised.value.index, raised.value.length, raised.value.thread) == (1, 1, 1)


@pytest.mark.parametrize("call", [gpu_sync.check, gpu_sync.signals, gpu_sync.synchronize, None])
def test_the_next_call_raises_a_stall_once(kernels, call):
    device = gpu_sync.device()
    scale = kernels.scale.plan(ONE_WARP, stream=device.stream())
    x = array([1])
    _, _notifier = stall(kernels)
    until(lambda: not device.live_waiters())
    with pytest.raises(Stalled) as raised:
        call() if call else scale(2, x)
    assert (raised.value.file, raised.value.signal, raised.value.seen) == ("native.cu", 0, 0)
    gpu_sync.synchronize()
    assert x.tolist() == [1]
    assert_works(kernels)


def test_a_failed_launch_stays_failed(kernels):
    failed, _notifier = stall(kernels)
    with pytest.raises(Stalled):
        failed.wait()
    assert_works(kernels)
    with pytest.raises(Stalled):
        failed.wait()
    assert_works(kernels)


def test_a_stall_that_another_thread_has_seen_still_reaches_its_own(kernels):
    with ThreadPoolExecutor(1) as other:
        other.submit(assert_works, kernels).result()
        with pytest.raises(Stalled), gpu_sync.checked():
            _, _notifier = stall(kernels)
            assert isinstance(other.submit(gpu_sync.synchronize).exception(), Stalled)
        assert_works(kernels)

        # A thread whose own launches succeeded is not told.
        with pytest.raises(Stalled), gpu_sync.checked():
            _, _notifier = stall(kernels)
        other.submit(gpu_sync.check).result()


def test_a_stall_that_another_task_has_seen_still_reaches_its_checked_block(kernels):
    async def bystander():
        with pytest.raises(Stalled):
            gpu_sync.synchronize()

    async def main():
        other = asyncio.create_task(bystander())
        with pytest.raises(Stalled), gpu_sync.checked():
            _, _notifier = stall(kernels)
            await other

    asyncio.run(main())
    assert_works(kernels)


def test_a_services_failure_is_raised_though_nobody_awaits_its_request(kernels):
    with kernels.look_up.plan(gpu_sync.Resident(1))(array([0.5])) as service:
        _forgotten = service.request_async(1)
        with pytest.raises(gpu_sync.BadIndex):
            until(gpu_sync.synchronize)


def test_a_second_stall_is_raised_too(kernels):
    for _ in range(2):
        with pytest.raises(Stalled), gpu_sync.checked():
            _, _notifier = stall(kernels)


def test_a_primitive_that_failed_work_wrote_can_be_used_on_another_stream(kernels):
    cells = gpu_sync.exchange("float32", 3)
    rotate = kernels.rotate.plan(Cooperative(3, 1))
    with pytest.raises(Stalled):
        kernels.rotate.plan(Cooperative(1, 1, deadline=SHORT))(cells, 1, array([1])).wait()
    x = array([1, 2, 3])
    rotate(cells, 1, x, stream=gpu_sync.device().stream()).wait()
    assert x.tolist() == [3, 1, 2]


def test_a_timeout_and_then_a_cancel(kernels):
    _notifier, never = gpu_sync.host_signals()
    waiting = kernels.double_when_ready.plan(ONE_WARP)(never, array([1]))
    with pytest.raises(TimeoutError) as raised:
        waiting.wait(SHORT)
    assert raised.value.kernel == "double_when_ready"
    waiting.cancel()
    assert_works(kernels)
    with pytest.raises(gpu_sync.Cancelled):
        waiting.wait()


@pytest.mark.parametrize("then", [lambda _: gpu_sync.synchronize(), assert_works])
def test_a_cancel_does_not_hide_the_failure_of_earlier_work(kernels, then):
    _notifier, never = gpu_sync.host_signals()
    waiter = kernels.double_when_ready.plan(Blocks(1, 32, deadline=0.5))
    # Making an array waits for the stream.
    first, second = array([1]), array([1])
    waiter(never, first)
    waiter(never, second).cancel()
    with pytest.raises(Stalled):
        then(kernels)
    assert_works(kernels)


def test_a_wait_on_the_host_names_its_python_line():
    _notifier, never = gpu_sync.host_signals()
    with pytest.raises(gpu_sync.Expired, match="test_failures.py") as raised:
        never.wait(deadline=SHORT)
    assert raised.value.line == raised.traceback[0].lineno + 1


def test_a_stall_that_nobody_has_seen_is_printed_at_exit():
    done = script("kernels.skip_barrier.plan(gpu_sync.Cooperative(2, 32, deadline=0.01))(1)")
    assert "gpu_sync: a failure was never raised: `skip_barrier` stalled" in done.stderr


def test_a_stall_that_was_raised_is_not_printed_again():
    done = script("""
        try:
            kernels.skip_barrier.plan(gpu_sync.Cooperative(2, 32, deadline=0.01))(1).wait()
        except gpu_sync.Stalled:
            print("seen")
    """)
    assert (done.stdout, done.stderr, done.returncode) == ("seen\n", "", 0)


def test_the_process_exits_promptly_with_a_kernel_waiting():
    done = script("""
        notifier, never = gpu_sync.host_signals()
        kernels.double_when_ready.plan(gpu_sync.Blocks(1, 32, deadline=float("inf")))(never, array([1]))
        print(time.time())
    """)
    assert time.time() - float(done.stdout) < 10
    assert done.returncode == 0
    assert "cancelled as the process ends: `double_when_ready` was still running" in done.stderr


def test_a_job_that_is_cut_off_at_exit_is_printed():
    done = script("""
        notifier, never = gpu_sync.host_signals()
        job = extras.square_when_ready.plan(gpu_sync.Items(1, 32))(never, array([0], "uint64"))
    """)
    assert "ends: `square_when_ready` was still running after 1.5 s" in done.stderr


@pytest.mark.parametrize(
    "program",
    [
        "cycle = [gpu_sync.Handle.watch('step')]; cycle.append(cycle); del cycle",
        (
            "idle = lambda _: any(time.sleep(0.001) for _ in iter(int, 1))\n"
            "wait = gpu_sync.counter('int32').wait_until\n"
            "threading.Thread(target=wait, args=[idle], daemon=True).start()"
        ),
    ],
    ids=["a handle in a cycle", "a daemon thread in a condition"],
)
def test_the_process_exits_cleanly_with(program):
    done = script(f"import gc, threading\ngc.disable()\n{program}\ntime.sleep(0.5)")
    assert (done.stderr, done.returncode) == ("", 0)


def test_a_waiter_behind_work_that_has_ended_is_cancelled_at_exit():
    done = script("""
        from gpu_sync import _process
        notifier, never = gpu_sync.host_signals()
        kernels.normalize.plan(gpu_sync.Cooperative(1, 32))(array([1]))
        config = gpu_sync.Blocks(1, 32, deadline=float("inf"))
        waiting = kernels.double_when_ready.plan(config)(never, array([1]))
        _process._report_unseen()
        waiting.wait(20)
    """)
    assert "Cancelled: the work was cancelled" in done.stderr


@pytest.mark.simulator
def test_a_race_on_a_numpy_array_names_its_line():
    done = script("extras.race.plan(gpu_sync.Blocks(2, 1))(array([0], 'uint32')).wait()")
    assert "ContextLost" in done.stderr and "extras.cu:" in done.stderr
    assert "never raised" not in done.stderr
