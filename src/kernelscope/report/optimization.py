"""The result of `optimize`, on a terminal and as a page."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from kernelscope.binary.demangle import demangle
from kernelscope.gemm.cuda.tuning import Tuning
from kernelscope.gemm.ranking import Ranking
from kernelscope.launch.outcome import Optimization
from kernelscope.launch.trial import Measure
from kernelscope.profile.capture import Capture
from kernelscope.profile.summary import KernelSummary
from kernelscope.report.page import write_page
from kernelscope.report.terminal import print_table, say
from kernelscope.report.units import duration, interval, times

_KERNELS_SHOWN = 25
_GEMMS_SHOWN = 100


def headline(result: Optimization) -> str:
    """Put the verdict into one sentence."""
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
    say(f"Report: {folder / 'report.html'}")
    if command and result.speedup.verdict == "better":
        say(f"Keep the gain with: {_apply_line(folder, command)}")


def write_optimization_page(
    path: Path,
    result: Optimization,
    capture: Capture,
    kernels: Sequence[KernelSummary],
    ranking: Ranking,
    tuning: Tuning,
    notice: str,
) -> None:
    """Write report.html."""
    write_page(
        path,
        "optimization.html",
        result=result,
        headline=headline(result),
        notice=notice,
        command=shlex.join(capture.info.command),
        apply_line=_apply_line(path.parent, capture.info.command),
        environment=capture.info.environment,
        dispatch_count=len(capture.dispatches),
        kernels=[(kernel, demangle(kernel.name)) for kernel in kernels[:_KERNELS_SHOWN]],
        kernel_count=len(kernels),
        kernel_ns=sum(kernel.total_ns for kernel in kernels),
        ranking=ranking,
        gemms=[(row, tuning.result_for(row.gemm)) for row in ranking.gemms[:_GEMMS_SHOWN]],
        figure=lambda measure, value: _figure(result, measure, value),
        mean=geometric_mean,
    )


def _figure(result: Optimization, measure: Measure, value: float) -> str:
    if measure is not result.metric:
        return duration(value)
    return f"{value:,.0f}" if value >= 1e4 else f"{value:.4g}"


def _apply_line(folder: Path, command: Sequence[str]) -> str:
    return shlex.join(["kernelscope", "apply", str(folder / "tuning"), "--", *command])
