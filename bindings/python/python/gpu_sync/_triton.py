"""Runs a compiled Triton kernel with deadlines."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from . import _native
from ._compile import load
from ._errors import ArgumentError, Unsupported

Grid = int | Sequence[int]

_C_TYPES = {
    **{f"i{bits}": f"int{bits}_t" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}_t" for bits in (8, 16, 32, 64)},
    "i1": "bool",
    "u1": "bool",
    "fp16": "half",
    "bf16": "nv_bfloat16",
    "fp32": "float",
    "fp64": "double",
}
# Triton adds a pointer to each of these after the kernel's own parameters.
_SCRATCH = ("global_scratch", "profile_scratch")
_INLINE_ASM = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_LOCATION = re.compile(r"^\s*\.loc\s.*", re.MULTILINE)


def _with_true_lines(ptx: str) -> str:
    """LLVM numbers the lines of inline PTX upwards from its statement's, as if they were Python."""
    return _INLINE_ASM.sub(lambda inline: _LOCATION.sub("", inline[0]), ptx)


class TritonKernel:
    """What `from_triton` returns. Launch it as in Triton: `kernel[grid](x, n, BLOCK=256)`.

    A launch returns a `Completion`, and also takes the keyword `stream`. Constants may be left out.

    Attributes:
        spin_loops: The file and the line of each loop that has the deadline.
    """

    def __init__(
        self, compiled: Any, deadline: float | None, waits: bool, device: _native.Device | None
    ) -> None:
        if not hasattr(getattr(compiled, "src", None), "fn") or not hasattr(compiled, "asm"):
            raise TypeError(
                f"a {type(compiled).__name__} is not a compiled Triton kernel. "
                "Pass what `kernel.warmup(..., grid=...)` returns"
            )
        source = compiled.src
        metadata = compiled.metadata
        self._name: str = metadata.name
        self._names: list[str] = list(source.fn.arg_names)
        self._known = frozenset(self._names)
        scratch = [name for name in _SCRATCH if hasattr(metadata, f"{name}_size")]
        if any(getattr(metadata, f"{name}_size") for name in scratch):
            raise Unsupported(f"`{self._name}` needs scratch memory, which only Triton provides")
        if metadata.num_ctas != 1:
            raise Unsupported(
                f"`{self._name}` has num_ctas={metadata.num_ctas}; only 1 is supported"
            )

        self._constants = {self._name_at(path): value for path, value in source.constants.items()}
        self._passed = [name for name in self._names if name not in self._constants]
        self._signature = inspect.signature(source.fn.fn)
        self._scratch = (None,) * len(scratch)
        parameters = [self._declare(name, source.signature[name]) for name in self._passed]
        multiples = {
            self._name_at(path): value
            for path, attributes in source.attrs.items()
            for attribute, value in attributes
            if attribute == "tt.divisibility" and self._name_at(path) in self._passed
        }
        is_cooperative = getattr(metadata, "launch_cooperative_grid", False)
        module = load(_with_true_lines(compiled.asm["ptx"]), name=self._name, device=device)
        kernel = module.foreign(
            self._name,
            ", ".join(parameters + [f"void* {name}" for name in scratch]),
            waits=waits,
            cooperative=is_cooperative,
            dependent=getattr(metadata, "launch_pdl", False) and not is_cooperative,
            strided=True,
            multiples=multiples,
        )
        if kernel.why_unbounded:
            raise Unsupported(f"`{self._name}` cannot have deadlines, since {kernel.why_unbounded}")
        self.spin_loops = kernel.spin_loops
        mode = _native.Cooperative if is_cooperative else _native.Blocks
        threads = 32 * metadata.num_warps

        @functools.lru_cache(maxsize=256)
        def launcher(grid: Grid) -> Callable[..., _native.Completion]:
            config = mode(
                grid, threads, shared_memory=metadata.shared, deadline=deadline, bound_waits=True
            )
            return functools.partial(self._launch, kernel.plan(config))

        self._launcher = launcher

    def __getitem__(
        self, grid: Grid | Callable[[dict[str, Any]], Grid]
    ) -> Callable[..., _native.Completion]:
        """Plans a launch on that grid. A function is given the kernel's constants."""
        shape = grid(dict(self._constants)) if callable(grid) else grid
        return self._launcher(shape if isinstance(shape, int) else tuple(shape))

    def _name_at(self, path: tuple[int, ...]) -> str:
        if len(path) != 1:
            raise Unsupported(f"`{self._name}` takes a tuple, which is not supported")
        return self._names[path[0]]

    def _declare(self, name: str, triton_type: object) -> str:
        if isinstance(triton_type, str) and triton_type.startswith("*"):
            qualifier = "const " if triton_type.startswith("*k") else ""
            return f"{qualifier}{_C_TYPES.get(triton_type.lstrip('*k'), 'void')}* {name}"
        if isinstance(triton_type, str) and triton_type in _C_TYPES:
            return f"{_C_TYPES[triton_type]} {name}"
        raise Unsupported(f"`{self._name}` takes `{name}` as {triton_type}, which is not supported")

    def _launch(
        self,
        plan: "_native.Plan[_native.Completion]",
        /,
        *arguments: object,
        stream: "_native.AnyStream | None" = None,
        **keywords: object,
    ) -> _native.Completion:
        given = dict(zip(self._names, arguments), **keywords)
        if len(given) != len(arguments) + len(keywords) or not given.keys() <= self._known:
            raise self._error(f"its parameters are {', '.join(self._names)}")
        # Triton also compiles in an integer argument that was 1.
        for name, constant in self._constants.items():
            if name in given and given[name] is not constant and given[name] != constant:
                raise self._error(f"`{name}` is {given[name]}, but it was compiled for {constant}")
        values = [given[name] if name in given else self._default(name) for name in self._passed]
        return plan(*values, *self._scratch, stream=stream)

    def _default(self, name: str) -> object:
        default = self._signature.parameters[name].default
        if default is inspect.Parameter.empty:
            raise self._error(f"`{name}` is missing")
        return default

    def _error(self, reason: str) -> ArgumentError:
        error = ArgumentError(f"cannot launch `{self._name}`: {reason}")
        error.kernel = self._name
        return error


def from_triton(
    compiled: Any,
    *,
    deadline: float | None = None,
    waits: bool = False,
    device: _native.Device | None = None,
) -> TritonKernel:
    """Loads a compiled Triton kernel, so that a hung spin loop raises `Stalled` with its line.

    Triton compiles a kernel for the types, the alignments and the constants of its first arguments.
    A launch whose arguments differ in those raises `ArgumentError`.

    Args:
        compiled: What `kernel.warmup(..., grid=...)` or `triton.compile` returns.
        deadline: The seconds that any one wait may last. The default is 60.
        waits: As for `Module.foreign`. All its programs must then fit on the device at once.
        device: The default is the current one.

    Raises:
        Unsupported: It takes a tuple or a tensor descriptor, needs scratch memory or clusters,
            or has a spin loop that cannot be given a deadline.
    """
    return TritonKernel(compiled, deadline, waits, device)
