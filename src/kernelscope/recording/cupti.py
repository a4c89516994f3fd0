"""Records a CUDA program through the CUPTI agent."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import msgspec

from kernelscope.core.environment import Environment
from kernelscope.core.errors import KernelscopeError
from kernelscope.core.programs import describe_exit
from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.launch.build import injectable, preload_variables
from kernelscope.launch.program import ExitStatus
from kernelscope.launch.signals import postponing_signals
from kernelscope.launch.vendor import Vendor
from kernelscope.profile.arrays import text_codes
from kernelscope.profile.capture import Capture, CaptureInfo
from kernelscope.recording.assemble import assemble
from kernelscope.recording.host_events import with_ranks
from kernelscope.recording.python_context import PythonContext
from kernelscope.recording.recorder import Start, Window
from kernelscope.recording.spool import Spool, launcher_ranks, read_events, read_spools

# A little more than the agent gives the window's last kernels.
_WINDOW_GRACE_NS = 7 * 10**9

_TROUBLES = {
    "conflict": "another CUPTI user (torch.profiler, Nsight or the like) runs in the program and takes the "
    "records. CUPTI serves one at a time: turn the other off",
    "no-cupti": "no CUPTI library of CUDA 12 or 13 was found. Install the `nvidia` extra, or set CUDA_HOME",
    "failed": "CUPTI could not start: {}",
    "no-interposer": "LD_PRELOAD did not reach a process, so its GEMM calls are missing",
}


@dataclass(frozen=True)
class Cupti:
    """Records the run with our agent, GEMM calls with our interposer and, with `python`, PyTorch's context."""

    vendor: ClassVar[Vendor] = "NVIDIA"
    machine: Environment
    window: Window
    python: bool = False

    @contextmanager
    def record(
        self, command: Sequence[str], start: Start, scratch: Path, *, code: bool = True
    ) -> Iterator[Capture]:
        if other := os.environ.get("CUDA_INJECTION64_PATH"):
            raise KernelscopeError(
                f"another CUPTI user is already injected: CUDA_INJECTION64_PATH names {other}. "
                "CUPTI serves one at a time, so run kernelscope outside that tool"
            )
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".kernelscope-spool-", dir=scratch.absolute(), ignore_cleanup_errors=True
        ) as folder:
            recording, is_saved = _Recording(Path(folder), self.window, code, self.python), False

            def should_stop() -> bool:
                nonlocal is_saved
                if is_saved or not recording.is_over():
                    return False
                if save := self.window.keep_running:
                    save(recording.capture(command, None, self.machine))
                    is_saved = True
                return not is_saved

            status = start(command, recording.variables, should_stop)
            with postponing_signals():
                yield recording.capture(command, status, self.machine)


class _Recording:
    """One recording: gives the program's variables, then makes the Capture of what it left."""

    def __init__(self, folder: Path, window: Window, code: bool, python: bool) -> None:
        self._folder, self._window, self._code = folder / "processes", window, code
        self._folder.mkdir()
        self._context = PythonContext(folder / "reports") if python else None
        skip, duration = window.skip, window.duration
        self.variables = {
            **preload_variables(),
            "CUDA_INJECTION64_PATH": str(injectable("agent")),
            "NVTX_INJECTION64_PATH": str(injectable("agent")),
            "KERNELSCOPE_SPOOL": str(self._folder),
            "KERNELSCOPE_CUPTI": str(find_cuda_library("cupti") or ""),
            **({} if code else {"KERNELSCOPE_NO_CODE": "1"}),
            **(self._context.variables() if self._context else {}),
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

    def capture(self, command: Sequence[str], status: ExitStatus | None, machine: Environment) -> Capture:
        """Make the Capture. `status` is None while the program runs on."""
        spools = read_spools(self._folder)
        troubles = {
            _TROUBLES[mark].format(detail): None
            for spool in spools
            for mark, detail in spool.events.marks.items()
            if mark in _TROUBLES
        }
        cut = [
            s.pid for s in spools if "end" not in s.events.marks and len(s.dispatches["kernel"]) + s.dropped
        ]
        killed = status is not None and status.killed
        info = CaptureInfo(
            source="cupti",
            command=tuple(os.fsencode(word).decode(errors="replace") for word in command),
            exit_code=status.shell_code if status and not status.stopped else None,
            environment=machine,
            partial=bool(cut or troubles or killed),
            dropped_records=sum(spool.dropped for spool in spools),
        )
        ranks = launcher_ranks(spools) | (self._context.ranks() if self._context else {})
        capture = with_ranks(
            assemble(spools, info, self._context.torch_folders() if self._context else ()), ranks
        )
        notes = list(troubles)
        if killed and status:
            notes.append(f"the program {describe_exit(status.code)}, so its last dispatches may be missing")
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
        if self._context:
            kernels = text_codes(capture.dispatches["kernel"])[1]
            yield from self._context.notes(kernels, has_window=not self._window.is_whole_run)
        if len(capture.dispatches) or explained:
            return
        if not spools:
            yield "the program never touched the GPU: none of its processes started CUDA"
        elif not self._window.is_whole_run:
            yield "the program launched no kernel in the time that --skip and --duration chose"
        else:
            yield "the program started CUDA, but launched no kernel on the GPU"
