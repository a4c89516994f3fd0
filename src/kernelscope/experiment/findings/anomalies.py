"""What may have biased the figures. Nothing is dropped for it: the reader is told."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from kernelscope.experiment.failures import Signatures
from kernelscope.experiment.findings.model import CellReport
from kernelscope.experiment.history import History
from kernelscope.experiment.journal import Result
from kernelscope.experiment.statistics import Family

_SHOWN = 10
# An outlier lies this many median absolute deviations (MAD) from the median, and at least this share of it.
_OUTLIER_MADS, _MIN_CHANGE = 8, 0.05


def anomalies(
    cells: Sequence[CellReport], families: Sequence[Family], history: History, signatures: Signatures
) -> list[str]:
    """Write a sentence for each."""
    kinds = [
        _set_aside(history),
        _unrecorded(cells),
        _conditions(cells, history, signatures),
        _retried(cells, history),
        _not_interleaved(cells, history),
        _drift(families),
        _outliers(cells),
        _stress_slowdowns(cells),
    ]
    notes = []
    for kind in map(list, kinds):
        notes += kind[:_SHOWN] + (
            [f"There are {len(kind) - _SHOWN:,} more like these."] if kind[_SHOWN:] else []
        )
    return notes


def _set_aside(history: History) -> Iterator[str]:
    for period, runs in history.set_aside.items():
        failed = next((run for run in runs if run.outcome.failure), None)
        yield (
            f"{len(runs)} results are set aside, as the environment changed while they were taken: "
            f"{'; '.join(history.changes[period])}."
            + (f" The first of them to fail is {failed.log}." if failed else "")
        )


def _conditions(cells: Sequence[CellReport], history: History, signatures: Signatures) -> Iterator[str]:
    met, timed = defaultdict(list), 0
    for cell in cells:
        for run in history.runs(cell.environment, cell.id).values():
            if run.stage in ("bench", "extended"):
                timed += 1
                for what in _disturbances(run, signatures):
                    met[what].append(cell)
    for what, hit in met.items():
        names = list({(cell.environment, cell.id): cell for cell in hit}.values())
        yield f"In {len(hit):,} of {timed:,} timed runs {what}: {_named(names)}."


def _disturbances(run: Result, signatures: Signatures) -> Iterator[str]:
    yield from (signatures.explain(name).cause or f"the log warns of {name}" for name in run.outcome.warnings)
    yield from run.notes
    if conditions := run.conditions:
        yield from (f"the clock was throttled ({reason})" for reason in conditions.throttled)
        if conditions.other_threads:
            yield "other programs kept the CPU busy"
        if conditions.shared_gpu:
            yield "another program was on the GPU"


def _unrecorded(cells: Sequence[CellReport]) -> Iterator[str]:
    if unchecked := [cell for cell in cells if cell.status == "ok" and cell.tuning and not cell.rerouted]:
        yield f"It is NOT known whether the tuning served {_named(unchecked)}: on AMD only a capture tells."
    by_reason = defaultdict(list)
    for cell in cells:
        if cell.recording and cell.recording.reason:
            by_reason[cell.recording.reason].append(cell)
    for reason, group in by_reason.items():
        yield f"There is no capture of {_named(group)}: {reason.removesuffix('.')}."


def _named(cells: Sequence[CellReport]) -> str:
    return "; ".join(map(str, cells)) if len(cells) <= 3 else f"{len(cells):,} cells"


def _retried(cells: Sequence[CellReport], history: History) -> Iterator[str]:
    counts = Counter(
        (retry.environment, retry.cell)
        for retry in history.retried
        if retry.stage == "bench" and retry.attempt == history.attempts[retry.environment, retry.cell]
    )
    for cell in cells:
        if count := counts[cell.environment, cell.id]:
            yield f"{cell} failed in {count:,} of its bench runs. They were tried again, not in turns with its rivals."


def _not_interleaved(cells: Sequence[CellReport], history: History) -> Iterator[str]:
    spans = defaultdict(list)
    for cell in cells:
        times = [
            run.started
            for run in history.runs(cell.environment, cell.id).values()
            if run.stage == "bench" and not run.bisecting
        ]
        if cell.status == "ok" and len(times) > 1:
            spans[cell.environment, cell.workload].append((cell, min(times), max(times)))
    for rivals in spans.values():
        first_end = min(end for _, _, end in rivals)
        for cell, start, _ in rivals:
            if start > first_end:
                yield f"{cell} ran later than other cells, not in turns with them, so drift may bend its comparisons."


def _drift(families: Sequence[Family]) -> Iterator[str]:
    for family in (family for family in families if family.is_paired):
        series = [[rounds[at] for at in sorted(rounds)] for rounds in family.values.values()]
        moves = [each[-1] / each[0] - 1 for each in series if len(each) >= 3 and min(each) > 0]
        if len(moves) >= 3 and (min(moves) > _MIN_CHANGE or max(moves) < -_MIN_CHANGE):
            yield (
                f"The machine drifted: {family.metric} of {family.points[0].workload} moved by "
                f"{statistics.median(moves):+.0%} from the first round to the last, in every cell alike."
            )


def _outliers(cells: Sequence[CellReport]) -> Iterator[str]:
    for cell in cells:
        for name, figure in cell.metrics.items():
            if len(figure.samples) < 4:
                continue
            median = statistics.median(figure.samples)
            mad = statistics.median(abs(sample - median) for sample in figure.samples)
            furthest = max(figure.samples, key=lambda sample: abs(sample - median))
            if abs(furthest - median) > max(_OUTLIER_MADS * mad, _MIN_CHANGE * abs(median)):
                yield f"{cell} has an outlier in {name}: {furthest:.4g}, where the median is {median:.4g}."


def _stress_slowdowns(cells: Sequence[CellReport]) -> Iterator[str]:
    for cell in cells:
        for step in cell.extended:
            for name, figure in step.metrics.items() if step.name == "stress" else ():
                if (third := len(figure.samples) // 3) and min(figure.samples) > 0:
                    first, last = map(statistics.median, (figure.samples[:third], figure.samples[-third:]))
                    move = last / first - 1
                    if (-move if figure.better == "higher" else move) > _MIN_CHANGE:
                        yield f"{cell} faded under stress: {name} moved by {move:+.0%}, first third to last."
