"""The runs of a trial on AMD."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from kernelscope.gemm.hipblaslt import tuning as hipblaslt
from kernelscope.gemm.hipblaslt.override import override_variables
from kernelscope.gemm.hipblaslt.served import count_overridden
from kernelscope.launch.program import ExitStatus
from kernelscope.optimization.trial import Routes, Run, Trial
from kernelscope.profile.capture import Capture
from kernelscope.recording.rocprofv3 import record_amd
from kernelscope.speedups.cublas.routing import Routing


@dataclass
class _Override:
    variables: dict[str, str]

    def routing(self) -> Routing:
        return Routing(mismatched=not self.variables)


@dataclass(frozen=True)
class AmdTrial(Trial):
    """rocprofv3 records, and hipBLASLt routes by its override file. Its log tells which solutions it took."""

    rocprofv3: Path

    @contextmanager
    def _recorded(
        self, name: str, tuning: Path | None, *, verify: bool, code: bool
    ) -> Iterator[tuple[Run, ExitStatus, Capture]]:
        ran: list[tuple[Run, ExitStatus]] = []

        def start(command: Sequence[str], variables: Mapping[str, str]) -> ExitStatus:
            ran.append(self._run(name, command, tuning, variables, lambda: False))
            self._checked(*ran[0])
            return ran[0][1]

        capture = record_amd(self.rocprofv3, self.command, None, run=start)
        run, ending = ran[0]
        if tuning:
            taken = count_overridden(capture, hipblaslt.read_tuning(tuning))
            routing = msgspec.structs.replace(run.routing, calls=len(capture.gemm_calls), rerouted=taken)
            run = replace(run, routing=routing)
        yield run, ending, capture

    def _routes(self, tuning: Path, *, verify: bool) -> AbstractContextManager[Routes]:
        return nullcontext(_Override(override_variables(tuning)))
