"""The main job: record a program, tune its GEMMs, run it with and without the tuning, and report."""

from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from kernelscope.advice.evidence import gather_evidence
from kernelscope.api.gemm_tune import tune_gemms
from kernelscope.core.comparison import Better
from kernelscope.core.errors import InputError, require_extra
from kernelscope.core.files import StrPath, check_replaceable
from kernelscope.core.progress import Progress, silent
from kernelscope.gemm.cuda import tuning as stored_tuning
from kernelscope.gemm.cuda.ranges import Rows, check_rows
from kernelscope.gemm.cuda.tuning import Tuning, read_tuning, write_tuning
from kernelscope.launch.cupti import require_nvidia_gpu
from kernelscope.launch.metric import Metric
from kernelscope.launch.outcome import FORMAT, MANIFEST, Optimization
from kernelscope.launch.program import check_program
from kernelscope.launch.trial import Run, Trial, compare_gpu_time, measure
from kernelscope.profile import capture as stored_capture
from kernelscope.profile.findings import summarise
from kernelscope.profile.selection import Question
from kernelscope.profile.study import study_profile
from kernelscope.report.optimization import write_optimization_page

# The figure that decides gets `runs` pairs. The other needs only enough for an interval.
_SECOND_FIGURE_PAIRS = 3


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
    progress: Progress = silent,
) -> Optimization:
    """Make a program's GEMMs faster and measure the gain. Writes report.html, tuning/ and capture/ to `output`.

    The program runs up to 8 + 2 x `runs` times. `metric` is a regular expression for a figure that it prints.
    """
    folder = Path(output)
    check_program(command)
    if runs < 2:
        raise InputError("--runs must be at least 2: one pair of runs gives no interval")
    check_rows(rows)
    figure = Metric(metric) if metric else None
    stored_capture.check_output(folder / "capture")
    check_replaceable(folder / "tuning", stored_tuning.MANIFEST, "tuning")
    trial = Trial(command, require_nvidia_gpu("optimize"), folder / "runs", skip, duration)
    require_extra("nvidia", "cuda.bindings", "optimize")

    pairs = runs + min(runs, _SECOND_FIGURE_PAIRS)
    progress(
        f"The program will run up to {2 + 2 * pairs} times: once to record, once to verify, and {pairs} times each "
        f"with and without the tuning (--runs). Its side effects repeat. Its output goes to {trial.logs}."
    )
    progress("Recording")
    first = trial.record("record", keep=folder / "capture")
    if figure:
        value = figure.read(first.log, stopped=first.stopped)
        better = better or figure.direction(first.log, stopped=first.stopped)
        progress(f"The metric is {value:g}, and {better} is better (--better)")
    notes = list(first.troubles)
    if first.gemm_calls:
        tuning = tune_gemms(
            folder / "capture",
            output=folder / "tuning",
            budget=budget,
            scratch_mib=scratch_mib,
            rows=rows,
            progress=progress,
        )
    else:
        notes.append(
            "no cuBLAS GEMM call was seen. A statically linked cuBLAS, or one reached through dlsym, is hidden"
        )
        tuning = Tuning(gpu=trial.machine.gpus[0], library_version=0)
        if not (folder / "tuning" / stored_tuning.MANIFEST).exists():
            write_tuning(tuning, folder / "tuning")
    if unsettled := sum(not tuned.settled for tuned in tuning.gemms):
        notes.append(f"{unsettled} GEMMs are still to be searched. Run the same command to go on")
    if tuning.plans:
        progress("Verifying the winners on the program's own data")
        tuning = _verify(trial, tuning, folder / "tuning", notes)
    result = (
        _compare(trial, folder / "tuning", runs, figure, better, progress) if tuning.plans else Optimization()
    )
    result = msgspec.structs.replace(result, notes=tuple(dict.fromkeys([*notes, *result.notes])))
    FORMAT.write(folder / MANIFEST, result)
    write_report(folder, folder / "report.html")
    return result


def write_report(folder: Path, page: Path, notice: str = "") -> None:
    """Make the page of an `optimize` folder."""
    result, study = FORMAT.read(folder / MANIFEST), study_profile(folder / "capture", Question())
    helps = result.speedup.verdict in ("better", "unclear")
    evidence = gather_evidence(study, summarise(study), read_tuning(folder / "tuning"), tuning_helps=helps)
    write_optimization_page(page, result, study.capture.info, evidence, notice)


def _verify(trial: Trial, tuning: Tuning, folder: Path, notes: list[str]) -> Tuning:
    routing = trial.record("verify", folder, verify=True).routing
    notes += routing.warnings(verifying=True)
    reasons = {
        "differed": "its winner differed from cuBLAS on live data",
        "failed": "its winner did not launch",
    }
    states = (use.state for use in routing.winners)
    kept = (
        msgspec.structs.replace(tuned, winner=None, note=reason)
        if tuned.winner and (reason := reasons.get(next(states)))
        else tuned
        for tuned in tuning.gemms
    )
    tuning = msgspec.structs.replace(tuning, gemms=tuple(kept))
    write_tuning(tuning, folder)
    return tuning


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
    trial: Trial, tuning: Path, runs: int, figure: Metric | None, better: Better | None, progress: Progress
) -> Optimization:
    fewer = min(runs, _SECOND_FIGURE_PAIRS)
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
            *after[-1].routing.warnings(),
        ),
    )
