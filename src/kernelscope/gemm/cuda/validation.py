"""The search's last rounds: a winner must be right, and must win again when timed afresh."""

from collections.abc import Sequence
from statistics import geometric_mean, median
from typing import Literal, Protocol

from kernelscope.core.comparison import compare
from kernelscope.core.gemm import Gemm
from kernelscope.gemm.cuda.accuracy import Accuracy, find_fault
from kernelscope.gemm.cuda.candidates import Candidate, first_of_each
from kernelscope.gemm.cuda.tuning import TunedGemm, Winner

# "chained": calls follow each other directly, and only A, the weights, is cold.
# "apart": another kernel runs between calls, and every operand is cold.
Regime = Literal["chained", "apart"]

_SEMIFINAL_ROUNDS = 4
_APART_ROUNDS = 2
_APART_WEIGHT = 0.25
_FINAL_ROUNDS = 10
_MOST_FINALS = 5
_LEAST_GAIN = 1.01
MOST_LOSS = 0.98


class Judge(Protocol):
    """What the finals need of a GPU. None stands for cuBLAS's own choice."""

    def interleave(
        self, entrants: Sequence[Candidate | None], regime: Regime, rounds: int
    ) -> list[list[float]]:
        """Time the entrants in turns, and give each one's nanoseconds a call in each round."""

    def check(self, entrant: Candidate | None) -> Accuracy:
        """Run an entrant on poisoned output."""


def hold_finals(gemm: Gemm, finalists: Sequence[Candidate], judge: Judge) -> TunedGemm:
    """Order the finalists by a longer timing, and keep the first that passes every test."""
    default_ns, hopeful = _hold_semifinal(finalists, judge)
    note = "no candidate beat cuBLAS's choice"
    default = judge.check(None) if hopeful else None
    # One source's flaw must not use up every final.
    for candidate in first_of_each(_MOST_FINALS, hopeful, lambda one: one.source):
        assert default is not None
        accuracy = judge.check(candidate)
        if fault := find_fault(gemm, accuracy, default):
            note = f"{candidate.name} was refused: {fault}"
            continue
        before, after = judge.interleave([None, candidate], "chained", _FINAL_ROUNDS)
        speedup = compare(after, before, margin=0)
        if speedup.verdict != "better" or speedup.ratio < _LEAST_GAIN:
            note = "no gain held when it was timed again"
            continue
        apart = [median(ns) for ns in judge.interleave([None, candidate], "apart", _SEMIFINAL_ROUNDS)]
        if apart[0] / apart[1] < MOST_LOSS:
            note = "the gain turns into a loss between other kernels"
            continue
        # Geometric means, as in the speed-up, so that the two times give it.
        winner = Winner(
            source=candidate.source,
            name=candidate.name,
            time_ns=round(geometric_mean(after), 1),
            speedup=speedup,
            speedup_apart=apart[0] / apart[1],
            error=accuracy.error,
            default_error=default.error,
            plan=candidate.plan,
        )
        return TunedGemm(gemm=gemm, default_ns=round(geometric_mean(before), 1), winner=winner)
    return TunedGemm(gemm=gemm, default_ns=round(default_ns, 1), note=note)


def _hold_semifinal(finalists: Sequence[Candidate], judge: Judge) -> tuple[float, list[Candidate]]:
    """Give the default's time, and those that beat it, the most promising first."""
    default_ns, *times = map(median, judge.interleave([None, *finalists], "chained", _SEMIFINAL_ROUNDS))
    gaining = [(ns, one) for ns, one in zip(times, finalists, strict=True) if default_ns / ns >= _LEAST_GAIN]
    if not gaining:
        return default_ns, []
    default_apart, *apart = map(
        median, judge.interleave([None, *(one for _, one in gaining)], "apart", _APART_ROUNDS)
    )
    # Scratch memory is the program's loss, so 100 MiB must buy about half a percent.
    merits = [
        (
            default_apart / ns_apart < MOST_LOSS,
            (ns + ns_apart * _APART_WEIGHT) * (1 + one.plan.scratch_bytes / 2e10),
        )
        for (ns, one), ns_apart in zip(gaining, apart, strict=True)
    ]
    return default_ns, [gaining[place][1] for place in sorted(range(len(gaining)), key=merits.__getitem__)]
