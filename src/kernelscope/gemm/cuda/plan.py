"""A plan: the launches that take the place of one GEMM call."""

from typing import Annotated, Literal

import msgspec

from kernelscope.core.gemm import Gemm, Size

Base = Literal["a", "b", "c", "d", "bias", "scratch", "literal", "alpha", "beta", "n"]
# The call's value of that name, plus so many bytes.
Argument = tuple[Base, Size]

Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]

OPERANDS: tuple[Argument, ...] = (("a", 0), ("b", 0), ("c", 0), ("d", 0), ("bias", 0))


class LibraryStep(msgspec.Struct, frozen=True, kw_only=True, tag="cublaslt"):
    """A cuBLASLt call. Its arguments are A, B, C, D, the bias and the workspace."""

    gemm: Gemm
    # The bytes of a cublasLtMatmulAlgo_t, which hold for one version of the library.
    algo: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{128}$")]
    workspace_bytes: Size
    arguments: Annotated[tuple[Argument, ...], msgspec.Meta(min_length=6, max_length=6)]


class TensorMap(msgspec.Struct, frozen=True, kw_only=True, array_like=True):
    """A TMA tensor map of `items` 16-bit matrices, with boxes of 64 rows. `pitch` and `stride` are in bytes."""

    start: Argument
    rows: Size
    columns: Argument
    items: Size
    pitch: Size
    stride: Size
    box_columns: Size


class KernelStep(msgspec.Struct, frozen=True, kw_only=True, tag="kernel"):
    """A launch of a kernel of ours. `code` is the SHA-256 of its cubin."""

    code: Digest
    name: Annotated[str, msgspec.Meta(pattern="^[A-Za-z0-9_]{1,63}$")]
    grid: tuple[Size, Size, Size]
    threads: Size
    shared_bytes: Size = 0
    # Launch it with programmatic dependent launch (PDL): it calls pdl_wait itself.
    overlaps: bool = False
    # If there are any, they make up a first argument.
    maps: Annotated[tuple[TensorMap, ...], msgspec.Meta(max_length=65)] = ()
    arguments: Annotated[tuple[Argument, ...], msgspec.Meta(max_length=20)]


PlanStep = LibraryStep | KernelStep


class Plan(msgspec.Struct, frozen=True):
    """Steps to run in order on the call's stream.

    With `least_n`, it also serves calls with a smaller n than its Gemm's: every cuBLASLt step takes the
    call's n, and kernels have it as an argument. Grids and scratch stay as they are.
    """

    steps: Annotated[tuple[PlanStep, ...], msgspec.Meta(min_length=1)]
    scratch_bytes: Size = 0
    least_n: Size | None = None

    @property
    def codes(self) -> set[str]:
        """The cubins that the plan launches."""
        return {step.code for step in self.steps if isinstance(step, KernelStep)}


def literals(*values: int) -> tuple[Argument, ...]:
    """Make arguments of plain numbers."""
    return tuple(("literal", value) for value in values)
