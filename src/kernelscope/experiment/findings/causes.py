"""Failures by cause, and by the values of the axes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from kernelscope.experiment.axes import Label
from kernelscope.experiment.failures import Signatures
from kernelscope.experiment.findings.model import Case, Cause, CellReport, Tally
from kernelscope.experiment.history import History, decides_status


def causes(cells: Sequence[CellReport], history: History, signatures: Signatures) -> list[Cause]:
    """Group the failures of all stages, the commonest first."""
    found = defaultdict(list)
    for cell in cells:
        for name, case in dict(reversed(list(_cases(cell, history)))).items():
            found[name].append((cell, case))
    everywhere, groups = _common(cells), []
    for name, pairs in sorted(found.items(), key=lambda item: -len(item[1])):
        row, common = signatures.explain(name), _common([cell for cell, _ in pairs])
        shared = {axis: label for axis, label in common.items() if axis not in everywhere and len(pairs) > 1}
        cases = [case for _, case in pairs]
        groups.append(
            Cause(failure_class=name, cause=row.cause, advice=row.advice, shared=shared, cases=cases)
        )
    return groups


def tallies(cells: Sequence[CellReport]) -> list[Tally]:
    """Count the working cells for each value of each axis."""
    ran: dict[tuple[str, str], Counter[Label]] = defaultdict(Counter)
    working: dict[tuple[str, str], Counter[Label]] = defaultdict(Counter)
    for cell in cells:
        for axis, label in cell.axes.items() if cell.status != "skipped" else ():
            ran[cell.workload, axis][label] += 1
            working[cell.workload, axis][label] += cell.status == "ok"
    return [
        Tally(workload=workload, axis=axis, value=label, working=working[workload, axis][label], ran=count)
        for (workload, axis), counts in ran.items()
        for label, count in counts.items()
        if len(counts) > 1
    ]


def _cases(cell: CellReport, history: History) -> Iterator[tuple[str, Case]]:
    if cell.failure_class and "build" in cell.stages:
        yield cell.failure_class, Case(cell=str(cell), stage="build", line=cell.reason or "", log=cell.log)
        return
    for run in history.runs(cell.environment, cell.id).values():
        if (failure := run.outcome.failure) and (run.stage != "record" or decides_status(run)):
            yield failure.name, Case(cell=str(cell), stage=run.step, line=failure.line, log=run.log)


def _common(cells: Sequence[CellReport]) -> dict[str, Label]:
    first = cells[0].axes if cells else {}
    return {axis: label for axis, label in first.items() if all(c.axes.get(axis) == label for c in cells)}
