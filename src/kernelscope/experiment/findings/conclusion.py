"""The findings in a few sentences."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from kernelscope.core.comparison import MARGIN
from kernelscope.core.words import plural, shorten
from kernelscope.experiment.axes import Label, describe, name_cell, text_of
from kernelscope.experiment.findings.cells import NOT_NEEDED
from kernelscope.experiment.findings.first_bad import first_bad_sentence
from kernelscope.experiment.findings.grids import set_axes
from kernelscope.experiment.findings.model import Effect, Findings, Pair, Ranking, StatusChange
from kernelscope.experiment.findings.phrases import MAX_NAMES, change, rounded, some

_MAX_RANKINGS = 12
_MAX_NAME_LENGTH = 80


def conclude(findings: Findings, *, with_regressions: bool) -> list[str]:
    """Say what works, what does not, what is best, and what got worse."""
    if all(cell.status == "skipped" for cell in findings.cells):
        return ["There are no results yet."]
    lines = [*_health(findings), *_environments(findings), *_ordered(findings), *_winners(findings)]
    if not findings.wins or not findings.rankings[_MAX_RANKINGS:]:
        lines += [line for ranking in findings.rankings[:_MAX_RANKINGS] for line in _interactions(ranking)]
    groups = (pairs for pairs in findings.broken_down()[:MAX_NAMES] if any(pair.differs for pair in pairs))
    lines += [line for pairs in groups if (line := _chief_part(pairs[0]))]
    if met := sum(check.verdict in ("same", "better") for check in findings.references):
        lines.append(
            f"{met:,} of {plural(len(findings.references), 'reference value')} {'is' if met == 1 else 'are'} met."
        )
    return lines + (regression_lines(findings.regressions, findings.accepted) if with_regressions else [])


def regression_lines(failing: Sequence[str], accepted: Sequence[str]) -> list[str]:
    """Give each regression a sentence."""
    return [
        *(f"Regression: {text}." for text in failing),
        *(f"Accepted regression: {text}." for text in accepted),
    ]


def outcome_counts(comparisons: Sequence[Pair], changes: Sequence[StatusChange]) -> str:
    """Sum up a comparison of two environments or folders."""
    verdicts, whats = Counter(pair.verdict for pair in comparisons), Counter(each.what for each in changes)
    return (
        f"Of {plural(len(comparisons), 'figure')}, {verdicts['worse']:,} got worse and {verdicts['better']:,} better. "
        f"{plural(whats['broke'], 'cell')} broke, and {whats['mended']:,} "
        f"{'was' if whats['mended'] == 1 else 'were'} mended."
    )


def _health(findings: Findings) -> Iterator[str]:
    counts = Counter(NOT_NEEDED if cell.reason == NOT_NEEDED else cell.status for cell in findings.cells)
    rest = {
        "partial": "only partly",
        "failed": "failed",
        "skipped": "still to run",
        NOT_NEEDED: "not needed by the bisection",
    }
    others = ", ".join(f"{counts[status]:,} {words}" for status, words in rest.items() if counts[status])
    yield f"{counts['ok']:,} of {len(findings.cells):,} cells work" + (f"; {others}." if others else ".")
    hopeless = defaultdict(list)
    for tally in findings.tallies:
        if not tally.working and tally.ran > 1 and counts["ok"]:
            hopeless[tally.workload].append(f"{tally.axis}={text_of(tally.value)}")
    # Imported logs of one cell may hold several tests, and one that fails leaves the others' figures.
    if not any(cell.status == "partial" for cell in findings.cells) or not findings.grids:
        yield from (
            f"No cell of {name} works with {some(values, 'or')}." for name, values in hopeless.items()
        )
    for cause in findings.failures[:1]:
        where = f"{len(cause.cases):,} cells" if cause.cases[1:] else cause.cases[0].cell
        lead = "The commonest failure" if findings.failures[1:] else "The only kind of failure"
        yield f"{lead} is {cause.failure_class}, in {where}."


def _environments(findings: Findings) -> Iterator[str]:
    for upgrade in findings.upgrades:
        lead = f"Environment {upgrade.new} has replaced {upgrade.old}"
        lead = "The software has changed" if upgrade.old == upgrade.new else lead
        yield f"{lead}: {'; '.join(upgrade.differences)}. {outcome_counts(upgrade.comparisons, upgrade.status_changes)}"
    for earlier, later in (
        () if any(each.old != each.new for each in findings.upgrades) else pairwise(findings.environments)
    ):
        yield (
            f"Environments {earlier.id} and {later.id} are reported apart: {'; '.join(earlier.changes(later))}. "
            "`experiment compare` sets them side by side."
        )


def _ordered(findings: Findings) -> Iterator[str]:
    for each in findings.first_bad:
        place = f"In environment {each.environment}, " if findings.environments[1:] else ""
        yield place + first_bad_sentence(each)
    if (
        not findings.first_bad
        and not findings.regressions
        and any(cell.reason == NOT_NEEDED for cell in findings.cells)
    ):
        yield "No version that the bisection ran is slower or broken. Run without --bisect to try them all."


def _winners(findings: Findings) -> Iterator[str]:
    if findings.has_grid_of_several_rows:
        for each in (each for each in findings.wins[:MAX_NAMES] if each.wins):
            ties = f", and cannot be told from the winner in {each.ties:,} more" if each.ties else ""
            name = name_cell(each.workload, set_axes(each.axes))
            yield f"{name} wins {each.wins:,} of its {plural(each.entered, 'ranking')}{ties}."
    if findings.wins and findings.rankings[_MAX_RANKINGS:]:
        yield f"The grids have the winner of each of the {len(findings.rankings):,} rankings."
    else:
        yield from map(_winner, findings.rankings[:_MAX_RANKINGS])
        if more := findings.rankings[_MAX_RANKINGS:]:
            yield f"There are {len(more):,} more rankings."
    if any(pair.within_run for pair in findings.comparisons):
        yield "Within-run verdicts rest on the samples inside one log, and miss the noise between runs."


def _interactions(ranking: Ranking) -> Iterator[str]:
    parts: dict[tuple[str, Label, Label], list[Effect]] = defaultdict(list)
    for effect in (effect for effect in ranking.effects if effect.given):
        parts[effect.axis, effect.a, effect.b].append(effect)
    for (axis, a, b), effects in list(parts.items())[:MAX_NAMES]:
        others = some([*dict.fromkeys(name for effect in effects for name in effect.given)])
        by_ratio = sorted(effects, key=lambda effect: effect.comparison.ratio)
        ends = ", and ".join(
            f"{change(e.comparison.ratio)} ({e.comparison.verdict}) with {describe(e.given)}"
            for e in (by_ratio[0], by_ratio[-1])
        )
        yield (
            f"{ranking.title}: the effect of {axis}={text_of(b)} over {text_of(a)} depends on {others}. "
            f"{ranking.metric} is {ends}."
        )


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
        gap = change(second.ratio) + (", by a within-run verdict" if ranking.within_run else "")
        return f"{lead}{name(best.axes)} is best, with {figure}. The next, {name(others[0].axes)}, is {gap}."
    tied = some([f"({name(place.axes)})" for place, _ in close])
    if all(verdict == "same" for _, verdict in close):
        return f"{lead}{name(best.axes)} gives {figure}, the same within 1% as {tied}."
    return f"{lead}{name(best.axes)} leads with {figure}, but cannot be told apart from {tied}."


def _chief_part(pair: Pair) -> str | None:
    gap = pair.breakdown.b_ns - pair.breakdown.a_ns if pair.breakdown else 0
    if not pair.breakdown or abs(gap) < MARGIN * pair.breakdown.a_ns:
        return None
    part = max(pair.breakdown.parts, key=lambda part: part.difference_ns / gap)
    name = shorten(part.name, _MAX_NAME_LENGTH + 3)
    return (
        f"{pair.workload}: kernels take {abs(gap) / pair.breakdown.a_ns:.1%} {'more' if gap > 0 else 'less'} time with "
        f"({describe(pair.b)}) than with ({describe(pair.a)}). The largest part of that is {name}."
    )
