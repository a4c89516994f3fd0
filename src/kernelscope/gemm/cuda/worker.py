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
from kernelscope.gemm.cuda.harness import GpuState, Harness
from kernelscope.gemm.cuda.local_search import LocalSearch
from kernelscope.gemm.cuda.messages import Finished, Job, Ready, Report, Running, Setup, Timed, Warned
from kernelscope.gemm.cuda.plan import Plan
from kernelscope.gemm.cuda.ranges import widen
from kernelscope.gemm.cuda.sources import SOURCES
from kernelscope.gemm.cuda.sources.context import Context
from kernelscope.gemm.cuda.sources.library import library_plan
from kernelscope.gemm.cuda.tuning import TunedGemm
from kernelscope.gemm.cuda.validation import choose_winner
from kernelscope.gemm.cuda.variants import Variants

SourceMaker = Callable[[Gemm, Context], Source]

_FINALISTS = 14
_LOCAL_SEARCH_FRACTION = 0.75  # of a job's time
_FLUSH_L2_MULTIPLE = 3


class Worker:
    """Holds the GPU and the compilers for as long as `lifetime`."""

    def __init__(self, setup: Setup, lifetime: ExitStack, send: Callable[[Report], None]) -> None:
        self._setup, self._send = setup, send
        self._compiler = lifetime.enter_context(closing(Compiler(setup.gpu.arch)))
        kernels = self._compiler.submit("harness.cu", {})
        device = Device(setup.device)
        cublas = Cublas(Path(setup.library), device.stream)
        flush_bytes = _FLUSH_L2_MULTIPLE * device.l2_bytes
        self.gpu = GpuState(
            device=device,
            cublas=cublas,
            executor=Executor(setup.interposer, cublas.major, setup.gpu),
            code=kernels.result().code,
            scratch=lifetime.enter_context(device.memory(setup.scratch_limit + (1 << 20))),
            flush_buffer=lifetime.enter_context(device.memory(flush_bytes)),
            flush_bytes=flush_bytes,
        )
        device.set_bytes(self.gpu.flush_buffer, 0, flush_bytes)

    def context(self, lifetime: ExitStack) -> Context:
        """Make the sources' Context, valid for as long as `lifetime`."""
        return Context(
            compiler=self._compiler,
            variants=cache(lambda gemm: Variants(gemm, self.gpu.cublas, self.gpu.executor, lifetime)),
            warn=lambda message: self._send(Warned(message)),
            sm_count=self._setup.gpu.compute_units or 1,
            shared_limit=self.gpu.device.shared_limit,
            scratch_limit=self._setup.scratch_limit,
        )

    def harness(self, gemm: Gemm, context: Context, lifetime: ExitStack) -> Harness:
        """Put a Gemm's operands on the GPU."""
        default = _default_plan(gemm, context)
        return Harness(self.gpu, gemm, default, lifetime, lambda name: self._send(Running(name)))

    def search(self, job: Job, makers: Sequence[SourceMaker]) -> TunedGemm:
        """Search the sources' candidates, and validate the fastest."""
        try:
            with ExitStack() as lifetime:
                context = replace(self.context(lifetime), dynamic_n=bool(job.least_n), hints=job.hints)
                sources = [make(job.gemm, context) for make in makers]
                harness = self.harness(job.gemm, context, lifetime)

                def measure(candidate: Candidate) -> float | None:
                    if candidate.name in job.known:
                        return job.known[candidate.name]
                    ns = harness.quick_time(candidate)
                    self._send(Timed(candidate.name, ns and round(ns)))
                    return ns

                search = LocalSearch(sources, measure)
                search.run(job.seconds * _LOCAL_SEARCH_FRACTION)
                finalists = search.finalists(_FINALISTS)
                tuned = choose_winner(job.gemm, finalists, harness, with_runner_up=not job.least_n)
            tuned = msgspec.structs.replace(tuned, candidates=len(search.tried))
            return widen(tuned, job.least_n, self._evaluator) if job.least_n else tuned
        except (OutOfMemory, Refused) as error:
            return TunedGemm(gemm=job.gemm, note=str(error), settled=isinstance(error, Refused))

    @contextmanager
    def _evaluator(self, gemm: Gemm) -> Iterator[Harness]:
        with ExitStack() as lifetime:
            yield self.harness(gemm, self.context(lifetime), lifetime)


def _default_plan(gemm: Gemm, context: Context) -> Plan | None:
    """A program that calls cuBLASLt directly takes its heuristic's first result."""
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

    def send(report: Report) -> None:
        reports.write(msgspec.json.encode(report) + b"\n")

    with ExitStack() as lifetime:
        try:
            worker = Worker(msgspec.json.decode(sys.stdin.readline(), type=Setup), lifetime, send)
            send(Ready(worker.gpu.cublas.version))
            for line in sys.stdin:
                send(Finished(worker.search(msgspec.json.decode(line, type=Job), makers)))
        except KernelscopeError as error:
            raise SystemExit(str(error)) from None
