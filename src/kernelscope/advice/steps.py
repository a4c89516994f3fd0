"""The things most worth doing, each with its evidence and the most time that it could save."""

from collections.abc import Iterator
from dataclasses import dataclass

from kernelscope.advice.trail import GemmTrail, Trail
from kernelscope.binary.listing import Listing
from kernelscope.core.words import plural, shorten
from kernelscope.gemm.cuda.layout import matrices
from kernelscope.gemm.cuda.scope import why_not_tunable
from kernelscope.gemm.ranking import LAUNCH_NS
from kernelscope.profile.analysis import Analysis, KernelAnalysis
from kernelscope.profile.arrays import integers
from kernelscope.profile.busy import idle_gaps
from kernelscope.profile.study import Study

_SHOWN = 3
_LEAST_SHARE = 0.005
# A longer wait is the program's own work, such as loading, and not the cost of a launch.
_LAUNCH_GAP_NS = 100_000
# Even kernels that are queued in time start this long after one another.
_LEAST_GAP_NS = 2_000
_SHORT_KERNEL_NS = 5_000
_FEW_ROWS = 16
_LIMITS = (
    "compute_throughput",
    "memory_throughput",
    "dram_utilization",
    "matrix_utilization",
    "valu_utilization",
)
# Launches that differ in these do different work.
_WORK = {"gemm_shape", "grid"}


@dataclass(frozen=True)
class Step:
    """Something to do. `rank` is the kernel to look at."""

    title: str
    evidence: str
    saving_ns: float
    rank: int | None = None


def best_steps(study: Study, analysis: Analysis, trail: Trail, *, tuning_helps: bool = True) -> list[Step]:
    """Choose the steps that could save most. Their savings can overlap, so they do not add up."""
    of_gemms = {rank for one in trail.gemms for rank in one.ranks}
    others = [kernel for kernel in analysis.kernels if kernel.rank not in of_gemms]
    steps = [
        *(_use_winners(trail.gemms) if tuning_helps else ()),
        *(() if trail.ranking.device_assumed else _mend_gemms(trail)),
        *_close_gaps(study),
        *_fuse(others),
        *_even_out(analysis.kernels),
        *_speed_up(others, analysis, trail),
    ]
    worth = [step for step in steps if step.saving_ns > _LEAST_SHARE * analysis.total_ns]
    return sorted(worth, key=lambda step: -step.saving_ns)[:_SHOWN]


def _after_tuning(one: GemmTrail) -> float:
    return one.row.total_ns / (one.gain or 1)


def _above_floor(one: GemmTrail) -> float:
    return max(_after_tuning(one) - one.row.calls * max(one.row.floor_ns, LAUNCH_NS), 0)


def _use_winners(gemms: list[GemmTrail]) -> Iterator[Step]:
    gains = [(one.row.total_ns - _after_tuning(one), one) for one in gemms if one.row.measured]
    if won := [(gain, one) for gain, one in gains if gain > 0]:
        best = max(won, key=lambda pair: pair[0])[1]
        yield Step(
            "Run with the tuning",
            f"It has winners for {plural(len(won), 'GEMM')}. {best.row.gemm.label} gains most: "
            f"it runs {best.gain:.2f} times as fast.",
            sum(gain for gain, _ in won),
            best.ranks[0],
        )


def _mend_gemms(trail: Trail) -> Iterator[Step]:
    gemms = sorted((one for one in trail.gemms if one.row.measured), key=lambda one: -_above_floor(one))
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
            f"Tune {plural(len(untuned), 'GEMM')}",
            f"{worst.gemm.label} has most room: it takes {worst.roofline_distance or 0:.1f} times its floor "
            f"on the {trail.ranking.device}. Use kernelscope optimize, or gemm tune.",
            sum(map(_above_floor, untuned)),
            untuned[0].ranks[0],
        )
    for one in gemms:
        gemm = one.row.gemm
        if gemm.a_type not in ("bf16", "f16", "f32"):
            continue
        if misaligned := [x for x in matrices(gemm).values() if x.ld * x.itemsize % 16 and x.columns > 1]:
            distance = _after_tuning(one) / one.row.calls / one.row.floor_ns
            yield Step(
                f"Pad the size {misaligned[0].ld:,} to a multiple of {16 // misaligned[0].itemsize}",
                f"It misaligns {gemm.label}, which takes {distance:.1f} times its floor"
                f"{' even tuned' if one.gain else ''}.",
                _above_floor(one),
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
            "Store the weights in 8 bits, or batch more rows",
            f"{plural(sum(one.row.calls for one in streaming), 'call')} have at most {_FEW_ROWS} rows, so their "
            "time goes into reading weights. Half the bytes would take half as long, at a cost in precision.",
            sum(map(_after_tuning, streaming)) / 2,
            max(streaming, key=_after_tuning).ranks[0],
        )


