"""The job's loop: record, search with each speed-up, and compare."""

import msgspec

from kernelscope.core.comparison import Better
from kernelscope.core.outputs import Folder
from kernelscope.optimization.metric import Metric
from kernelscope.optimization.paired_runs import SECOND_FIGURE_PAIRS, compare_runs
from kernelscope.optimization.result import FORMAT, MANIFEST, Optimization
from kernelscope.optimization.trial import Trial
from kernelscope.profile.capture import read_capture
from kernelscope.speedups.speedup import SearchContext
from kernelscope.speedups.table import SPEEDUPS


def run_job(
    job: SearchContext, trial: Trial, runs: int, metric: Metric | None, better: Better | None
) -> Optimization:
    """Store and return the result."""
    speedups = [speedup for speedup in SPEEDUPS if speedup.vendor in (None, trial.recorder.vendor)]
    for speedup in speedups:
        speedup.check(job)
    pairs, extra = runs + min(runs, SECOND_FIGURE_PAIRS), sum(speedup.search_runs for speedup in speedups)
    verifying = {0: "", 1: "once to verify, "}.get(extra, f"{extra} times to search and verify, ")
    job.progress(
        f"The program will run up to {1 + extra + 2 * pairs} times: once to record, {verifying}and {pairs} times "
        f"each with and without the tuning (--runs). Its side effects repeat. Its output goes to {trial.logs.path}."
    )
    job.progress("Recording")
    first = trial.record("record", keep=job.capture)
    if metric:
        value = metric.read(first.log, stopped=first.stopped)
        better = better or metric.direction(first.log, stopped=first.stopped)
        job.progress(f"The metric is {value:,.10g}, and {better} is better (--better)")
    capture = read_capture(job.capture)
    searches = [speedup.search(job, capture) for speedup in speedups]
    result = Optimization()
    if any(search.has_winners for search in searches):
        # All that `apply` would use is compared, also what an earlier job left in the tuning.
        tuned = [speedup.open(file) for speedup in speedups if (file := speedup.find(job.tuning))]
        result = compare_runs(trial, tuned, runs, metric, better or "lower", job.progress)
    notes = [*first.doubts, *(note for search in searches for note in search.notes), *result.notes]
    result = msgspec.structs.replace(
        result,
        notes=tuple(dict.fromkeys(note.removesuffix(".") for note in notes)),
        searched=any(search.searched for search in searches),
        tensile_configs=tuple(config for search in searches for config in search.tensile_configs),
    )
    Folder(job.folder).write(MANIFEST, FORMAT.encode(result))
    return result
