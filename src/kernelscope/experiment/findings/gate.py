"""The gate for CI: what counts as a regression, and which regressions have been accepted."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kernelscope.core.comparison import MARGIN, Comparison
from kernelscope.core.outputs import Folder
from kernelscope.core.stored import StoredFormat
from kernelscope.experiment.design import Point
from kernelscope.experiment.findings.model import CellReport
from kernelscope.experiment.findings.phrases import rounded
from kernelscope.experiment.journal import FOLDER
from kernelscope.experiment.statistics import Family

_FILE = f"{FOLDER}/accepted.json"
# An accepted regression fails again once it has grown by this much, beyond chance.
_GROWTH = 0.03


class Shortfall(msgspec.Struct, frozen=True):
    """How far a cell falls short of something, as a log ratio. `what` is a metric, or a class of failure."""

    cell: str
    against: str
    what: str
    loss: float = 0


class _Accepted(msgspec.Struct):
    regressions: list[Shortfall]


_FORMAT = StoredFormat("acceptance", 1, _Accepted)


@dataclass(frozen=True)
class Regression:
    """A shortfall in words. `least` is the smallest loss that its interval allows."""

    text: str
    shortfall: Shortfall
    least: float = 0

    @classmethod
    def of_ratio(cls, text: str, cell: object, against: str, metric: str, found: Comparison) -> "Regression":
        """Make one from a comparison that shows a loss."""
        ends = [abs(math.log(end or found.ratio)) for end in (found.ratio, found.low, found.high)]
        return cls(text, Shortfall(str(cell), against, metric, ends[0]), min(ends))

    @classmethod
    def of_means(cls, text: str, cell: object, against: str, metric: str, *means: float) -> "Regression":
        """Make one from two figures that have no interval."""
        # A figure of 0 or less has no ratio, and counts as the greatest loss.
        loss = math.log(max(means)) - math.log(min(means)) if min(means) > 0 else 1000
        return cls(text, Shortfall(str(cell), against, metric, loss), loss)

    @classmethod
    def of_failure(cls, lead: str, cell: CellReport, against: str = "") -> "Regression":
        """Make one for a cell that does not work."""
        why = cell.failure_class or cell.reason or ""
        return cls(f"{lead}: {why}", Shortfall(str(cell), against, why))


class Gate:
    """Sorts regressions into those that fail and those that are accepted. With `accept_all`, it accepts each."""

    def __init__(self, folders: Iterable[Path] = (), *, accept_all: bool = False) -> None:
        self.failing: list[str] = []
        self.accepted: list[str] = []
        self._accept_all, self._new = accept_all, list[Shortfall]()
        self._losses: dict[tuple[str, str, str], list[float]] = defaultdict(list)
        for each in (each for folder in folders for each in _read(folder)):
            self._losses[each.cell, each.against, each.what].append(each.loss)

    def judge(self, regressions: Iterable[Regression]) -> None:
        """Take in regressions."""
        for each in regressions:
            found = each.shortfall
            losses = self._losses.get((found.cell, found.against, found.what), ())
            is_known = any(each.least <= loss + _GROWTH for loss in losses)
            self._new += [found] if self._accept_all and not is_known else []
            (self.accepted if is_known or self._accept_all else self.failing).append(each.text)

    def store(self, folder: Path) -> None:
        """Add what was newly accepted to an experiment's folder."""
        if self._new:
            Folder(folder).update(_FILE, _FORMAT.encode(_Accepted([*_read(folder), *self._new])))


def against_baselines(
    baselines: Mapping[str, Point], cells: Mapping[str, CellReport], families: Sequence[Family]
) -> Iterator[Regression]:
    """Name the cells of a group that are worse than their baseline. What cannot be judged does not pass."""
    if not baselines and not any(cell.status == "ok" for cell in cells.values()):
        yield from (Regression.of_failure(f"{cell} does not work", cell) for cell in cells.values())
    for id in dict.fromkeys(point.id for point in baselines.values()):
        if cells[id].status != "ok":
            yield Regression.of_failure(f"the baseline {cells[id]} does not work", cells[id])
    for id, baseline in baselines.items():
        if cells[id].status != "ok" and cells[baseline.id].status == "ok":
            yield Regression.of_failure(f"{cells[id]} does not work, and its baseline does", cells[id])
    for family in families:
        for point in family.points:
            base = baselines.get(point.id)
            if not base or base.id not in family.values:
                continue
            found, metric = family.compare([(base, point)]), family.metric
            if found and found.verdict == "worse":
                text = f"{point} is worse than {base}: {metric} is {found.ratio:.3f} times as high"
                yield Regression.of_ratio(text, point, str(base), metric, found)
            elif not found or found.low is None:
                ours, theirs = family.means[point.id], family.means[base.id]
                loss = theirs - ours if family.better == "higher" else ours - theirs
                if loss > MARGIN * abs(theirs):
                    text = (
                        f"{point} may be worse than {base}: {metric} is {rounded(ours)} against "
                        f"{rounded(theirs)}, and no interval says whether that is chance"
                    )
                    yield Regression.of_means(text, point, str(base), metric, ours, theirs)


def _read(folder: Path) -> list[Shortfall]:
    return _FORMAT.read(folder / _FILE).regressions if (folder / _FILE).is_file() else []
