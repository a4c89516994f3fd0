"""Giving a comparison the kernels behind it, and saying how much of it they explain."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from kernelscope.core.comparison import Better
from kernelscope.core.errors import InputError
from kernelscope.experiment.design import Point
from kernelscope.experiment.findings.model import Breakdown, CellReport, Explained, Pair
from kernelscope.experiment.history import Runs
from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.statistics import geometric_mean
from kernelscope.experiment.workloads.command import WALL_TIME

if TYPE_CHECKING:  # It imports pyarrow, which an experiment without captures does not need.
    from kernelscope.experiment.findings.breakdown import Summary


class Explainer:
    """Explains the comparisons among rivals, and reads each capture once."""

    def __init__(self, reports: Mapping[str, CellReport], runs: Mapping[str, Runs]) -> None:
        self._reports, self._runs = reports, runs
        self._summaries: dict[str, Summary] = {}
        self._breakdowns: dict[tuple[str, str], Breakdown | str] = {}

    def explain(self, pair: Pair, a: Point, b: Point, better: Better) -> None:
        """Fill in a pair's breakdown, if both its cells have a capture."""
        ours, theirs = self._reports[a.id].recording, self._reports[b.id].recording
        if not (ours and ours.capture and theirs and theirs.capture and isinstance(a, Cell)):
            return
        if (a.id, b.id) not in self._breakdowns:
            self._breakdowns[a.id, b.id] = self._break_down(a, ours.capture, theirs.capture)
        found = self._breakdowns[a.id, b.id]
        if isinstance(found, str):
            pair.explanation = f"There is no breakdown: {found}."
            return
        pair.breakdown, summaries = found, (self._summaries[ours.capture], self._summaries[theirs.capture])
        slower = pair.ratio if better == "lower" else 1 / pair.ratio
        lead = f"By {pair.metric}, b takes {slower:.3f} times as long as a"
        if not pair.differs:
            pair.explanation = (
                f"{lead}, and the verdict is {pair.verdict}: no difference is there to explain."
            )
        elif any(summary.gaps for summary in summaries):
            pair.explanation = (
                f"{lead}. A capture lacks kernels, so how much of that they explain is unknown."
            )
        elif len(self._reports[a.id].metrics) > 1:
            pair.explanation = (
                f"{lead}. The captures cover all metrics of a run, so no share is given for one."
            )
        else:
            seconds = geometric_mean([r.seconds for r in self._runs[a.id].values() if r.stage == "bench"])
            busy = found.a_ns / summaries[0].gpus, found.b_ns / summaries[1].gpus
            pair.explained = _explained(*busy, slower, seconds * 1e9, is_wall_time=pair.metric == WALL_TIME)
            pair.explanation = f"{lead}. {_sentence(pair.explained)}"

    def _break_down(self, cell: Cell, a: str, b: str) -> Breakdown | str:
        from kernelscope.experiment.findings.breakdown import break_down, summarise
        from kernelscope.profile.capture import read_capture

        try:
            for name in (name for name in (a, b) if name not in self._summaries):
                self._summaries[name] = summarise(read_capture(cell.folder / name))
        except InputError as error:
            return str(error).replace(f"{cell.folder}/", "")
        found = break_down(self._summaries[a], self._summaries[b], fixed_time=cell.job.runs_for_a_time)
        if isinstance(found, Breakdown):
            found.a_capture, found.b_capture = a, b
        return found


def _explained(a_ns: float, b_ns: float, slower: float, wall_ns: float, *, is_wall_time: bool) -> Explained:
    # What a metric times is no longer than the run, and taken to hold all of its kernels.
    def share(timed_ns: float) -> float:
        return (b_ns - a_ns) / (timed_ns * (slower - 1))

    return Explained(
        of_whole_run=share(max(wall_ns, a_ns)),
        of_kernels_alone=None if is_wall_time else share(a_ns),
    )


def _sentence(explained: Explained) -> str:
    least, most = explained.of_whole_run, explained.of_kernels_alone
    if least <= 0:
        return "Kernel time did not move that way, so the cause lies elsewhere, such as the CPU or transfers."
    if most is None or _words(least) == _words(most):
        return f"The kernels explain {_words(least)} of that difference."
    return (
        f"The kernels explain {_words(most)} of that difference if the metric times all of them and nothing else, "
        f"and {_words(least)} if it times the whole run."
    )


def _words(share: float) -> str:
    return "all" if share >= 0.995 else f"{share:.0%}" if share >= 0.01 else "under 1%"
