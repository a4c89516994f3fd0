"""Judges winners by the time that their calls take inside the program, which the tuner's bench only predicts."""

from collections.abc import Mapping, Sequence
from functools import cache
from statistics import geometric_mean

import msgspec
from msgspec.structs import replace

from kernelscope.core.comparison import MARGIN, Comparison, compare
from kernelscope.core.gemm import Gemm
from kernelscope.gemm.cuda.tuning import TunedGemm, Tuning, range_label
from kernelscope.gemm.workload import Usage

# Of one recorded run.
Usages = Mapping[Gemm, Usage]
# The choice rests on one run each.
_RUNNER_UP_LEAD = 1.015


class GemmGain(msgspec.Struct, frozen=True, kw_only=True):
    """One winner's calls in the recorded pairs. Times are for one call. `predicted` is the tuner's speed-up."""

    gemm: Gemm
    least_n: int | None
    calls: int
    before_ns: float
    after_ns: float
    speedup: Comparison
    predicted: float
    kept: bool

    @property
    def label(self) -> str:
        """A short name for people."""
        return range_label(self.gemm, self.least_n)

    @property
    def saved_ns(self) -> float:
        """What the winner saves in one run."""
        return self.calls * (self.before_ns - self.after_ns)


def judge_winners(
    tuning: Tuning, before: Sequence[Usages], after: Sequence[Usages]
) -> tuple[Tuning, list[GemmGain]]:
    """Give each winner that these pairs of runs called its gain there, and drop those that lose."""
    runs = _time_winners(tuning, [*before, *after])
    judged, gains = [], []
    for tuned in tuning.gemms:
        if (winner := tuned.winner) and all(tuned.identity in run for run in runs):
            times = [run[tuned.identity].mean_ns for run in runs]
            old, new = times[: len(before)], times[len(before) :]
            speedup = compare(new, old)
            gain = GemmGain(
                gemm=tuned.gemm,
                least_n=winner.plan.least_n,
                calls=runs[0][tuned.identity].timed_calls,
                before_ns=geometric_mean(old),
                after_ns=geometric_mean(new),
                speedup=speedup,
                predicted=winner.speedup.ratio,
                # cuBLAS's own choice needs no proof, so a loss need not be significant.
                kept=speedup.ratio * (1 + MARGIN) >= 1,
            )
            gains.append(gain)
            if gain.kept:
                tuned = replace(tuned, winner=replace(winner, speedup_in_program=speedup))
            else:
                note = f"its winner was {1 / speedup.ratio:.2f} times slower in the program"
                tuned = replace(tuned, winner=None, note=note)
        judged.append(tuned)
    return replace(tuning, gemms=tuple(judged)), sorted(gains, key=lambda gain: -abs(gain.saved_ns))


def with_runners_up(tuning: Tuning) -> Tuning:
    """Put each runner-up in its winner's place."""
    swapped = (
        replace(one, winner=one.runner_up) if one.winner and one.runner_up else one for one in tuning.gemms
    )
    return replace(tuning, gemms=tuple(swapped))


def choose_finalists(winners: Tuning, with_winners: Usages, runners_up: Tuning, with_them: Usages) -> Tuning:
    """Take each runner-up that was faster in the program. `runners_up` holds only those that gave right results."""
    first, second = _time_winners(winners, [with_winners, with_them])

    def choose(own: TunedGemm, other: TunedGemm) -> TunedGemm:
        if not own.runner_up or own.identity not in first or own.identity not in second:
            return own
        is_faster = (
            other.winner and first[own.identity].mean_ns > _RUNNER_UP_LEAD * second[own.identity].mean_ns
        )
        return replace(other if is_faster else own, runner_up=None)

    return replace(winners, gemms=tuple(map(choose, winners.gemms, runners_up.gemms)))


def _time_winners(tuning: Tuning, runs: Sequence[Usages]) -> list[dict[object, Usage]]:
    """For each run, add up the timed calls that each result serves, by its identity."""
    result_for = cache(tuning.result_for)
    totals: list[dict[object, Usage]] = [{} for _ in runs]
    for run, total in zip(runs, totals, strict=True):
        for gemm, usage in run.items():
            if usage.timed_ns and (tuned := result_for(gemm)):
                served = total.setdefault(tuned.identity, Usage())
                served.timed_calls += usage.timed_calls
                served.timed_ns += usage.timed_ns
    return totals
