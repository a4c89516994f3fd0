"""The result of `optimize`, on a terminal and as a page."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from kernelscope.advice.evidence import gather_evidence
from kernelscope.core.outputs import Folder
from kernelscope.gemm.call import KERNELS_FILE, KERNELS_FORMAT
from kernelscope.gemm.tuning_folder import is_tuning
from kernelscope.isa.codec import Codec
from kernelscope.optimization.result import FORMAT, MANIFEST, Measure, Optimization
from kernelscope.profile.findings import summarise
from kernelscope.profile.selection import Filters
from kernelscope.profile.study import study_profile
from kernelscope.report.analysis_page import analysis_page
from kernelscope.report.terminal import print_table, say
from kernelscope.report.units import duration, figure, interval, times
from kernelscope.speedups.table import open_gemm_tuning

PAGE = "report.html"
_WIDE = 1.25


def headline(result: Optimization) -> str:
    """Put the verdict into one sentence."""
    if not result.searched:
        return "Not tuned: no search could run"
    if not result.measures:
        return "No gain: no faster way to run a GEMM was found"
    ratio, basis = result.speedup.ratio, result.measures[0].name
    return {
        "better": f"{ratio:.2f} times faster by {basis}",
        "worse": f"No gain: {1 / ratio:.2f} times slower by {basis}",
        "same": f"No gain: the same within 1% by {basis}",
        "unclear": f"No proven gain by {basis}: the runs vary too much",
    }[result.speedup.verdict]


def print_optimization(result: Optimization, folder: Path, command: Sequence[str] = ()) -> None:
    """Print the measures, the verdict, and how to keep the gain."""
    rows = [
        (
            measure.name,
            *(_figure(result, measure, geometric_mean(side)) for side in (measure.before, measure.after)),
            times(measure.speedup.ratio),
            interval(measure.speedup),
            measure.speedup.verdict,
        )
        for measure in result.measures
    ]
    if rows:
        print_table(["", ">before", ">after", ">speed-up", ">95% interval", "verdict"], rows)
    for note in result.notes:
        say(f"Note: {note}.", "yellow")
    say(f"{headline(result)}.", "bold")
    low, high = result.speedup.low, result.speedup.high
    if result.measures and (result.speedup.verdict == "unclear" or (low and high and high > _WIDE * low)):
        say("More --runs would narrow the interval.")
    say(f"Report: {folder / PAGE}")
    for config in result.tensile_configs:
        say(f"For new kernels, give Tensile: {folder / config}")
    if command and result.speedup.verdict == "better":
        say(f"Keep the gain with: {_apply_line(folder, command)}")


def write_report(folder: Path, page: Path, notice: str = "", *, codec: Codec | None = None) -> None:
    """Write the page of an `optimize` folder: the verdict, and under it the analysis of the untuned run."""
    result, study = FORMAT.read(folder / MANIFEST), study_profile(folder / "capture", Filters())
    evidence = gather_evidence(
        study,
        summarise(study),
        open_gemm_tuning(folder / "tuning") if result.searched and is_tuning(folder / "tuning") else None,
        tuning_path=folder / "tuning",
        tuning_helps=result.speedup.verdict in ("better", "unclear"),
        calls=KERNELS_FORMAT.read(folder / KERNELS_FILE).calls if (folder / KERNELS_FILE).is_file() else [],
    )
    run = study.capture.info
    text = analysis_page(
        evidence,
        "optimization.html",
        codec=codec,
        result=result,
        headline=headline(result),
        notice=notice,
        command=shlex.join(run.command),
        apply_line=_apply_line(page.parent, run.command),
        environment=run.environment,
        tensile_line=shlex.join(
            ["kernelscope", "gemm", "tensile", "--hipblaslt-log", str(page.parent / "capture")]
        ),
        figure=lambda measure, value: _figure(result, measure, value),
        mean=geometric_mean,
    )
    Folder(page.parent).write(page.name, text)


def _figure(result: Optimization, measure: Measure, value: float) -> str:
    return figure(value) if measure is result.metric else duration(value)


def _apply_line(folder: Path, command: Sequence[str]) -> str:
    return shlex.join(["kernelscope", "apply", str(folder / "tuning"), "--", *command])
