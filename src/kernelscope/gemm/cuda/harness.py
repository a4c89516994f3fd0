"""One Gemm's operands on the GPU, on which candidates are timed and checked."""

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property

from kernelscope.core.gemm import CublasCall, Gemm, dense_gemm
from kernelscope.gemm.cuda.accuracy import Accuracy
from kernelscope.gemm.cuda.candidates import Candidate, Refused
from kernelscope.gemm.cuda.cublas import Cublas, workspace_size
from kernelscope.gemm.cuda.device import Device
from kernelscope.gemm.cuda.executor import Executor, Operands
from kernelscope.gemm.cuda.layout import Matrix, Operand, ceil_div, matrices, round_up
from kernelscope.gemm.cuda.plan import KernelStep, Plan, literals
from kernelscope.gemm.cuda.validation import Regime
from kernelscope.gemm.cuda.wire import ACTIVATION_CODES, TYPE_CODES

Launch = Callable[[Operands], None]

# Not 1, so that a candidate that forgets one of them is caught.
_ALPHA, _BETA, _SCALE = 0.75, 0.5, 0.5
_POISON = 0xFF  # NaN in every type
_GUARD_BYTES = 4096
_MOST_CALLS = 40
# Streaming loads are evicted first, so what a kernel loads otherwise can outlast a rotation of a few L2s.
_BALLASTS_OF_WEIGHTS = 10
_FIRST_TIMING_NS = 120e3
_LONG_TIMING_NS = 6e6
_TOTALS = struct.Struct("=3d3Q")


@dataclass(frozen=True)
class Rig:
    """What the benches of all Gemms share. `harness` is the cubin of kernels/harness.cu."""

    device: Device
    cublas: Cublas
    executor: Executor
    harness: str
    scratch: int
    # Zeros, several times the L2's size.
    ballast: int
    ballast_bytes: int

    def kernel(self, name: str, *arguments: int, blocks: int = 1024) -> Callable[[], None]:
        """Give a function that launches one of the harness's kernels."""
        step = KernelStep(
            code=self.harness, name=name, grid=(blocks, 1, 1), threads=256, arguments=literals(*arguments)
        )
        launch, unused = self.executor.load(dense_gemm(1, 1, 1, "f32"), Plan((step,))), ctypes.c_float()
        address = ctypes.addressof
        return lambda: launch(
            Operands(stream=self.device.stream, alpha=address(unused), beta=address(unused))
        )


@dataclass(frozen=True)
class _Copies:
    """Copies of one operand with poison around them, enough to keep it out of the L2."""

    matrix: Matrix
    start: int
    pitch: int
    count: int

    def address(self, copy: int) -> int:
        return self.start + copy % self.count * self.pitch + _GUARD_BYTES + self.matrix.alignment % 16

    def layout(self, copy: int) -> tuple[int, ...]:
        x = self.matrix
        return self.address(copy), x.rows, x.columns, x.ld, x.stride, x.batch, TYPE_CODES[x.dtype]


