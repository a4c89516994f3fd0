"""The things most worth doing, each with its evidence and the most time that it could save."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelscope.advice.budget_steps import budget_steps
from kernelscope.advice.step import Step
from kernelscope.advice.trail import GemmTrail, Trail, follow
from kernelscope.core.gemm import Gemm
from kernelscope.core.kernel_names import short_names
from kernelscope.core.words import plural
from kernelscope.gemm.cuda.layout import matrices
from kernelscope.gemm.cuda.scope import why_not_tunable
from kernelscope.gemm.ranking import LAUNCH_NS
from kernelscope.gemm.tuning_folder import GemmTuning
from kernelscope.profile.analysis import Advice, Analysis, KernelAnalysis
from kernelscope.profile.arrays import Array
from kernelscope.profile.capture import gemm_of_dispatches
from kernelscope.profile.study import Study

_SHOWN = 3
_LEAST_SHARE = 0.005
_SHORT_KERNEL_NS = 5_000
_FEW_ROWS = 16
# In percent. No kernel can be made to take no time, and one that could would outrank every real saving.
_ASSUMED_BUSY = 50
_LIMITS = (
    "compute_throughput",
    "memory_throughput",
    "dram_utilization",
    "matrix_utilization",
    "valu_utilization",
)
# Launches that differ in these do different work.
_WORK = {"gemm_shape", "message_size", "operator", "input_shapes", "grid"}


def all_steps(study: Study, analysis: Analysis, trail: Trail, *, tuning_helps: bool = True) -> list[Step]:
    """Rank the steps by what they could take off the steady state. Their savings can overlap."""
    of_gemms = {rank for one in trail.gemms for rank in one.ranks}
    exposed, weights = _exposed_by_kernel(study), _exposed_shares(study, trail)
    kernels = sorted(analysis.kernels, key=lambda kernel: -exposed[kernel.rank])
    others = [kernel for kernel in kernels if kernel.rank not in of_gemms]
    whole = len(study.rows) == len(study.capture.dispatches)
    steps = [
        *(_use_winners(trail.gemms, weights) if tuning_helps else ()),
        *(() if trail.ranking.device_assumed else _mend_gemms(trail, weights)),
        *(budget_steps(study.run) if whole else ()),
        *_fuse(others, exposed),
        *_even_out(kernels, study),
        *_speed_up(others, analysis, trail, exposed),
    ]
    worth = [step for step in steps if step.saving_ns > _LEAST_SHARE * exposed.sum()]
    return sorted((_with_line(step, study) for step in worth), key=lambda step: -step.saving_ns)


def _with_line(step: Step, study: Study) -> Step:
    """Name the line that launches most of the steady time of the step's kernel."""
    if step.rank is None or (lines := study.lines) is None:
        return step
    rows = study.rows[study.ranks[study.rows] == step.rank]
    code = int(np.bincount(lines.codes[rows] + 1, study.run.exposed[rows], 1).argmax()) - 1
    if code < 0:
        return step
    line = lines.texts[code]
    return replace(step, line=line, evidence=f"{step.evidence} Kernel {step.rank} comes mostly from {line}.")


def best_steps(study: Study, analysis: Analysis, trail: Trail, *, tuning_helps: bool = True) -> list[Step]:
    """Choose the few steps that a page shows."""
    return all_steps(study, analysis, trail, tuning_helps=tuning_helps)[:_SHOWN]


def advise(study: Study, analysis: Analysis, tuning: GemmTuning | None = None) -> list[Advice]:
    """Give the steps as `analyze` returns them. No code is read for them."""
    trail = follow(replace(study, capture=replace(study.capture, code={})), tuning)
    return [
        Advice(
            kind=s.kind,
            saves_ns=round(s.saving_ns),
            title=s.title,
            evidence=s.evidence,
            rank=s.rank,
            line=s.line,
        )
        for s in all_steps(study, analysis, trail)
    ]


def _exposed_by_kernel(study: Study) -> Array:
    return np.bincount(study.ranks[study.rows], study.run.exposed[study.rows], len(study.all_kernels))


def _exposed_shares(study: Study, trail: Trail) -> dict[Gemm, float]:
    """Give the share of each GEMM's time that is neither warm-up nor beside other work."""
    gemms, numbers = study.capture.info.gemms, gemm_of_dispatches(study.capture)[study.rows]
    totals = np.bincount(numbers + 1, study.run.exposed[study.rows], len(gemms) + 1)[1:]
    exposed = dict(zip(gemms, totals.tolist(), strict=False))
    return {
        one.row.gemm: min(exposed.get(one.row.gemm, 0) / (one.row.total_ns or 1), 1) for one in trail.gemms
    }


def _after_tuning(one: GemmTrail) -> float:
    return one.row.total_ns / (one.gain or 1)


def _above_floor(one: GemmTrail) -> float:
    return max(_after_tuning(one) - one.row.calls * max(one.row.floor_ns, LAUNCH_NS), 0)


def _use_winners(gemms: list[GemmTrail], weights: dict[Gemm, float]) -> Iterator[Step]:
    gains = [
        ((one.row.total_ns - _after_tuning(one)) * weights[one.row.gemm], one)
        for one in gemms
        if one.row.measured
    ]
    if won := [(gain, one) for gain, one in gains if gain > 0]:
        best = max(won, key=lambda pair: pair[0])[1]
        yield Step(
            "tuning",
            "Run with the tuning",
            f"It has winners for {plural(len(won), 'GEMM')}. {best.row.gemm.label} gains most: "
            f"it runs {best.gain:.2f} times as fast.",
            sum(gain for gain, _ in won),
            best.ranks[0],
        )


