"""A kernel's own spin loops get deadlines."""

import pytest
from support import FIXTURES, HERE, ROOT, SHORT, array, line_of

import gpu_sync
from gpu_sync import Blocks, Cooperative, Stalled

SPIN = ("foreign.cu", line_of(FIXTURES / "foreign.cu", "while (*flag == 0)"))


def test_a_kernel_lists_its_spin_loops(foreign):
    assert (foreign.spin.spin_loops, foreign.spin.why_unbounded) == ([SPIN], None)
    assert foreign.release.spin_loops == []


@pytest.mark.parametrize("waits", [False, True])
def test_a_hang_names_its_line_and_its_word(foreign, waits):
    kernel = foreign.foreign("spin", "volatile int* flag", waits=waits)
    spin = kernel.plan(Blocks(1, 32, deadline=SHORT))
    assert spin.why_unbounded is None
    with pytest.raises(Stalled, match="it last read 0 at byte 0 of `flag`") as raised:
        spin(array([0], "int32")).wait()
    stall = raised.value
    assert (stall.kind, (stall.file, stall.line)) == ("spin", SPIN)
    assert (stall.argument, stall.offset, stall.value) == ("flag", 0, 0) and stall.address
    spin(array([1], "int32")).wait()


def test_a_hang_that_nobody_waits_for_is_raised(foreign):
    with pytest.raises(Stalled), gpu_sync.checked():
        foreign.spin.plan(Blocks(1, 1, deadline=SHORT))(array([0], "int32"))


def test_without_bound_waits_the_loop_outlasts_the_deadline(foreign):
    plan = foreign.spin.plan(Blocks(1, 1, deadline=SHORT, bound_waits=False))
    assert "bound_waits" in plan.why_unbounded
    assert plan.blocks_per_sm_without_deadlines is None
    words = gpu_sync.mapped("int32")
    spinning = plan(words)
    with pytest.raises(gpu_sync.TimedOut):
        spinning.wait(10 * SHORT)
    words[0] = 1
    spinning.wait()


def test_a_spin_loop_in_one_of_our_kernels_has_the_deadline(extras):
    plan = extras.own_spin.plan(Blocks(1, 1, deadline=SHORT))
    out = array([0], "int32")
    with pytest.raises(Stalled) as raised:
        plan(array([0], "int32"), out).wait()
    assert raised.value.line == line_of(HERE / "extras.cu", "own_spin hangs")
    assert out.tolist() == [0]
    plan(array([1], "int32"), out).wait()
    assert out.tolist() == [1]


def test_a_grid_sync_that_a_block_misses_is_named():
    source = ROOT / "kernels/src/unchanged.cu"
    rotate = gpu_sync.compile(source).foreign("rotate", cooperative=True)
    with pytest.raises(Stalled, match="1 of 2 blocks arrived") as raised:
        rotate.plan(Cooperative(2, 32, deadline=0.1))(array(range(32)), 32).wait()
    assert (raised.value.file, raised.value.line) == (source.name, line_of(source, ".sync()"))
    x = array(range(64))
    rotate.plan(Cooperative(2, 32))(x, 64).wait()
    assert x.tolist() == [*range(1, 64), 0]
