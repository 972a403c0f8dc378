"""Triton's kernels."""

from types import SimpleNamespace

import pytest
from support import HERE, SHORT, array, line_of

import gpu_sync
from gpu_sync import ArgumentError, Stalled, from_triton

# Waits until `*flag` is `value`.
PTX = """
.version 8.0
.target sm_75
.address_size 64
.visible .entry await_value(.param .u64 flag, .param .u32 value, .param .u64 scratch) {
  .reg .pred %p;
  .reg .b32 %r<2>;
  .reg .b64 %address;
  ld.param.u64 %address, [flag];
  ld.param.u32 %r0, [value];
again:
  .loc 1 12 4
  // begin inline asm
  mov.u32 %r1, 0;
  .loc 1 13 4
  ld.volatile.global.u32 %r1, [%address];
  // end inline asm
  setp.ne.u32 %p, %r0, %r1;
  @%p bra again;
  ret;
}
.file 1 "/models/layer.py"
"""


def stand_in(**metadata):
    """Has what `from_triton` reads of a compiled kernel, so that CI needs no Triton."""
    function = SimpleNamespace(
        arg_names=["flag", "value", "BLOCK"], fn=lambda flag, value=16, BLOCK=32: None
    )
    source = SimpleNamespace(
        fn=function,
        signature={"flag": "*i32", "value": "i32", "BLOCK": "constexpr"},
        constants={(2,): 32},
        attrs={(1,): [["tt.divisibility", 16]]},
    )
    usual = {
        "name": "await_value",
        "num_ctas": 1,
        "num_warps": 1,
        "shared": 0,
        "global_scratch_size": 0,
    }
    return SimpleNamespace(
        src=source, asm={"ptx": PTX}, metadata=SimpleNamespace(**usual | metadata)
    )


class TestStandIn:
    def test_a_hang_names_its_python_line(self):
        kernel = from_triton(stand_in(), deadline=SHORT)
        assert kernel.spin_loops == [("layer.py", 12)]
        flag = array([16], "int32")
        kernel[1](flag).wait()
        kernel[lambda constants: (64 // constants["BLOCK"],)](flag, value=16, BLOCK=32).wait()
        with pytest.raises(Stalled, match="layer.py:12.* read 16 at byte 0 of `flag`"):
            kernel[1](flag, 32).wait()

    @pytest.mark.parametrize(
        ("arguments", "keywords", "message"),
        [
            ((3,), {}, "`value` is 3, but .* a multiple of 16"),
            ((16, 64), {}, "`BLOCK` is 64, but it was compiled for 32"),
            ((16,), {"value": 16}, "its parameters are flag, value, BLOCK"),
            ((), {"num_warps": 1}, "its parameters are"),
            ((16, 32, 0), {}, "its parameters are"),
        ],
    )
    def test_other_arguments_are_refused(self, arguments, keywords, message):
        with pytest.raises(ArgumentError, match=message):
            from_triton(stand_in())[1](array([16], "int32"), *arguments, **keywords)

    def test_what_cannot_run_is_refused(self):
        with pytest.raises(TypeError, match="warmup"):
            from_triton(stand_in)
        for metadata in ({"num_ctas": 2}, {"global_scratch_size": 128}):
            with pytest.raises(gpu_sync.Unsupported, match="num_ctas=2|scratch"):
                from_triton(stand_in(**metadata))


@pytest.mark.gpu
@pytest.mark.frameworks
class TestCompiled:
    def test_a_kernel_with_constants_and_alignments(self):
        from triton_kernels import add, compiled

        aligned = {(index,): [["tt.divisibility", 16]] for index in range(3)}
        types = ["*fp32", "*fp32", "*fp32", "i32", "constexpr"]
        kernel = from_triton(compiled(add, types, {"BLOCK": 512}, aligned))
        x = array(range(1000))
        out = array([0] * 1000)
        kernel[2](x, x, out, 1000, BLOCK=512).wait()
        assert out.tolist() == list(range(0, 2000, 2))
        with pytest.raises(ArgumentError, match="`x` .* not aligned to 16 bytes"):
            kernel[2](x[1:], x, out, 999)

    def test_a_lock_that_stays_taken_names_its_line(self):
        from triton_kernels import compiled, count_under_lock

        kernel = from_triton(compiled(count_under_lock, ["*i32", "*i32"]), deadline=1)
        count = array([0], "int32")
        with pytest.raises(Stalled) as raised:
            kernel[4](array([1], "int32"), count).wait()
        line = line_of(HERE / "triton_kernels.py", "count_under_lock hangs")
        assert (raised.value.file, raised.value.line) == ("triton_kernels.py", line)
        assert count.tolist() == [0]
        kernel[4](array([0], "int32"), count).wait()
        assert count.tolist() == [4]

    def test_a_flag_that_is_never_set_names_its_line(self):
        from triton_kernels import await_flag, compiled

        kernel = from_triton(compiled(await_flag, ["*i32", "*i32"]), deadline=SHORT, waits=True)
        out = array([0] * 128, "int32")
        with pytest.raises(Stalled) as raised:
            kernel[1](array([0], "int32"), out).wait()
        assert raised.value.line == line_of(HERE / "triton_kernels.py", "await_flag hangs")
        kernel[1](array([1], "int32"), out).wait()
        assert out.tolist() == [1] * 128


@pytest.mark.gpu
def test_a_warmed_up_kernel_keeps_to_what_it_was_specialised_for():
    from triton_kernels import add

    x = array([1])
    out = array([0])
    kernel = from_triton(add.warmup(x, x, out, 1, BLOCK=128, grid=(1,)))
    kernel[(1,)](x, x, out, 1).wait()
    assert out.tolist() == [2]
    with pytest.raises(ArgumentError, match="`n` is 2, but it was compiled for 1"):
        kernel[(1,)](x, x, out, 2)