def _close_gaps(study: Study) -> Iterator[Step]:
    table = study.capture.dispatches
    if study.capture.counters.replay or table["start_ns"].null_count or len(study.rows) < len(table):
        return
    gaps = idle_gaps(table)
    waits = gaps[(gaps > _LEAST_GAP_NS) & (gaps < _LAUNCH_GAP_NS) & (integers(table["graph_node"]) <= 0)]
    yield Step(
        "Launch through CUDA or HIP graphs",
        f"The GPU waited for {len(waits):,} of {len(table):,} launches, each time for under "
        f"{_LAUNCH_GAP_NS // 1000} us. A recorder itself adds a few us to a launch.",
        float(waits.sum()),
    )


def _fuse(kernels: list[KernelAnalysis]) -> Iterator[Step]:
    short = [kernel for kernel in kernels if kernel.total_ns < _SHORT_KERNEL_NS * kernel.dispatch_count]
    if (count := sum(kernel.dispatch_count for kernel in short)) > 1:
        yield Step(
            "Fuse short kernels into their neighbours",
            f"{count:,} dispatches of {plural(len(short), 'kernel')} take under {_SHORT_KERNEL_NS // 1000} us on "
            f"average, most of it to start and end. Kernel {short[0].rank} is the costliest.",
            sum(kernel.exclusive_ns for kernel in short),
            short[0].rank,
        )


def _even_out(kernels: list[KernelAnalysis]) -> Iterator[Step]:
    for kernel in kernels:
        groups = [group for group in kernel.groups if group.total_ns]
        if len(groups) < 2 or any(_WORK.intersection(group.causes) for group in groups):
            continue
        fastest = min(group.total_ns / group.dispatch_count for group in groups)
        worst = max(groups, key=lambda group: group.total_ns - fastest * group.dispatch_count)
        yield Step(
            f"Find out why some launches of kernel {kernel.rank} are slow",
            f"{worst.dispatch_count:,} of its {kernel.dispatch_count:,} launches ({worst.description}) take "
            f"{worst.total_ns / worst.dispatch_count / fastest:.1f} times as long as the fastest group. "
            "No grid or GEMM shape explains it, though other arguments may.",
            sum(group.total_ns - fastest * group.dispatch_count for group in groups),
            kernel.rank,
        )


def _speed_up(kernels: list[KernelAnalysis], analysis: Analysis, trail: Trail) -> Iterator[Step]:
    for kernel in [k for k in kernels if k.total_ns >= _SHORT_KERNEL_NS * k.dispatch_count][:_SHOWN]:
        share = kernel.total_ns / analysis.capture_total_ns
        evidence = [f"{shorten(kernel.display_name, 60)} takes {share:.0%} of the kernels' time."]
        figures = {name: kernel.metrics[name] for name in _LIMITS if name in kernel.metrics}
        busy, name = max(((f.pooled or f.mean or 0, name) for name, f in figures.items()), default=(0, ""))
        if name:
            evidence.append(f"Nearest to a peak is “{analysis.metrics[name].title}”, at {busy:.0f}%.")
        else:
            evidence.append("The capture has no counters that say how near to a peak it runs.")
        code = trail.code.get(kernel.rank)
        if isinstance(code, Listing) and code.summary and (spills := code.summary.local_memory_instructions):
            evidence.append(f"It has {plural(spills, 'instruction')} on local memory, where spills go.")
        saving = kernel.exclusive_ns * max(1 - busy / 100, 0)
        yield Step(f"Make kernel {kernel.rank} faster", " ".join(evidence), saving, kernel.rank)
