"""The runs of a trial on NVIDIA."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from kernelscope.core.environment import Environment
from kernelscope.gemm.cuda.tuning import read_tuning
from kernelscope.launch.program import ExitStatus
from kernelscope.optimization.trial import Routes, Run, Trial
from kernelscope.profile.capture import Capture
from kernelscope.recording.cupti import recorder
from kernelscope.speedups.cublas.routing import router


@dataclass(frozen=True)
class NvidiaTrial(Trial):
    """CUPTI records, and the interposer routes."""

    machine: Environment

    @contextmanager
    def _recorded(
        self, name: str, tuning: Path | None, *, verify: bool, code: bool
    ) -> Iterator[tuple[Run, ExitStatus, Capture]]:
        with recorder(self.logs.path / name, skip=self.skip, duration=self.duration, code=code) as recording:
            run, ending = self._run(
                name, self.command, tuning, recording.variables, recording.is_over, verify=verify
            )
            yield run, ending, recording.capture(self.command, ending, self.machine)

    def _routes(self, tuning: Path, *, verify: bool) -> AbstractContextManager[Routes]:
        return router(read_tuning(tuning), tuning, verify=verify)
