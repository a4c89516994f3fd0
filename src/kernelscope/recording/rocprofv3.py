"""Records on AMD with rocprofv3: a run for the trace and the GEMM logs, and one for each counter set."""

import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import msgspec
import numpy as np
import pyarrow as pa

from kernelscope.binary.demangle import demangle
from kernelscope.core import programs
from kernelscope.core.environment import this_machine
from kernelscope.core.errors import InputError, KernelscopeError, Progress
from kernelscope.core.kernel import bare_name
from kernelscope.gemm.hipblaslt.logged_calls import Log, add_logged_calls
from kernelscope.launch.build import find_compiler
from kernelscope.launch.vendor import Vendor
from kernelscope.profile.arrays import text_codes
from kernelscope.profile.capture import DISPATCHES, Capture, CaptureInfo
from kernelscope.profile.counters import Counters
from kernelscope.profile.readers import read_profile
from kernelscope.recording.counter_passes import plan_passes, wanted_counters
from kernelscope.recording.host_events import read_host_events, with_host_events, with_ranks
from kernelscope.recording.python_context import PythonContext
from kernelscope.recording.recorder import CounterRequest, Start
from kernelscope.recording.spool import launcher_ranks, read_spools

# std::regex takes at most 100,000 states, about one a character.
_MAX_PATTERN = 60_000
_WHOLE_RUN = ("--memory-copy-trace", "--hip-runtime-trace", "--marker-trace", "--rccl-trace")


@dataclass(frozen=True)
class Rocprofv3:
    """Runs a program once for the trace, and as often again as the counters need."""

    vendor: ClassVar[Vendor] = "AMD"
    tool: Path
    request: CounterRequest | None
    progress: Progress
    python: bool = False

    @contextmanager
    def record(
        self, command: Sequence[str], start: Start, scratch: Path, *, code: bool = True
    ) -> Iterator[Capture]:
        tool, request, progress = self.tool, self.request, self.progress
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".kernelscope-rocprofv3-", dir=scratch.absolute(), ignore_cleanup_errors=True
        ) as name:
            runs, logs = Path(name) / "runs", Path(name) / "logs"
            logs.mkdir()

            def under(options: Sequence[str], folder: str) -> list[str]:
                files = [
                    "--output-format",
                    "csv",
                    "--output-directory",
                    str(runs / folder),
                    "--output-file",
                    "%pid%",
                ]
                return [str(tool), *options, "--mangled-kernels", *files, "--", *command]

            # With counters, the reader joins several runs and keeps only their kernels.
            traces = ["--kernel-trace", *(() if request else _WHOLE_RUN)]
            python = _PythonEvents(Path(name)) if self.python and find_compiler() else None
            variables = _log_variables(logs) | (python.variables() if python else {})
            status = start(under(traces, "trace"), variables, None)
            notes, partial = [], status.code < 0 or status.interrupted
            if not any(runs.glob("trace/**/*kernel_trace.csv")):
                if status.code:
                    raise KernelscopeError(
                        f"rocprofv3 wrote no trace, and {programs.describe_exit(status.code)}"
                    )
                capture = Capture(
                    CaptureInfo(source="", notes=("The program ran no kernel.",)), DISPATCHES.empty_table()
                )
            else:
                capture = read_profile(runs, one_run=True)
            if request and len(capture.dispatches) and (status.code or partial):
                notes.append("The program failed or was stopped, so it was not run again for the counters.")
            elif request and len(capture.dispatches):
                passes, filters = _plan(tool, capture, request), _filters(request, capture, notes)
                for number, counters in enumerate(passes, 1):
                    progress(f"collecting counters: pass {number} of {len(passes)}")
                    folder = f"pass{number:03}"
                    again = start(under(["--pmc", *counters, *filters], folder), {}, None)
                    if again.code or again.interrupted:
                        for file in (runs / folder).glob("**/*.csv"):
                            file.unlink()
                        how = programs.describe_exit(again.code)
                        notes.append(
                            f"Pass {number} of {len(passes)} {how}, so it and later ones are missing."
                        )
                        partial = True
                        break
                capture = read_profile(runs, one_run=True)
            dispatches = _with_symbol_names(capture.dispatches)
            if len(dispatches["process"].unique()) > 1:
                # Each process numbers its dispatches from 1.
                dispatches = dispatches.set_column(0, "id", pa.array(np.arange(1, len(dispatches) + 1)))
            capture = add_logged_calls(replace(capture, dispatches=dispatches), _logs_in(logs))
            if python:
                capture = python.added_to(capture)
                notes += python.context.notes(text_codes(dispatches["kernel"])[1])
            elif self.python:
                notes.append("No C compiler was found, so PyTorch's operators and source lines are missing.")
            # The files go with this folder.
            values = capture.counters.read(list(capture.counters.replay))
        info = msgspec.structs.replace(
            capture.info,
            source="rocprofv3",
            command=tuple(command),
            exit_code=status.shell_code,
            environment=msgspec.structs.replace(this_machine(), gpus=capture.info.environment.gpus),
            partial=partial,
            notes=(*capture.info.notes, *notes),
        )
        yield replace(
            capture,
            info=info,
            counters=Counters(capture.counters.replay, lambda names: {name: values[name] for name in names}),
        )