class Bench:
    """The Judge of one Gemm. `default` is its plan where the program calls cuBLASLt; `lifetime` frees it."""

    def __init__(
        self,
        rig: Rig,
        gemm: Gemm,
        default: Plan | None,
        lifetime: ExitStack,
        blame: Callable[[str | None], None],
    ) -> None:
        self._rig, self._gemm, self._lifetime, self._blame = rig, gemm, lifetime, blame
        call = gemm.cublas or CublasCall()
        self._in_place = not gemm.beta_zero and not call.out_of_place
        self._copies = {name: self._allocate(name, matrix) for name, matrix in matrices(gemm).items()}
        self._small = self._memory(512)
        rig.device.upload(self._small, struct.pack("=f", _SCALE))
        code = "e" if gemm.compute_type == "f16" else "f"
        self._scalars = ctypes.create_string_buffer(
            b"".join(
                struct.pack(code, value).ljust(16, b"\0")
                for value in (_ALPHA, 0 if gemm.beta_zero else _BETA)
            )
        )
        self._workspace = self._memory(workspace_size(gemm))
        self._default = (
            rig.executor.load(gemm, default) if default else rig.cublas.default_call(gemm, self._workspace)
        )
        self._flush = rig.kernel("sweep", rig.ballast, rig.ballast_bytes // 16)
        self._interlude = rig.kernel("sweep", rig.ballast, 1, blocks=1)
        self._default(self._operands(None, 0, "chained"))
        with self._stopwatch(None, "chained", 2) as replay:
            self._best_ns = min(replay(), replay()) / 2
        self._first_calls = min(ceil_div(int(_FIRST_TIMING_NS), int(self._best_ns) + 1), 12)

    def first_time(self, candidate: Candidate) -> float | None:
        """Time a candidate briefly, and more briefly still if it is hopeless."""
        self._blame(candidate.name)
        try:
            with self._stopwatch(candidate, "chained", self._first_calls) as replay:
                ns = replay() / self._first_calls
                if ns < 1.5 * self._best_ns:
                    ns = min(replay(), replay()) / self._first_calls
        except Refused:
            return None
        self._best_ns = min(self._best_ns, ns)
        return ns

    def interleave(
        self, entrants: Sequence[Candidate | None], regime: Regime, rounds: int
    ) -> list[list[float]]:
        calls = max(min(int(_LONG_TIMING_NS / self._best_ns), _MOST_CALLS), 2)
        times: list[list[float]] = [[] for _ in entrants]
        with ExitStack() as graphs:
            replays = [graphs.enter_context(self._stopwatch(entrant, regime, calls)) for entrant in entrants]
            order = list(range(len(entrants)))
            # The first round warms up. Turning the order around cancels what one leaves to the next.
            for _ in range(rounds + 1):
                for place in order:
                    entrant = entrants[place]
                    self._blame(entrant.name if entrant else None)
                    times[place].append(replays[place]() / calls)
                order.reverse()
        self._blame(None)
        return [samples[1:] for samples in times]

    def check(self, entrant: Candidate | None) -> Accuracy:
        rig, output, totals = self._rig, self._copies["d"], self._small + 16
        self._blame(None)
        wanted, launch = self._reference, self._launcher(entrant)
        scratch_end = round_up(entrant.plan.scratch_bytes if entrant else 0, 4)
        self._blame(entrant.name if entrant else None)
        digests = set()
        for _ in range(3):
            rig.device.set_bytes(output.start, _POISON, output.pitch)
            rig.device.set_bytes(rig.scratch, _POISON, scratch_end + _GUARD_BYTES)
            rig.device.set_bytes(totals, 0, _TOTALS.size)
            if self._in_place:
                self._fill("c", output, 0)
            launch(self._operands(entrant, 0, "chained"))
            rig.kernel("compare", *output.layout(0), wanted, totals)()
            rig.kernel("count_spoiled", output.start, output.pitch // 4, totals)()
            rig.kernel("count_spoiled", rig.scratch + scratch_end, _GUARD_BYTES // 4, totals)()
            squares, norm, largest, not_finite, digest, spoiled = _TOTALS.unpack(
                rig.device.download(totals, _TOTALS.size)
            )
            digests.add((digest, not_finite, spoiled))
        self._blame(None)
        self._fill("d", output, 0)
        flaws = {
            "its output holds NaN or was not all written": not_finite,
            "it writes outside its output": spoiled,
            "its result changes from run to run": len(digests) > 1,
        }
        flaw = next((flaw for flaw, present in flaws.items() if present), None)
        typical = math.sqrt(norm / (self._gemm.m * self._gemm.n * self._gemm.batch)) or 1
        return Accuracy(math.sqrt(squares / (norm or 1)), largest / typical, flaw)

    @cached_property
    def _reference(self) -> int:
        gemm = self._gemm
        words = [gemm.m, gemm.n, gemm.k, gemm.batch, ACTIVATION_CODES[gemm.activation]]
        views: dict[Operand, str] = {"a": "mk", "b": "kn", "c": "mn", "bias": "mn"}
        for name, axes in views.items():
            copies = self._copies.get(name)
            x = copies.matrix if copies else None
            words += (
                [copies.address(0), TYPE_CODES[x.dtype], *map(x.step, axes), x.stride]
                if copies and x
                else [0] * 5
            )
        alpha = _ALPHA * _SCALE ** (bool(gemm.scale_a) + bool(gemm.scale_b))
        problem, wanted = self._small + 128, self._memory(4 * gemm.m * gemm.n * gemm.batch)
        self._rig.device.upload(problem, struct.pack("=25q2d", *words, alpha, 0 if gemm.beta_zero else _BETA))
        self._rig.kernel("reference", problem, wanted)()
        self._rig.device.wait()
        return wanted

    def _memory(self, size: int) -> int:
        return self._lifetime.enter_context(self._rig.device.memory(size))

    def _allocate(self, name: Operand, matrix: Matrix) -> _Copies:
        if name == "c" and self._gemm.beta_zero:
            return _Copies(matrix, 0, 0, 1)
        pitch = round_up(matrix.extent + 16, 256) + 2 * _GUARD_BYTES
        rotation = self._rig.ballast_bytes * (_BALLASTS_OF_WEIGHTS if name == "a" else 1)
        count = min(ceil_div(rotation, matrix.extent), _MOST_CALLS)
        copies = _Copies(matrix, self._memory(pitch * count), pitch, count)
        self._rig.device.set_bytes(copies.start, _POISON, pitch * count)
        for copy in range(count):
            self._fill(name, copies, copy)
        return copies

    def _fill(self, name: Operand, copies: _Copies, copy: int) -> None:
        # What is added to the product is as large as the product, so that a mistake in either shows.
        scale = 1 if name in ("a", "b") else math.isqrt(self._gemm.k)
        self._rig.kernel(
            "fill", *copies.layout(copy), int.from_bytes(name.encode(), "big") << 8 | copy, scale
        )()

    def _operands(self, entrant: Candidate | None, call: int, regime: Regime) -> Operands:
        at = {
            name: x.address(call if name == "a" or regime == "apart" else 0)
            for name, x in self._copies.items()
        }
        if self._in_place or self._gemm.beta_zero:
            at["c"] = at["d"]
        scalars = ctypes.addressof(self._scalars)
        return Operands(
            handle=self._rig.cublas.handle,
            stream=self._rig.device.stream,
            scale_a=self._small,
            scale_b=self._small,
            alpha=scalars,
            beta=scalars + 16,
            scratch=self._rig.scratch if entrant else self._workspace,
            **at,
        )

    def _launcher(self, entrant: Candidate | None) -> Launch:
        return self._rig.executor.load(self._gemm, entrant.plan) if entrant else self._default

    def _stopwatch(
        self, entrant: Candidate | None, regime: Regime, calls: int
    ) -> AbstractContextManager[Callable[[], float]]:
        launch = self._launcher(entrant)

        def work() -> None:
            for call in range(calls):
                launch(self._operands(entrant, call, regime))
                if regime == "apart":
                    self._interlude()

        return self._rig.device.stopwatch(self._flush, work)
