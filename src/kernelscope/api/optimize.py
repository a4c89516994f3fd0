"""The main job: record a program, tune its GEMMs, run it with and without the tuning, and report."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import msgspec

from kernelscope.advice.evidence import gather_evidence
from kernelscope.api.isa import open_isa
from kernelscope.api.optimize_amd import Amd, check_named, read_named
from kernelscope.api.optimize_nvidia import Nvidia
from kernelscope.api.tuning import open_tuning
from kernelscope.core.comparison import Better
from kernelscope.core.errors import InputError, Progress, silent
from kernelscope.core.files import StrPath, as_paths
from kernelscope.core.outputs import Folder
from kernelscope.gemm.cuda.ranges import Rows, check_rows
from kernelscope.isa.codec import Codec
from kernelscope.launch.metric import Metric
from kernelscope.launch.outcome import FORMAT, MANIFEST, Optimization, Search
from kernelscope.launch.program import check_program
from kernelscope.launch.trial import Run, Trial, compare_gpu_time, measure
from kernelscope.launch.trial_amd import AmdTrial
from kernelscope.launch.trial_nvidia import NvidiaTrial
from kernelscope.launch.tuned import Routing
from kernelscope.launch.vendor import choose_vendor
from kernelscope.profile import capture as stored_capture
from kernelscope.profile.findings import summarise
from kernelscope.profile.selection import Filters
from kernelscope.profile.study import study_profile
from kernelscope.report import units
from kernelscope.report.optimization import optimization_page
from kernelscope.report.page import PAGE_MARK

# The figure that decides gets `runs` pairs. The other needs only enough for an interval.
_SECOND_FIGURE_PAIRS = 3
PAGE = "report.html"


class Vendor(Protocol):
    """What differs between NVIDIA and AMD. Making one refuses what would fail after the first run."""

    @property
    def trial(self) -> Trial: ...

    @property
    def verifies(self) -> bool: ...

    def search(self, first: Run, budget: float | None, progress: Progress) -> Search: ...

    def warnings(self, routing: Routing) -> Iterator[str]: ...


def optimize(
    command: Sequence[str],
    output: StrPath = "kernelscope-out",
    *,
    runs: int = 5,
    metric: str | None = None,
    better: Better | None = None,
    budget: float | None = None,
    scratch_mib: int = 256,
    rows: Rows = "auto",
    skip: float = 0,
    duration: float | None = None,
    library: StrPath | Sequence[StrPath] = (),
    spec: StrPath | None = None,
    progress: Progress = silent,
) -> Optimization:
    """Make a program's GEMMs faster and measure the gain. Writes report.html, tuning/ and capture/ to `output`.

    The program runs up to 8 + 2 x `runs` times. `metric` is a regular expression for a figure that it prints.
    On AMD, `library` is the rocBLAS or hipBLASLt that it loads, where that is not the installed one.
    With an ISA `spec`, the report shows each instruction's encoding.
    """
    folder = Path(output)
    check_program(command)
    if runs < 2:
        raise InputError("--runs must be at least 2: one pair of runs gives no interval")
    check_rows(rows)
    figure = Metric(metric) if metric else None
    check_folder(folder)
    codec = open_isa(spec) if spec else None
    logs = Folder(folder).inner("runs", trusted=stored_capture.is_capture(folder / "capture"))
    vendor: Vendor
    if isinstance(machine := choose_vendor("optimize"), Path):
        if spec:
            raise InputError("--spec is for NVIDIA's instructions, and this machine records on AMD")
        vendor = Amd(AmdTrial(command, logs, skip, duration, machine), folder, as_paths(library))
    else:
        if library:
            raise InputError("--library is for AMD. On NVIDIA, the capture holds the code that ran")
        vendor = Nvidia(NvidiaTrial(command, logs, skip, duration, machine), folder, scratch_mib, rows)
    trial = vendor.trial

    pairs = runs + min(runs, _SECOND_FIGURE_PAIRS)
    progress(
        f"The program will run up to {1 + vendor.verifies + 2 * pairs} times: once to record, "
        f"{'once to verify, ' * vendor.verifies}and {pairs} times each with and without the tuning (--runs). "
        f"Its side effects repeat. Its output goes to {logs.path}."
    )
    progress("Recording")
    first = trial.record("record", keep=folder / "capture")
    if figure:
        value = figure.read(first.log, stopped=first.stopped)
        better = better or figure.direction(first.log, stopped=first.stopped)
        progress(f"The metric is {units.figure(value)}, and {better} is better (--better)")
    search = vendor.search(first, budget, progress)
    result = Optimization()
    if search.has_winners:
        result = _compare(vendor, folder / "tuning", runs, figure, better, progress)
    result = msgspec.structs.replace(
        result,
        notes=tuple(dict.fromkeys([*first.troubles, *search.notes, *result.notes])),
        searched=search.searched,
        tensile_configs=search.tensile_configs,
    )
    Folder(folder).write(MANIFEST, FORMAT.encode(result))
    write_report(folder, folder / PAGE, codec=codec)
    return result


def check_folder(folder: Path) -> None:
    """Refuse, before the program runs, a folder in which a job would replace what is not ours."""
    managed = Folder(folder)
    managed.check_writable()
    managed.check(PAGE, PAGE_MARK)
    managed.check(MANIFEST, FORMAT.mark)
    check_named(managed)
    for name in ("capture", "tuning", "runs"):
        managed.inner(name).check_writable()
    stored_capture.check_output(folder / "capture")


def write_report(folder: Path, page: Path, notice: str = "", *, codec: Codec | None = None) -> None:
    """Make the page of an `optimize` folder."""
    result, study = FORMAT.read(folder / MANIFEST), study_profile(folder / "capture", Filters())
    tuning = open_tuning(folder / "tuning") if result.searched else None
    helps = result.speedup.verdict in ("better", "unclear")
    evidence = gather_evidence(study, summarise(study), tuning, tuning_helps=helps, calls=read_named(folder))
    text = optimization_page(page.parent, result, study.capture.info, evidence, notice, codec)
    Folder(page.parent).write(page.name, text)


def _take_turns(
    run: Callable[[str, Path | None], Run], kind: str, pairs: int, tuning: Path, progress: Progress
) -> tuple[list[Run], list[Run]]:
    before: list[Run] = []
    after: list[Run] = []
    for pair in range(pairs):
        # Taking turns at going first cancels what a run leaves to the next, such as a warm card.
        for tuned in (False, True) if pair % 2 == 0 else (True, False):
            progress(
                f"Comparing {kind} runs, pair {pair + 1} of {pairs}", len(before) + len(after), 2 * pairs
            )
            name = f"{kind}-{pair + 1}-{'after' if tuned else 'before'}"
            (after if tuned else before).append(run(name, tuning if tuned else None))
    return before, after


def _compare(
    vendor: Vendor, tuning: Path, runs: int, figure: Metric | None, better: Better | None, progress: Progress
) -> Optimization:
    trial, fewer = vendor.trial, min(runs, _SECOND_FIGURE_PAIRS)
    before, after = _take_turns(trial.record, "recorded", fewer if figure else runs, tuning, progress)
    gpu_time, wall_time, metric = compare_gpu_time(before, after), None, None
    if figure or not any(run.stopped for run in before + after):
        plain = _take_turns(trial.time, "plain", runs if figure else fewer, tuning, progress)
        if not any(run.stopped for side in plain for run in side):
            times = [[run.wall_ns for run in side] for side in plain]
            wall_time = measure("wall time", times[0], times[1])
        if figure and better:
            values = [[figure.read(run.log, stopped=run.stopped) for run in side] for side in plain]
            metric = measure("the program's metric", values[0], values[1], better)
    return Optimization(
        speedup=(metric or gpu_time).speedup,
        gpu_time=gpu_time,
        wall_time=wall_time,
        metric=metric,
        routing=after[-1].routing,
        notes=(
            *(trouble for run in before + after for trouble in run.troubles),
            *vendor.warnings(after[-1].routing),
        ),
    )