def _mend_gemms(trail: Trail, weights: dict[Gemm, float]) -> Iterator[Step]:
    def room(one: GemmTrail) -> float:
        return _above_floor(one) * weights[one.row.gemm]

    gemms = sorted((one for one in trail.gemms if one.row.measured and one.ranks), key=lambda one: -room(one))
    untuned = [
        one
        for one in gemms
        if not (one.tuned and one.tuned.settled)
        and not one.of_rocblas
        and not (one.row.gemm.cublas and why_not_tunable(one.row.gemm))
    ]
    if untuned:
        worst = untuned[0].row
        yield Step(
            "gemms",
            f"Tune {plural(len(untuned), 'GEMM')}",
            f"{worst.gemm.label} has most room: it takes {worst.roofline_distance or 0:.1f} times its floor "
            f"on the {trail.ranking.device}. Use kernelscope optimize, or gemm tune.",
            sum(map(room, untuned)),
            untuned[0].ranks[0],
        )
    for one in gemms:
        gemm = one.row.gemm
        if gemm.a_type not in ("bf16", "f16", "f32"):
            continue
        if misaligned := [x for x in matrices(gemm).values() if x.ld * x.itemsize % 16 and x.columns > 1]:
            distance = _after_tuning(one) / one.row.calls / one.row.floor_ns
            yield Step(
                "padding",
                f"Pad the size {misaligned[0].ld:,} to a multiple of {16 // misaligned[0].itemsize}",
                f"It misaligns {gemm.label}, which takes {distance:.1f} times its floor"
                f"{' even tuned' if one.gain else ''}.",
                room(one),
                one.ranks[0],
            )
    streaming = [
        one
        for one in gemms
        for gemm in [one.row.gemm]
        if gemm.n <= _FEW_ROWS and gemm.batch == 1 and gemm.a_type in ("bf16", "f16")
        if one.row.floor_ns > LAUNCH_NS / 2
    ]
    if streaming:
        yield Step(
            "weights",
            "Store the weights in 8 bits, or batch more rows",
            f"{plural(sum(one.row.calls for one in streaming), 'call')} have at most {_FEW_ROWS} rows, so their "
            "time goes into reading weights. Half the bytes would take half as long, at a cost in precision.",
            sum(_after_tuning(one) * weights[one.row.gemm] for one in streaming) / 2,
            max(streaming, key=_after_tuning).ranks[0],
        )


def _fuse(kernels: list[KernelAnalysis], exposed: Array) -> Iterator[Step]:
    short = [kernel for kernel in kernels if kernel.total_ns < _SHORT_KERNEL_NS * kernel.dispatch_count]
    if (count := sum(kernel.dispatch_count for kernel in short)) > 1:
        yield Step(
            "fusion",
            "Fuse short kernels into their neighbours",
            f"{count:,} dispatches of {plural(len(short), 'kernel')} take under {_SHORT_KERNEL_NS // 1000} us on "
            f"average, most of it to start and end. Kernel {short[0].rank} is the costliest.",
            float(sum(exposed[kernel.rank] for kernel in short)),
            short[0].rank,
        )


def _even_out(kernels: list[KernelAnalysis], study: Study) -> Iterator[Step]:
    ranks = study.ranks[study.rows]
    for kernel in kernels:
        groups = [group for group in kernel.groups if group.total_ns]
        if len(groups) < 2 or any(_WORK.intersection(group.causes) for group in groups):
            continue
        fastest = min(group.total_ns / group.dispatch_count for group in groups)
        worst = max(groups, key=lambda group: group.total_ns - fastest * group.dispatch_count)
        rows = study.rows[slice(*np.searchsorted(ranks, [kernel.rank, kernel.rank + 1]))]
        times, exposed = np.nan_to_num(study.evaluator.durations[rows]), study.run.exposed[rows]
        yield Step(
            "slow_launches",
            f"Find out why some launches of kernel {kernel.rank} are slow",
            f"{worst.dispatch_count:,} of its {kernel.dispatch_count:,} launches ({worst.description}) take "
            f"{worst.total_ns / worst.dispatch_count / fastest:.1f} times as long as the fastest group. "
            "No grid, shape or message size explains it, though other arguments may.",
            float(np.minimum(times - fastest, exposed)[exposed > 0].sum()),
            kernel.rank,
        )


def _speed_up(
    kernels: list[KernelAnalysis], analysis: Analysis, trail: Trail, exposed: Array
) -> Iterator[Step]:
    names = short_names([kernel.display_name for kernel in kernels], 60)
    name_of = dict(zip((kernel.rank for kernel in kernels), names, strict=True))
    for kernel in [k for k in kernels if k.total_ns >= _SHORT_KERNEL_NS * k.dispatch_count][:_SHOWN]:
        share = kernel.total_ns / analysis.capture_total_ns
        evidence = [f"{name_of[kernel.rank]} takes {share:.0%} of the kernels' time."]
        figures = {name: kernel.metrics[name] for name in _LIMITS if name in kernel.metrics}
        busy, name = max(((f.pooled or f.mean or 0, name) for name, f in figures.items()), default=(0, ""))
        if name:
            evidence.append(f"Nearest to a peak is “{analysis.metrics[name].title}”, at {busy:.0f}%.")
        else:
            busy = _ASSUMED_BUSY
            evidence.append(
                "No counters say how near to a peak it runs, so the saving is that of twice its speed."
            )
        code = trail.code.get(kernel.rank, "")
        if not isinstance(code, str) and code.summary and (spills := code.summary.local_memory_instructions):
            evidence.append(f"It has {plural(spills, 'instruction')} on local memory, where spills go.")
        saving = float(exposed[kernel.rank]) * max(1 - busy / 100, 0)
        yield Step("kernel", f"Make kernel {kernel.rank} faster", " ".join(evidence), saving, kernel.rank)
