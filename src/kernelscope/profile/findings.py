"""Aggregates a study into an Analysis."""

import re
from collections.abc import Mapping

import numpy as np

from kernelscope.binary.demangle import display_name
from kernelscope.core.targets import find_device
from kernelscope.profile.analysis import (
    Analysis,
    Dispatch,
    Group,
    KernelAnalysis,
    MetricInfo,
    Position,
    Roof,
    Standing,
)
from kernelscope.profile.arrays import Array, integers
from kernelscope.profile.attribution import modules_at
from kernelscope.profile.budget.gpus import has_clock
from kernelscope.profile.budget.operators import operator_shares
from kernelscope.profile.budget.ranks import rank_waits
from kernelscope.profile.budget.shares import collective_shares, shares, unattributed
from kernelscope.profile.busy import busy_time
from kernelscope.profile.caveats import caveats
from kernelscope.profile.explanation import causes_of, describe_part, explain_dispatch, explain_kernel
from kernelscope.profile.groups.signals import SIGNAL_METRICS
from kernelscope.profile.metrics.aggregate import Figure, moments, pool_channels
from kernelscope.profile.metrics.evaluate import Metric
from kernelscope.profile.study import Study

MAX_LISTED_DISPATCHES = 1000
MAX_STANDINGS = 20
MAX_KERNELS_WITH_CHANNELS = 20


def summarise(study: Study) -> Analysis:
    """Give each chosen kernel and group its figures, and explain them."""
    capture, evaluator = study.capture, study.evaluator
    names = dict.fromkeys([*study.metrics, *(name for panel in study.panels for name in panel.rows.values())])
    about = {name: _describe(study, metric) for name in names if (metric := evaluator.metric(name))}
    table = capture.dispatches
    lanes = table.select(["start_ns", "end_ns", "process", "device", "stream"])
    times = np.nan_to_num(evaluator.durations)
    traced = has_clock(capture) and table["start_ns"].null_count < max(len(table), 1)
    kernels = _kernels(study, about, times, study.added_time if traced else times)
    first_rows = np.sort(study.rows)
    listed = _dispatches(study, first_rows[:MAX_LISTED_DISPATCHES])
    asked = first_rows[:MAX_STANDINGS] if study.filters.dispatches else first_rows[:0]
    roofs = {name: (roof, evaluator.number(evaluator.bind(roof[2]))) for name, roof in _roofs(study).items()}
    gpus = capture.info.environment.gpus
    device = study.filters.device or (find_device(gpus[0].name) if gpus else None)
    total, operators = (
        times[study.rows].sum(),
        operator_shares(capture, study.rows, times, study.ranks, device),
    )
    modules = (
        None if capture.modules is None else shares(modules_at(capture, study.origins), study.rows, times)
    )
    lines = shares(study.lines, study.rows, times)
    return Analysis(
        path=str(study.path),
        source=capture.info.source,
        gpus=list(gpus),
        dispatch_count=len(study.rows),
        total_ns=_int_if_whole(total),
        busy_ns=busy_time(lanes if len(study.rows) == len(table) else lanes.take(first_rows))
        if traced
        else None,
        capture_total_ns=_int_if_whole(times.sum()),
        partial=capture.info.partial,
        dropped_records=capture.info.dropped_records,
        notes=caveats(study, kernels, about),
        normal_unit=study.filters.normal_unit,
        kernels=kernels,
        standings=[_standing(study, row, one, about) for row, one in zip(asked, listed, strict=False)],
        dispatches=listed,
        metrics=about,
        panels=study.panels,
        roofs=[
            Roof(name=n, title=r[0], unit=r[1], value=value, measured=_is_measured(study, r[2]))
            for n, (r, value) in roofs.items()
            if value
        ],
        memory_chart=evaluator.catalog.chart,
        specs=evaluator.specs,
        time_budget=study.run.budgets,
        operators=operators,
        unattributed_ns=unattributed(operators, total),
        modules=modules,
        outside_modules_ns=unattributed(modules, total),
        lines=lines,
        outside_lines_ns=unattributed(lines, total),
        collectives=collective_shares(capture, study.rows, times),
        ranks=rank_waits(capture, times),
    )


def _is_measured(study: Study, formula: str) -> bool:
    return any(map(study.evaluator.bind, re.findall(r"measured_\w+", formula)))


def _roofs(study: Study) -> dict[str, tuple[str, str, str]]:
    return study.evaluator.catalog.roofs if "flop_rate" in study.metrics else {}


def _describe(study: Study, metric: Metric) -> MetricInfo:
    definition, normal = metric.definition, study.filters.normal_unit
    per = (
        f" {normal.replace('_', ' ')}" if definition.aggregation == "count" and normal != "per_kernel" else ""
    )
    replay = study.capture.counters.replay
    return MetricInfo(
        title=definition.title,
        unit=definition.unit + per,
        formula=definition.formula,
        aggregation=definition.aggregation,
        peak=study.evaluator.number(metric.peak),
        poolable=metric.weight is not None,
        mixed_replays=len({replay[name] for name in metric.counters}) > 1,
    )


