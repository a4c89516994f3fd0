"""What a reader must know before trusting an analysis."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kernelscope.profile.analysis import KernelAnalysis, MetricInfo
from kernelscope.profile.explanation import HIT_RATES
from kernelscope.profile.study import Study

# Clocks and counters are each a little off.
_PEAK_TOLERANCE = 1.02


def exceeds_peak(value: float | None, about: MetricInfo) -> bool:
    """Tell whether a value is more than the hardware can do."""
    return value is not None and about.peak is not None and value > about.peak * _PEAK_TOLERANCE


def caveats(study: Study, kernels: Sequence[KernelAnalysis], about: Mapping[str, MetricInfo]) -> list[str]:
    """List all that applies."""
    return [*_completeness(study), *_times(study, kernels), *_hardware(study), *_counters(kernels, about)]


def _completeness(study: Study) -> Iterator[str]:
    info = study.capture.info
    if info.partial:
        yield "This capture is partial: the recording was cut short, so the last dispatches may be missing."
    if info.dropped_records:
        yield f"The recorder dropped {info.dropped_records:,} records, so counts and totals are too low."
    yield from info.notes
    yield from study.notes


def _times(study: Study, kernels: Sequence[KernelAnalysis]) -> Iterator[str]:
    times = study.evaluator.durations[study.rows]
    if not len(times):
        return
    if unknown := int(np.isnan(times).sum()):
        which = "The dispatches" if unknown == len(times) else f"{unknown:,} dispatches"
        yield f"{which} have no valid duration, so they add no time and have no rates."
    elif not times.any():
        yield "Every duration is 0, so there are no rates. The timestamps were lost or rounded."
    total, exclusive = sum(k.total_ns for k in kernels), sum(k.exclusive_ns for k in kernels)
    if total - exclusive > 0.01 * total:
        yield (
            f"Dispatches on one stream overlap, so their durations count {1 - exclusive / total:.1%} of the "
            "total twice. A kernel's exclusive time leaves out what an earlier dispatch already covers."
        )


def _hardware(study: Study) -> Iterator[str]:
    if not study.capture.counters.replay:
        return
    gpus = study.capture.info.environment.gpus
    if len({gpu.arch for gpu in gpus}) > 1:
        yield f"The GPUs are of different kinds, and the peaks are those of the first, {gpus[0].name}."
    if "l1_missed" not in study.evaluator.catalog.terms:
        return
    if not gpus and not study.filters.arch:
        yield "The capture does not name its GPU, so metrics that need its sizes are left out. Try --arch."
    else:
        missing = [
            name for name in ("max_sclk", "cu_per_gpu", "num_xcd") if name not in study.evaluator.specs
        ]
        if "l1_line" in study.evaluator.specs and not study.evaluator.bind("dram_peak"):
            missing.append("max_mclk" if "num_hbm_channels" in study.evaluator.specs else "hbm_bw")
        if missing:
            flag = ",".join(f"{name}:VALUE" for name in missing)
            yield f"Some peaks are unknown for lack of specs. Give them with --specs-correction {flag}"


def _counters(kernels: Sequence[KernelAnalysis], about: Mapping[str, MetricInfo]) -> Iterator[str]:
    if mixed := [name for name, info in about.items() if info.mixed_replays]:
        mixed.sort(key=lambda name: name not in HIT_RATES)
        yield (
            f"The counters of {_some(mixed)} come from different replays of the program. "
            "Such a value describes no single execution."
        )
    if unpooled := [name for name, info in about.items() if not info.poolable and info.unit]:
        unpooled.sort(key=lambda name: name not in HIT_RATES)
        yield (
            f"{_some(unpooled)} cannot be pooled: the capture has the ratio but not its denominator. "
            "The mean counts a small launch as much as a large one."
        )
    worst: dict[str, tuple[float, int]] = {}
    for name, info in about.items():
        for kernel in kernels if info.peak else ():
            if (figure := kernel.metrics.get(name)) and exceeds_peak(figure.max, info):
                worst[name] = max(
                    worst.get(name, (0, 0)), ((figure.max or 0) / (info.peak or 1), kernel.rank)
                )
    if worst:
        names = sorted(worst, key=lambda name: -worst[name][0])
        examples = [f"{name} ({worst[name][0]:.0%} of it, in kernel {worst[name][1]})" for name in names]
        yield (
            f"A value passes its peak in {_some(examples)}. Counters and time may come from different "
            "replays or from wrongly paired dispatches, or the specs may be wrong."
        )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more metrics" if len(names) > 3 else "")
