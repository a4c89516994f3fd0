"""Records hardware counters and PC samples on NVIDIA by running the program under Nsight Compute."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import msgspec

from kernelscope.core.environment import Environment
from kernelscope.core.errors import KernelscopeError
from kernelscope.core.programs import describe_exit
from kernelscope.launch.vendor import Vendor
from kernelscope.profile.capture import DISPATCHES, Capture, CaptureInfo
from kernelscope.profile.readers.ncu_report import convert_report, find_ncu
from kernelscope.profile.readers.ncu_samples import with_code_and_samples
from kernelscope.recording.recorder import CounterRequest, Start

# Sections, not metrics: each section knows its metrics' names on every GPU.
_SECTIONS = (
    "SpeedOfLight",
    "SpeedOfLight_RooflineChart",
    "SpeedOfLight_HierarchicalTensorRooflineChart",
    "ComputeWorkloadAnalysis",
    "MemoryWorkloadAnalysis",
    "MemoryWorkloadAnalysis_Tables",
    "SchedulerStats",
    "WarpStateStats",
    "InstructionStats",
    "LaunchStats",
    "Occupancy",
)
# The full set has these too.
_SAMPLE_SECTIONS = ("SourceCounters", "LaunchStats")
# The denominators that pooling needs, which sections leave out. All GPUs since Volta have them.
_WEIGHTS = (
    "lts__t_sectors.sum",
    "lts__t_sectors_lookup_hit.sum",
    "lts__t_sectors_lookup_miss.sum",
    "lts__t_sectors_op_read.sum",
    "lts__t_sectors_op_write.sum",
    "lts__cycles_elapsed.sum",
    "l1tex__t_sectors.sum",
    "l1tex__cycles_active.avg",
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
    "dram__cycles_elapsed.sum",
    "sm__cycles_elapsed.sum",
    "smsp__cycles_active.avg",
    "smsp__cycles_elapsed.avg",
)
_ADVICE = {
    "ERR_NVGPUCTRPERM": "Run as root, or load the driver with NVreg_RestrictProfilingToAdminUsers=0",
    "driver resource was unavailable": "Stop whatever else reads the counters, such as DCGM",
}
_REPLAY_NOTE = (
    "Nsight Compute ran each launch alone, replaying it as often as its counters needed and emptying the "
    "caches each time. For the times of a normal run, and the GEMM calls, record without {}."
)


def ncu_options(request: CounterRequest) -> list[str]:
    """Say what to collect."""
    # Locking the clocks needs more rights than reading counters, and a killed run leaves them locked.
    options = ["--target-processes", "all", "--clock-control", "none"]
    metrics = [name for name in request.names if name != "full"]
    sections = [*_SAMPLE_SECTIONS] if request.sample else []
    if "full" in request.names:
        options += ["--set", "full"]
        sections, metrics = [], [*metrics, *_WEIGHTS]
    elif not metrics and not request.only_sample:
        sections, metrics = [*_SECTIONS, *sections], [*_WEIGHTS]
    options += [word for section in dict.fromkeys(sections) for word in ("--section", section)]
    options += ["--metrics", ",".join(dict.fromkeys(["gpu__time_duration.sum", *metrics]))]
    if request.kernel:
        options += ["--kernel-name-base", "demangled", "--kernel-name", f"regex:{request.kernel}"]
    if request.launch_count:
        options += ["--launch-count", str(request.launch_count)]
    return options


@dataclass(frozen=True)
class Ncu:
    """Records counters or samples, with no GEMM calls. Only samples come with the code."""

    vendor: ClassVar[Vendor] = "NVIDIA"
    machine: Environment
    request: CounterRequest

    @contextmanager
    def record(
        self, command: Sequence[str], start: Start, scratch: Path, *, code: bool = True
    ) -> Iterator[Capture]:
        request, machine = self.request, self.machine
        ncu, flag = find_ncu(), "--sample" if request.only_sample else "--counters"
        if ncu is None:
            raise KernelscopeError(f"{flag} needs Nsight Compute. Install it, and put ncu on the PATH")
        with tempfile.TemporaryDirectory(prefix="kernelscope-ncu-") as name:
            folder = Path(name)
            # Without a suffix, ncu chooses one, and may compress the report.
            export = folder / ("report.ncu-rep" if request.sample else "report")
            files = ["--export", str(export), "--log-file", str(folder / "log")]
            status = start([str(ncu), *ncu_options(request), *files, *command], {}, None)
            log = (folder / "log").read_text(errors="replace") if (folder / "log").exists() else ""
            errors = [
                line for line in re.findall("==ERROR== (.*)", log) if "application returned" not in line
            ]
            advice = [text for sign, text in _ADVICE.items() if sign in log]
            report = next(folder.glob("report.ncu-rep*"), None)
            capture = convert_report(ncu, report, "mangled") if report else None
            if capture and report and request.sample:
                capture = with_code_and_samples(capture, report, folder)
            if capture is None or not capture.counters.replay:
                if errors or (status.code and "application returned" not in log and not status.interrupted):
                    said = " ".join(dict.fromkeys([*errors, *advice])) or f"it {describe_exit(status.code)}"
                    raise KernelscopeError(f"Nsight Compute collected no counters: {said}")
                notes: tuple[str, ...] = (
                    "No launch was profiled: the program ran no kernel, or none that --kernel matches.",
                )
                capture = Capture(CaptureInfo(source="Nsight Compute", notes=notes), DISPATCHES.empty_table())
            else:
                notes = (_REPLAY_NOTE.format(flag), *(capture.info.notes if request.sample else ()))
                if request.sample and not capture.samples:
                    notes += (
                        "There are no samples: the kernels ran too briefly, or this GPU cannot be sampled.",
                    )
            info = msgspec.structs.replace(
                capture.info,
                command=tuple(command),
                exit_code=status.shell_code,
                environment=msgspec.structs.replace(
                    machine, gpus=capture.info.environment.gpus or machine.gpus
                ),
                partial=bool(errors) or status.code < 0 or status.interrupted,
                notes=(*notes, *(f"Nsight Compute: {error}" for error in dict.fromkeys(errors))),
            )
            yield replace(capture, info=info)