class _PythonEvents:
    """Has the agent take the PyTorch plugin's events, beside rocprofv3's own."""

    def __init__(self, folder: Path) -> None:
        self.context, self._spools = (
            PythonContext(folder / "reports", without_cupti=True),
            folder / "processes",
        )
        self._spools.mkdir()

    def variables(self) -> dict[str, str]:
        return {"KERNELSCOPE_SPOOL": str(self._spools), **self.context.variables()}

    def added_to(self, capture: Capture) -> Capture:
        spools = read_spools(self._spools)
        # rocprofv3's clock also counts the time that the machine was suspended.
        origin = time.monotonic_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        hidden = self.context.torch_folders()
        hosts = [read_host_events(spool.folder, spool.pid, origin, hidden) for spool in spools]
        return with_ranks(with_host_events(capture, hosts), launcher_ranks(spools) | self.context.ranks())


def _log_variables(folder: Path) -> dict[str, str]:
    """Have both libraries log each call as a bench command line. hipBLASLt puts the pid for %i."""
    return {
        "HIPBLASLT_LOG_MASK": "32",
        "HIPBLASLT_LOG_FILE": str(folder / "hipblaslt_%i.log"),
        "ROCBLAS_LAYER": "2",
        "ROCBLAS_LOG_BENCH_PATH": str(folder / "rocblas.log"),
    }


def _logs_in(folder: Path) -> list[Log]:
    return [Log(path, path.name.startswith("hipblaslt"), _pid(path)) for path in sorted(folder.iterdir())]


def _pid(path: Path) -> int | None:
    found = re.search(r"\d+", path.name)
    return int(found[0]) if found else None


def _plan(tool: Path, trace: Capture, request: CounterRequest) -> list[list[str]]:
    gpus = trace.info.environment.gpus
    if not gpus:
        raise KernelscopeError("rocprofv3 did not name the GPU, so its counters are unknown. Update ROCm")
    # Some versions print the list, and some write it into the working folder.
    with tempfile.TemporaryDirectory() as name:
        listing = programs.run([tool, "--list-avail"], cwd=Path(name), check=False).stdout
        listing += "".join(f.read_text(errors="replace") for f in Path(name).rglob("*") if f.is_file())
    words = set(re.findall(r"\w+", listing))
    passes = plan_passes(wanted_counters(gpus[0].arch, request.names, words if "SQ_WAVES" in words else ()))
    if not passes:
        raise InputError(f"{gpus[0].arch} has no counters for {', '.join(request.names) or 'our metrics'}")
    return passes


def _filters(request: CounterRequest, trace: Capture, notes: list[str]) -> list[str]:
    pattern = request.kernel and _for_mangled_names(request.kernel, trace)
    if pattern and len(pattern) > _MAX_PATTERN:
        notes.append("-k matches more kernels than rocprofv3's filter can name, so all have counters.")
        pattern = None
    options = [f"--kernel-include-regex={pattern}"] if pattern else []
    return options + (
        ["--kernel-iteration-range", f"[1-{request.launch_count}]"] if request.launch_count else []
    )


def _for_mangled_names(pattern: str, trace: Capture) -> str:
    """Add the symbols whose C++ names match: under --mangled-kernels, rocprofv3 filters by symbol."""
    try:
        search = re.compile(pattern).search
    except re.error:  # it may still be valid as rocprofv3 reads it
        return pattern
    symbols = dict.fromkeys(map(bare_name, text_codes(trace.dispatches["kernel"])[1]))
    hidden = (name for name in symbols if search(demangle(name)) and not search(name))
    return "|".join([pattern, *(f"^{re.escape(name)}" for name in hidden)])


def _with_symbol_names(dispatches: pa.Table) -> pa.Table:
    if not len(dispatches):
        return dispatches
    codes, names = text_codes(dispatches["kernel"])
    column = pa.array([bare_name(name) for name in names]).dictionary_encode().take(codes)
    return dispatches.set_column(dispatches.schema.get_field_index("kernel"), "kernel", column)
