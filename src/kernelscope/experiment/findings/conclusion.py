"""The findings in a few sentences, and the gate for CI."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from kernelscope.core.comparison import MARGIN
from kernelscope.experiment.axes import Label, describe, text_of
from kernelscope.experiment.findings.model import CellReport, Findings, Pair, Ranking
from kernelscope.experiment.matrix import Point
from kernelscope.experiment.statistics import Family

_MAX_RANKINGS = 12
_MAX_NAMES = 3
_MAX_NAME_LENGTH = 80


def conclude(findings: Findings) -> list[str]:
    """Say what works, what does not, and what is best."""
    counts: Counter[str] = Counter(cell.status for cell in findings.cells)
    if counts["skipped"] == len(findings.cells):
        return ["There are no results yet."]
    rest = {"partial": "only partly", "failed": "failed", "skipped": "still to run"}
    others = ", ".join(f"{counts[status]:,} {words}" for status, words in rest.items() if counts[status])
    lines = [f"{counts['ok']:,} of {len(findings.cells):,} cells work" + (f"; {others}." if others else ".")]
    for earlier, later in pairwise(findings.environments):
        changes = "; ".join(earlier.changes(later))
        lines.append(f"Environments {earlier.id} and {later.id} are never compared: {changes}.")
    hopeless = defaultdict(list)
    for tally in findings.tallies:
        if not tally.working and tally.ran > 1 and counts["ok"]:
            hopeless[tally.workload].append(f"{tally.axis}={text_of(tally.value)}")
    lines += [
        f"No cell of {workload} works with {_some(values, 'or')}." for workload, values in hopeless.items()
    ]
    for cause in findings.failures[:1]:
        where = f"{len(cause.cases):,} cells" if cause.cases[1:] else cause.cases[0].cell
        lead = "The commonest failure" if findings.failures[1:] else "The only kind of failure"
        lines.append(f"{lead} is {cause.failure_class}, in {where}.")
    lines += [_winner(ranking) for ranking in findings.rankings[:_MAX_RANKINGS]]
    if more := findings.rankings[_MAX_RANKINGS:]:
        lines.append(f"There are {len(more):,} more rankings.")
    groups = (pairs for pairs in findings.broken_down()[:_MAX_NAMES] if any(pair.differs for pair in pairs))
    return lines + [line for pairs in groups if (line := _chief_part(pairs[0]))]


def regressions(
    baselines: Mapping[str, Point], cells: Mapping[str, CellReport], families: Sequence[Family]
) -> Iterator[str]:
    """Name the cells of a group that are worse than their baseline. What cannot be judged does not pass."""
    if not baselines and not any(cell.status == "ok" for cell in cells.values()):
        yield from (f"{cell} does not work: {cell.failure_class or cell.reason}" for cell in cells.values())
    for id in dict.fromkeys(point.id for point in baselines.values()):
        if cells[id].status != "ok":
            yield f"the baseline {cells[id]} does not work: {cells[id].failure_class or cells[id].reason}"
    for id, baseline in baselines.items():
        if cells[id].status != "ok" and cells[baseline.id].status == "ok":
            yield f"{cells[id]} does not work, and its baseline does: {cells[id].failure_class or cells[id].reason}"
    for family in families:
        for point in family.points:
            base = baselines.get(point.id)
            if not base or base.id not in family.values:
                continue
            found = family.compare([(base, point)])
            if found and found.verdict == "worse":
                yield f"{point} is worse than {base}: {family.metric} is {found.ratio:.3f} times as high"
            elif not found or found.low is None:
                ours, theirs = family.means[point.id], family.means[base.id]
                loss = theirs - ours if family.better == "higher" else ours - theirs
                if loss > MARGIN * abs(theirs):
                    yield (
                        f"{point} may be worse than {base}: {family.metric} is {rounded(ours)} against "
                        f"{rounded(theirs)}, and no interval says whether that is chance"
                    )


def rounded(value: float) -> str:
    """Write a figure with four digits, or all those before the point."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:#.4g}"


def _winner(ranking: Ranking) -> str:
    best, *others = ranking.places

    def name(axes: Mapping[str, Label]) -> str:
        return describe(axes) or "the one cell"

    lead = f"{ranking.title}, {ranking.metric}: "
    figure = f"{rounded(best.figure.mean)} {best.figure.unit}".strip()
    if not others:
        return f"{lead}{name(best.axes)} gives {figure}, and has no working rival."
    verdicts = [(place, place.against_best.verdict if place.against_best else "unclear") for place in others]
    if all(not place.against_best or place.against_best.low is None for place in others):
        return f"{lead}{name(best.axes)} leads with {figure}, but no interval says whether that is chance."
    close = [(place, verdict) for place, verdict in verdicts if verdict != "worse"]
    if not close and (second := others[0].against_best):
        gap = f"{abs(second.ratio - 1):.1%} {'lower' if second.ratio < 1 else 'higher'}"
        return f"{lead}{name(best.axes)} is best, with {figure}. The next, {name(others[0].axes)}, is {gap}."
    tied = _some([f"({name(place.axes)})" for place, _ in close], "and")
    if all(verdict == "same" for _, verdict in close):
        return f"{lead}{name(best.axes)} gives {figure}, the same within 1% as {tied}."
    return f"{lead}{name(best.axes)} leads with {figure}, but cannot be told apart from {tied}."


def _chief_part(pair: Pair) -> str | None:
    gap = pair.breakdown.b_ns - pair.breakdown.a_ns if pair.breakdown else 0
    if not pair.breakdown or abs(gap) < MARGIN * pair.breakdown.a_ns:
        return None
    part = max(pair.breakdown.parts, key=lambda part: part.difference_ns / gap)
    name = part.name if len(part.name) <= _MAX_NAME_LENGTH else f"{part.name[:_MAX_NAME_LENGTH]}..."
    return (
        f"{pair.workload}: kernels take {abs(gap) / pair.breakdown.a_ns:.1%} {'more' if gap > 0 else 'less'} time with "
        f"({describe(pair.b)}) than with ({describe(pair.a)}). The largest part of that is {name}."
    )


def _some(names: Sequence[str], word: str) -> str:
    if len(names) > _MAX_NAMES:
        names = [*names[: _MAX_NAMES - 1], f"{len(names) - _MAX_NAMES + 1:,} more"]
    return f" {word} ".join(filter(None, (", ".join(names[:-1]), names[-1])))