def _kernels(
    study: Study, about: Mapping[str, MetricInfo], times: Array, exclusive: Array
) -> list[KernelAnalysis]:
    rows = study.rows
    if not len(rows):
        return []
    ranks, numbers = study.ranks[rows], study.groups[rows]
    starts = np.flatnonzero(np.diff(ranks, prepend=-1) | np.diff(numbers, prepend=-1))
    first_groups = np.flatnonzero(np.diff(ranks[starts], prepend=-1))
    of_groups: list[dict[str, Figure]] = [{} for _ in starts]
    of_kernels: list[dict[str, Figure]] = [{} for _ in first_groups]
    for name in study.metrics:
        sums = moments(study.evaluator.values(name, rows), starts)
        figures = sums.figures()
        merged = sums.merge(first_groups).figures() if len(starts) > len(first_groups) else figures
        for own, figure in zip([*of_groups, *of_kernels], [*figures, *merged], strict=True):
            if figure is not None:
                own[name] = figure

    ids, bounds = integers(study.capture.dispatches["id"]), [*starts.tolist(), len(rows)]
    group_bounds = [*first_groups.tolist(), len(starts)]
    channel_metrics = [name for panel in study.panels if panel.per_channel for name in panel.rows.values()]
    kernels = []
    for index, kernel in enumerate(study.kernels):
        groups = []
        for run in range(group_bounds[index], group_bounds[index + 1]):
            members, number = rows[bounds[run] : bounds[run + 1]], int(numbers[bounds[run]])
            part = kernel.parts[number - 1]
            groups.append(
                Group(
                    number=number,
                    dispatch_count=len(members),
                    total_ns=_int_if_whole(times[members].sum()),
                    description=describe_part(part),
                    causes=causes_of(part),
                    differs_in=list(dict.fromkeys(trait.metric for trait in part.traits)),
                    first_ids=ids[members[:5]].tolist(),
                    metrics=of_groups[run],
                )
            )
        members = rows[bounds[group_bounds[index]] : bounds[group_bounds[index + 1]]]
        detailed = channel_metrics if index < MAX_KERNELS_WITH_CHANNELS else []
        kernels.append(
            KernelAnalysis(
                rank=kernel.rank,
                name=kernel.name,
                display_name=display_name(kernel.name),
                dispatch_count=len(members),
                total_ns=_int_if_whole(times[members].sum()),
                exclusive_ns=_int_if_whole(exclusive[members].sum()),
                explanation=explain_kernel(kernel.parts, groups, of_kernels[index], about),
                metrics=of_kernels[index],
                groups=groups,
                channels={name: pool_channels(study.evaluator.values(name, members)) for name in detailed},
            )
        )
    return sorted(kernels, key=lambda kernel: (-kernel.total_ns, kernel.rank))


def _dispatches(study: Study, rows: Array) -> list[Dispatch]:
    table = study.capture.dispatches
    own = {
        name: integers(table[name])[rows].tolist()
        for name in ("id", "start_ns", "end_ns", "device", "stream")
    }
    return [
        Dispatch(
            kernel=study.all_kernels[study.ranks[row]].name,
            rank=int(study.ranks[row]),
            launch=int(study.launches[row]) + 1,
            group=int(study.groups[row]),
            duration_ns=None if np.isnan(time := study.evaluator.durations[row]) else _int_if_whole(time),
            id=own["id"][index],
            **{name: None if v[index] == -1 else v[index] for name, v in own.items() if name != "id"},
        )
        for index, row in enumerate(rows.tolist())
    ]


def _standing(study: Study, row: int, dispatch: Dispatch, about: Mapping[str, MetricInfo]) -> Standing:
    kernel = next(kernel for kernel in study.kernels if kernel.rank == dispatch.rank)
    rows = np.concatenate([kernel.rows[part.launches] for part in kernel.parts])
    starts = np.cumsum([0, *(len(part.launches) for part in kernel.parts[:-1])])
    place = int((rows == row).argmax())
    positions = {}
    for name in filter(about.__contains__, SIGNAL_METRICS):
        values = study.evaluator.values(name, rows)
        sums = moments(values, starts)
        if whole := sums.merge(starts[:1]).figures()[0]:
            value = float(values.value[place])
            below = np.sum(values.value < value) + np.sum(values.value == value) / 2
            known = not np.isnan(value)
            positions[name] = Position(
                value=value if known else None,
                percentile=100 * float(below) / whole.count if known else None,
                group=sums.figures()[dispatch.group - 1],
                kernel=whole,
            )
    explanation = explain_dispatch(dispatch, kernel.parts, positions, about)
    return Standing(dispatch=dispatch, explanation=explanation, metrics=positions)


def _int_if_whole(nanoseconds: float) -> float:
    """Only times that were averaged over replays have a fraction."""
    value = round(float(nanoseconds), 3)
    return int(value) if value.is_integer() else value
