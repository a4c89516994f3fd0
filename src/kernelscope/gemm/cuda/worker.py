"""The process that touches the GPU: tunes one Gemm for each line that the supervisor sends."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.gemm import CublasCall, Gemm
from kernelscope.gemm.cuda.candidates import Candidate, Refused, Source
from kernelscope.gemm.cuda.compiler import Compiler
from kernelscope.gemm.cuda.cublas import Cublas
from kernelscope.gemm.cuda.device import Device, OutOfMemory
from kernelscope.gemm.cuda.executor import Executor
from kernelscope.gemm.cuda.harness import Bench, Rig
from kernelscope.gemm.cuda.local_search import Race
from kernelscope.gemm.cuda.messages import Finished, Job, Ready, Report, Running, Setup, Timed, Warned
from kernelscope.gemm.cuda.plan import Plan
from kernelscope.gemm.cuda.ranges import widen
from kernelscope.gemm.cuda.sources import SOURCES
from kernelscope.gemm.cuda.sources.context import Context
from kernelscope.gemm.cuda.sources.library import library_plan
from kernelscope.gemm.cuda.tuning import TunedGemm
from kernelscope.gemm.cuda.validation import hold_finals
from kernelscope.gemm.cuda.variants import Variants

SourceMaker = Callable[[Gemm, Context], Source]

_FINALISTS = 14
_RACE_SHARE = 0.75


class Worker:
    """Holds the GPU and the compilers for as long as `lifetime`."""

    def __init__(self, setup: Setup, lifetime: ExitStack, tell: Callable[[Report], None]) -> None:
        self._setup, self._tell = setup, tell
        self._compiler = lifetime.enter_context(closing(Compiler(setup.gpu.arch)))
        harness = self._compiler.submit("harness.cu", {})
        device = Device(setup.device)
        cublas = Cublas(Path(setup.library), device.stream)
        ballast_bytes = 3 * device.l2_bytes
        self.rig = Rig(
            device=device,
            cublas=cublas,
            executor=Executor(setup.interposer, cublas.major, setup.gpu),
            harness=harness.result().code,
            scratch=lifetime.enter_context(device.memory(setup.scratch_limit + (1 << 20))),
            ballast=lifetime.enter_context(device.memory(ballast_bytes)),
            ballast_bytes=ballast_bytes,
        )
        device.set_bytes(self.rig.ballast, 0, ballast_bytes)

    def context(self, lifetime: ExitStack) -> Context:
        """Make what sources draw on, good for as long as `lifetime`."""
        return Context(
            compiler=self._compiler,
            variants=cache(lambda gemm: Variants(gemm, self.rig.cublas, self.rig.executor, lifetime)),
            warn=lambda message: self._tell(Warned(message)),
            sm_count=self._setup.gpu.compute_units or 1,
            shared_limit=self.rig.device.shared_limit,
            scratch_limit=self._setup.scratch_limit,
        )

    def bench(self, gemm: Gemm, context: Context, lifetime: ExitStack) -> Bench:
        """Put a Gemm's operands on the GPU."""
        return Bench(
            self.rig, gemm, _default_plan(gemm, context), lifetime, lambda name: self._tell(Running(name))
        )

    def search(self, job: Job, makers: Sequence[SourceMaker]) -> TunedGemm:
        """Race the sources' candidates, and hold the finals."""
        try:
            with ExitStack() as lifetime:
                context = replace(self.context(lifetime), elastic=bool(job.least_n), hints=job.hints)
                sources = [make(job.gemm, context) for make in makers]
                bench = self.bench(job.gemm, context, lifetime)

                def measure(candidate: Candidate) -> float | None:
                    if candidate.name in job.known:
                        return job.known[candidate.name]
                    ns = bench.first_time(candidate)
                    self._tell(Timed(candidate.name, ns and round(ns)))
                    return ns

                race = Race(sources, measure)
                race.run(job.seconds * _RACE_SHARE)
                tuned = hold_finals(job.gemm, race.finalists(_FINALISTS), bench)
            tuned = msgspec.structs.replace(tuned, candidates=len(race.tried))
            return widen(tuned, job.least_n, self._judge) if job.least_n else tuned
        except (OutOfMemory, Refused) as error:
            return TunedGemm(gemm=job.gemm, note=str(error), settled=isinstance(error, Refused))

    @contextmanager
    def _judge(self, gemm: Gemm) -> Iterator[Bench]:
        with ExitStack() as lifetime:
            yield self.bench(gemm, self.context(lifetime), lifetime)


def _default_plan(gemm: Gemm, context: Context) -> Plan | None:
    """A program that calls cuBLASLt directly takes its first suggestion."""
    call = gemm.cublas or CublasCall()
    if call.api == "cublas":
        return None
    suggestions = context.variants(gemm).suggestions(call.workspace_bytes, exact=False)
    if not suggestions:
        raise Refused("cuBLASLt has no algorithm for the call")
    return library_plan(gemm, suggestions[0])


def serve(makers: Sequence[SourceMaker] = SOURCES) -> None:
    """Answer the supervisor until it closes the pipe."""
    # Libraries may print, so the reports get a descriptor of their own.
    reports = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)

    def tell(report: Report) -> None:
        reports.write(msgspec.json.encode(report) + b"\n")

    with ExitStack() as lifetime:
        try:
            worker = Worker(msgspec.json.decode(sys.stdin.readline(), type=Setup), lifetime, tell)
            tell(Ready(worker.rig.cublas.version))
            for line in sys.stdin:
                tell(Finished(worker.search(msgspec.json.decode(line, type=Job), makers)))
        except KernelscopeError as error:
            raise SystemExit(str(error)) from None
