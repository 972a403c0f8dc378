"""Groups, partitions, jobs and services."""

import asyncio
import struct
import weakref

import pytest
from support import ONE_WARP, SHORT, array, until

import gpu_sync
from gpu_sync import Cooperative, Group, Items, Resident


def test_a_group_runs_a_producer_with_its_consumer(kernels):
    group = Group([kernels.produce.plan(ONE_WARP), kernels.consume.plan(ONE_WARP)])
    total = array([0], "uint32")
    for stream in (None, None, gpu_sync.device().stream()):
        sender, receiver = gpu_sync.channel("uint32", 2)
        group((array(range(11), "uint32"), sender), (receiver, total), stream=stream).wait()
    assert total.tolist() == [3 * 55]
    with pytest.raises(TypeError, match="a tuple of arguments for each of 2 plans"):
        group((total,))


def test_a_group_that_cannot_be_resident_is_refused(kernels):
    everywhere = kernels.swap_with_peer.plan(Cooperative.one_block_per_sm(32))
    with pytest.raises(gpu_sync.WouldStall):
        Group([everywhere, everywhere])


def test_a_plan_in_a_partition_has_its_sms(kernels):
    device = gpu_sync.device()
    small, rest = device.partition([2])
    assert small.sms + rest.sms == device.sms
    stream = small.stream()
    on_each = Cooperative.one_block_per_sm(32)
    plan = kernels.normalize.plan(on_each, stream=stream)
    assert plan.blocks == small.sms
    x = array([3, 4])
    plan(x).wait()
    assert x.tolist() == pytest.approx([0.6, 0.8])
    with pytest.raises(gpu_sync.InvalidPlan, match="Plan it for that stream"):
        kernels.normalize.plan(on_each)(x, stream=stream)


def test_a_job_is_paused_resized_and_finished(extras):
    notifier, ready = gpu_sync.host_signals()
    squares = array([0] * 50, "uint64")
    alive = weakref.ref(squares)
    with extras.square_when_ready.plan(Items(50, 32, blocks=2))(ready, squares) as job:
        until(lambda: job.live_blocks == 2)
        job.pause()
        notifier.notify()
        job.wait_for_room()
        assert job.live_blocks == 0 and job.items_done < job.items == 50
        with pytest.raises(gpu_sync.TimedOut) as raised:
            job.wait(SHORT)
        assert raised.value.progress == "paused"
        job.resize(sms=1)
    assert squares.tolist() == [rank * rank for rank in range(50)]
    del squares
    until(lambda: alive() is None)


def test_a_job_is_awaited(kernels):
    squares = array([0] * 4, "uint64")

    async def main():
        await kernels.square_ranks.plan(Items(4, 32))(squares)

    asyncio.run(main())
    assert squares.tolist() == [0, 1, 4, 9]


def test_a_job_that_is_dropped_or_stalls_is_noticed(extras):
    _notifier, never = gpu_sync.host_signals()
    squares = array([0], "uint64")
    plan = extras.square_when_ready.plan(Items(1, 32))
    plan(never, squares).cancel()
    gpu_sync.check()
    plan(never, squares)
    with pytest.raises(gpu_sync.Cancelled):
        gpu_sync.check()

    _job = extras.square_when_ready.plan(Items(1, 32, deadline=SHORT))(never, squares)
    with pytest.raises(gpu_sync.Stalled):
        until(gpu_sync.check)


def test_a_jobs_blocks_have_left_when_an_exception_ends_its_block(extras):
    _notifier, never = gpu_sync.host_signals()
    plan = extras.square_when_ready.plan(Items(50, 32, blocks=2))
    with pytest.raises(KeyError), plan(never, array([0] * 50, "uint64")) as job:
        until(lambda: job.live_blocks == 2)
        raise KeyError
    assert job.live_blocks == 0


def test_a_service_answers_requests(kernels):
    async def ask_all(service):
        return await asyncio.gather(*(service.request_async(index % 2) for index in range(100)))

    with kernels.look_up.plan(Resident(32))(array([0.5, 1.5])) as service:
        assert service.request(1) == 1.5
        with service.quiesce():
            assert not service.is_resident
        assert asyncio.run(ask_all(service)) == [0.5, 1.5] * 50
    with pytest.raises(gpu_sync.Cancelled):
        service.request(0)


def test_a_service_takes_structs_and_raises_its_failure(kernels, extras):
    with extras.mirror.plan(Resident(32))() as service:
        assert struct.unpack("ff", service.request(struct.pack("ff", 1, 2))) == (2, 1)
    look_up = kernels.look_up.plan(Resident(32))
    with look_up(array([0.5])) as service, pytest.raises(gpu_sync.BadIndex):
        service.request(1)
