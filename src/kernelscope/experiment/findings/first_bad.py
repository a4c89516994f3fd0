"""The first value of an ordered axis that is slower, and the first that is broken."""

from collections.abc import Iterator, Mapping, Sequence

from kernelscope.experiment.axes import name_cell, text_of
from kernelscope.experiment.design import Point
from kernelscope.experiment.findings.gate import Regression
from kernelscope.experiment.findings.model import CellReport, FirstBad
from kernelscope.experiment.findings.phrases import change, some
from kernelscope.experiment.history import History
from kernelscope.experiment.ordered import Loss, first_broken, slowdowns, state_of
from kernelscope.experiment.statistics import Family


class Line:
    """Rivals that differ only on the ordered `axis`, from the oldest, and what they lose along it."""

    def __init__(
        self,
        axis: str,
        points: Sequence[Point],
        reports: Mapping[str, CellReport],
        families: Sequence[Family],
        history: History,
    ) -> None:
        self._axis, self._cells = axis, [reports[point.id] for point in points]
        self._slowdowns = {family.metric: list(slowdowns(points, family)) for family in families}
        self._broken = first_broken([state_of(p, history, self._cells[0].environment) for p in points])

    def first_bad(self) -> list[FirstBad]:
        """Give the first slowdown of each metric, and then the first failure."""
        found = [self._entry(losses, metric) for metric, losses in self._slowdowns.items() if losses]
        return found + ([self._entry([self._broken], None)] if self._broken else [])

    def regressions(self) -> Iterator[Regression]:
        """Name every loss. A version may lose what an earlier one gained, and still match the baseline."""
        for metric, losses in self._slowdowns.items():
            for loss in losses:
                cell, good = self._cells[loss.bad], self._cells[loss.good]
                assert loss.comparison
                text = f"{cell} is worse than {good}: {metric} is {loss.comparison.ratio:.3f} times as high"
                yield Regression.of_ratio(text, cell, str(good), metric, loss.comparison)
        if self._broken:
            cell = self._cells[self._broken.bad]
            yield Regression.of_failure(f"{cell} does not work, and an earlier {self._axis} does", cell)

    def _entry(self, losses: Sequence[Loss], metric: str | None) -> FirstBad:
        loss, axis = losses[0], self._axis
        cell = self._cells[loss.bad]
        return FirstBad(
            axis=axis,
            value=cell.axes[axis],
            what="slower" if metric else "broken",
            workload=cell.workload,
            environment=cell.environment,
            given={name: label for name, label in cell.axes.items() if name != axis},
            last_good=self._cells[loss.good].axes[axis],
            between=[each.axes[axis] for each in self._cells[loss.good + 1 : loss.bad]],
            metric=metric,
            comparison=loss.comparison,
            failure_class=cell.failure_class,
            later=[self._cells[each.bad].axes[axis] for each in losses[1:]],
        )


def first_bad_sentence(found: FirstBad) -> str:
    """Say where a line goes bad."""
    good = text_of(found.last_good)
    text = (
        f"{name_cell(found.workload, found.given)} is {found.what} from {found.axis} {text_of(found.value)}: "
    )
    if found.comparison:
        text += f"{found.metric} is {change(found.comparison.ratio)} than up to {good}."
        text += " No interval says whether that is chance." if found.comparison.low is None else ""
    else:
        text += f"{found.failure_class}. The last that works before it is {good}."
    if found.between:
        text += f" It may have begun at {some([*map(text_of, found.between)], 'or')}, which gave no result."
    return text + (f" It loses again at {some([*map(text_of, found.later)])}." if found.later else "")
