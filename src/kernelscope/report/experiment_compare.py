"""A comparison of experiments on the terminal, and its page with each cell's history."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import geometric_mean

from kernelscope.core.words import shorten
from kernelscope.experiment.axes import name_cell
from kernelscope.experiment.comparing import Compared, Series
from kernelscope.experiment.findings.phrases import change, rounded
from kernelscope.report.blocks import Block
from kernelscope.report.experiment import print_blocks, print_conclusion
from kernelscope.report.experiment_changes import changes
from kernelscope.report.experiment_outline import conclusion
from kernelscope.report.page import render_page

_MAX_PLOTS, _MAX_ROWS = 200, 500
# So that a long conclusion does not push the plots out of sight.
_FIRST_LINES = 8
# A plot's inner area, in the units of its viewBox.
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 500, 22, 140
# The vertical axis spans at least this share of the figure, so that noise does not look like a step.
_MIN_SPAN = 0.2


@dataclass
class _Plot:
    title: str
    ticks: list[tuple[float, str]]
    dates: list[tuple[float, str, str]]
    # x, y, the y of the lowest and of the highest sample, and a tooltip.
    points: list[tuple[float, float, float, float, str]]
    failures: list[tuple[float, str]]
    levels: list[tuple[float, float, float]]
    # x, its label, its verdict and its caption.
    steps: list[tuple[float, str, str, str]]


def print_comparison(compared: Compared) -> None:
    """Print the largest changes, and the conclusion."""
    print_blocks(changes(compared.comparisons, compared.status_changes, 20))
    print_conclusion(compared.conclusion)


def comparison_page(compared: Compared) -> str:
    """Make the page."""
    old, new = compared.sides[-2:]
    title = f"From {compared.sides[0]} to {new}" if compared.history else f"{new} against {old}"
    first = conclusion(compared.conclusion[:_FIRST_LINES] if compared.history else compared.conclusion)
    blocks = [Block("h2", "The last two" if compared.history else "New over old")]
    blocks += changes(compared.comparisons, compared.status_changes, _MAX_ROWS)
    blocks.append(
        Block(
            "faint",
            "Ratios come from Welch's t-test on logarithms, with a Bonferroni correction. The intervals allow for "
            f"a drift of {100 * compared.drift:g}% between days. Steps are found by circular binary segmentation.",
        )
    )
    if compared.history and compared.conclusion[_FIRST_LINES:]:
        first.append(Block("faint", "The rest of the conclusion is at the end."))
        blocks += [
            Block("h2", "The rest of the conclusion"),
            *conclusion(compared.conclusion[_FIRST_LINES:])[1:],
        ]
    return render_page(
        "experiment_compare.html",
        name=title,
        heading=title,
        blocks=[*first, *([Block("plots")] if compared.history else []), *blocks],
        notes="",
        plots=[_plot(series, compared.sides) for series in compared.history[:_MAX_PLOTS]],
        count=len(compared.history),
    )


def _plot(series: Series, sides: list[str]) -> _Plot:
    def x(side: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (side + 0.5) / len(sides), 1)

    seen = [
        (each, each.mean, each.low or 0, each.high or 0)
        for each in series.observations
        if each.mean is not None
    ]
    least, most = min((s[2] for s in seen), default=0), max((s[3] for s in seen), default=1)
    middle, half = least / 2 + most / 2, 1.1 * max(most / 2 - least / 2, _MIN_SPAN * abs(most) / 2) or 1

    def y(value: float) -> float:
        return round((_TOP + _BOTTOM) / 2 - (_BOTTOM - _TOP) / 2 * (value - middle) / half, 1)

    def levels() -> Iterator[tuple[float, float, float]]:
        for start, end in pairwise([0, *(step.side for step in series.steps), len(sides)]):
            if means := [mean for each, mean, _, _ in seen if start <= each.side < end and mean > 0]:
                yield x(start - 0.5), x(end - 0.5), y(geometric_mean(means))

    unit = f" ({series.unit}, {series.better} is better)" if series.unit else f" ({series.better} is better)"
    return _Plot(
        title=name_cell(series.workload, series.axes) + (f": {series.metric}{unit}" if series.metric else ""),
        ticks=[
            (y(value), rounded(value)) for value in (middle - half / 1.1, middle, middle + half / 1.1) if seen
        ],
        dates=[(_LEFT, "start", shorten(sides[0], 24)), (_RIGHT, "end", shorten(sides[-1], 24))],
        points=[
            (x(each.side), y(mean), y(low), y(high), f"{sides[each.side]}: {rounded(mean)} {series.unit}")
            for each, mean, low, high in seen
        ],
        failures=[
            (x(each.side), f"{sides[each.side]}: {each.failure_class}")
            for each in series.observations
            if each.failure_class
        ],
        levels=list(levels()),
        steps=[
            (
                x(step.side - 0.5),
                f"{step.ratio - 1:+.0%}",
                step.verdict,
                f"{change(step.ratio)} from {sides[step.side]}"
                + (f": {'; '.join(step.differences)}" if step.differences else ""),
            )
            for step in series.steps
        ],
    )
