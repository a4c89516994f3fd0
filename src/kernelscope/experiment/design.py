"""The places of a matrix, and which of them are compared."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from kernelscope.experiment.axes import Label, Selector, matches, name_cell
from kernelscope.experiment.spec import DRIFT


@dataclass
class Point:
    """A place in the matrix: all that the statistics know of a cell."""

    id: str
    workload: str
    axes: dict[str, Label]

    def __str__(self) -> str:
        return name_cell(self.workload, self.axes)

    def values_except(self, axes: Container[str]) -> tuple[Label, ...]:
        """Give its values on all other axes."""
        return tuple(label for axis, label in self.axes.items() if axis not in axes)


P = TypeVar("P", bound=Point)


@dataclass(frozen=True)
class Design:
    """How cells are repeated and compared."""

    repeats: int = 1
    precision: float | None = None
    seed: int = 0
    baseline: Selector = field(default_factory=dict)
    separate: Sequence[str] = ()
    # Each ordered axis, with its values from the oldest.
    ordered: Mapping[str, Sequence[Label]] = field(default_factory=dict)
    drift: float = DRIFT

    def groups(self, points: Iterable[P]) -> dict[str, list[P]]:
        """Group the rivals, under a title: the cells of one workload that agree on the `separate` axes."""
        groups = defaultdict(list)
        for point in points:
            apart = {axis: point.axes[axis] for axis in self.separate if axis in point.axes}
            groups[name_cell(point.workload, apart)].append(point)
        return dict(groups)

    def lines(self, group: Sequence[P], axis: str) -> list[list[P]]:
        """Give the rivals that differ only on an ordered axis, from the oldest."""
        place, lines = {label: at for at, label in enumerate(self.ordered[axis])}, defaultdict(list)
        for point in sorted(group, key=lambda point: place[point.axes[axis]]):
            lines[point.values_except((axis,))].append(point)
        return list(lines.values())

    def baselines(self, group: Sequence[P]) -> dict[str, P]:
        """Give each cell the one that differs only in having the baseline's values, or by default the first."""
        if not self.baseline:
            return {point.id: group[0] for point in group[1:]}
        chosen = [point for point in group if matches(self.baseline, point.axes)]
        by_rest = {point.values_except(self.baseline): point for point in reversed(chosen)}
        others = (point for point in group if chosen and not matches(self.baseline, point.axes))
        return {point.id: by_rest.get(point.values_except(self.baseline), chosen[0]) for point in others}
