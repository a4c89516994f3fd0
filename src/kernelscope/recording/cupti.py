"""Records a CUDA program through the CUPTI agent."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from kernelscope.core.environment import Environment, this_machine
from kernelscope.core.errors import KernelscopeError
from kernelscope.core.programs import describe_exit
from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.launch.build import injectable, preload_variables
from kernelscope.launch.program import ExitStatus
from kernelscope.profile.capture import Capture, CaptureInfo
from kernelscope.recording.assemble import assemble
from kernelscope.recording.spool import Spool, read_events, read_spool

# A little more than the agent gives the window's last kernels.
_WINDOW_GRACE_NS = 7 * 10**9

_TROUBLES = {
    "conflict": "another CUPTI user (torch.profiler, Nsight or the like) runs in the program and takes the "
    "records. CUPTI serves one at a time: turn the other off",
    "no-cupti": "no CUPTI library of CUDA 12 or 13 was found. Install the `nvidia` extra, or set CUDA_HOME",
    "failed": "CUPTI could not start: {}",
    "no-interposer": "LD_PRELOAD did not reach a process, so its GEMM calls are missing",
}


def require_nvidia_gpu(purpose: str) -> Environment:
    """Describe this machine, which must have an NVIDIA GPU."""
    machine = this_machine()
    if not machine.gpus:
        raise KernelscopeError(
            f"{purpose} needs an NVIDIA GPU, and CUDA finds none here. "
            "Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
        )
    return machine


class Recorder:
    """One recording: gives the program's variables, then makes the Capture of what it left."""

    def __init__(self, folder: Path, *, skip: float, duration: float | None, code: bool) -> None:
        self._folder, self._code = folder, code
        self._skip, self._duration = skip, duration
        self.variables = {
            **preload_variables(),
            "CUDA_INJECTION64_PATH": str(injectable("agent")),
            "KERNELSCOPE_SPOOL": str(folder),
            "KERNELSCOPE_CUPTI": str(find_cuda_library("cupti") or ""),
            **({} if code else {"KERNELSCOPE_NO_CODE": "1"}),
        }
        opens = time.monotonic_ns() + round(skip * 1e9)
        self._closes = 0 if duration is None else opens + round(duration * 1e9)
        self.variables["KERNELSCOPE_OPENS_NS"] = str(opens if skip else 0)
        self.variables["KERNELSCOPE_CLOSES_NS"] = str(self._closes)

    def is_over(self) -> bool:
        """Tell whether the duration has passed, and every process has handed its records in."""
        late = time.monotonic_ns() - self._closes
        if not self._closes or late < 0:
            return False
        return late > _WINDOW_GRACE_NS or all("end" in read_events(p).marks for p in self._folder.iterdir())

    def capture(self, command: Sequence[str], ending: ExitStatus | None, machine: Environment) -> Capture:
        """Make the Capture. `ending` is None while the program runs on."""
        spools = [read_spool(folder) for folder in sorted(self._folder.iterdir())]
        troubles = {
            _TROUBLES[mark].format(detail): None
            for spool in spools
            for mark, detail in spool.events.marks.items()
            if mark in _TROUBLES
        }
        cut = [
            s.pid for s in spools if "end" not in s.events.marks and len(s.dispatches["kernel"]) + s.dropped
        ]
        killed = ending is not None and ending.killed
        info = CaptureInfo(
            source="cupti",
            command=tuple(os.fsencode(word).decode(errors="replace") for word in command),
            exit_code=ending.shell_code if ending and not ending.stopped else None,
            environment=machine,
            partial=bool(cut or troubles or killed),
            dropped_records=sum(spool.dropped for spool in spools),
        )
        capture = assemble(spools, info)
        notes = list(troubles)
        if killed and ending:
            notes.append(f"the program {describe_exit(ending.code)}, so its last dispatches may be missing")
        elif cut:
            notes.append(
                f"process {', '.join(map(str, cut))} did not exit cleanly, so dispatches may be missing"
            )
        notes += self._gaps(capture, spools, explained=bool(troubles))
        return replace(capture, info=msgspec.structs.replace(capture.info, notes=tuple(notes)))

    def _gaps(self, capture: Capture, spools: Sequence[Spool], *, explained: bool) -> Iterator[str]:
        if capture.info.dropped_records:
            yield f"dropped records: {capture.info.dropped_records:,} kernels were launched and have no dispatch"
        if any("refused" in spool.events.marks for spool in spools):
            yield (
                "another CUPTI user (torch.profiler or the like) runs in the program. CUPTI serves one at a "
                "time, so that one saw nothing of the GPU"
            )
        if self._code and (bare := capture.dispatches["code"].null_count):
            yield f"the code of {bare:,} dispatches was not delivered"
        if len(capture.dispatches) or explained:
            return
        if not spools:
            yield "the program never touched the GPU: none of its processes started CUDA"
        elif self._skip or self._duration is not None:
            yield "the program launched no kernel in the time that --skip and --duration chose"
        else:
            yield "the program started CUDA, but launched no kernel on the GPU"


@contextmanager
def recorder(
    beside: Path, *, skip: float = 0, duration: float | None = None, code: bool = True
) -> Iterator[Recorder]:
    """Prepare a recording whose spool, which can be large, lies beside the output."""
    if other := os.environ.get("CUDA_INJECTION64_PATH"):
        raise KernelscopeError(
            f"another CUPTI user is already injected: CUDA_INJECTION64_PATH names {other}. "
            "CUPTI serves one at a time, so run kernelscope outside that tool"
        )
    parent = beside.absolute().parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=".kernelscope-spool-", dir=parent, ignore_cleanup_errors=True
    ) as folder:
        yield Recorder(Path(folder), skip=skip, duration=duration, code=code)
