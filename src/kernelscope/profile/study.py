"""The chosen dispatches of a capture, each with its kernel and group: what all reports are made from."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import msgspec
import numpy as np

from kernelscope.core.errors import InputError
from kernelscope.profile.arrays import Array, integers, stable_order
from kernelscope.profile.attribution import Labels, lines_at, origins
from kernelscope.profile.budget.gpus import Run, study_run
from kernelscope.profile.busy import added_time
from kernelscope.profile.capture import Capture
from kernelscope.profile.groups.factors import LaunchFacts
from kernelscope.profile.groups.signals import SIGNAL_METRICS, read_signals
from kernelscope.profile.groups.split import Part, split_kernel
from kernelscope.profile.metrics.catalog import Catalog, Panel, catalog_for, target_of
from kernelscope.profile.metrics.evaluate import NORMAL_UNITS, Evaluator, counters_named
from kernelscope.profile.nesting import Moments
from kernelscope.profile.readers import read_profile
from kernelscope.profile.selection import Filters, is_under, select_panels, select_rows
from kernelscope.profile.summary import KernelSummary, rank_kernels

# The panels of each L2 channel read 20 times as many counters as all others.
MAX_CHANNEL_DISPATCHES = 5_000
# Counters that no metric uses get a panel where they were picked by hand, and so are few.
_MAX_OTHER_COUNTERS = 40
_OTHER_PANEL = "30.1"
# rocprof-compute's blocks for the top kernels and the system, which we always print.
_HEADING_BLOCKS = ("0", "1")
_DESCRIPTIVE = re.compile(
    r"(launch|profiler|nvlink|numa|c2clink|derived|gpu__time|sm(sp)?__maximum)_|.*(\[\d+\]|\.(min|max))$"
)


@dataclass(frozen=True)
class KernelStudy:
    """A chosen kernel. `rows` and `parts` cover all its launches, so that no filter changes its groups."""

    rank: int
    name: str
    rows: Array
    parts: list[Part]


@dataclass(frozen=True)
class Study:
    """`rows` are the chosen dispatches, by kernel, then group, then launch."""

    path: Path
    capture: Capture
    filters: Filters
    evaluator: Evaluator
    all_kernels: list[KernelSummary]
    kernels: list[KernelStudy]
    panels: list[Panel]
    notes: list[str]
    rows: Array
    # For each row of the capture: its kernel's rank, its group from 1, and its launch number from 0.
    ranks: Array
    groups: Array
    launches: Array

    @cached_property
    def added_time(self) -> Array:
        """For each row of the capture, the time that no earlier dispatch of its stream covers."""
        return added_time(self.capture.dispatches)

    @cached_property
    def origins(self) -> Moments:
        """For each row of the capture, the moment at which the program asked for it."""
        return origins(self.capture)

    @cached_property
    def lines(self) -> Labels | None:
        """For each row of the capture, its source line."""
        return None if self.capture.frames is None else lines_at(self.capture, self.origins)

    @cached_property
    def run(self) -> Run:
        """The time budgets, which no filter changes."""
        return study_run(self.capture, self.added_time)

    @property
    def metrics(self) -> list[str]:
        """The metrics with one value a dispatch: those of the panels, and those that the groups rest on."""
        shown = (name for panel in self.panels if not panel.per_channel for name in panel.rows.values())
        return list(dict.fromkeys([*filter(self.evaluator.metric, SIGNAL_METRICS), *shown]))


def study_profile(path: Path, filters: Filters) -> Study:
    """Open a profile, apply the filters and find the groups."""
    if filters.normal_unit not in NORMAL_UNITS:
        raise InputError(f"{filters.normal_unit!r} is no normal unit. Use one of: {', '.join(NORMAL_UNITS)}")

    @cache
    def inputs(target: str) -> set[str]:
        catalog = catalog_for(target)
        panels = [p for p in select_panels(catalog, filters.blocks) if not p.id.startswith("18.")]
        names = catalog.inputs_of([*SIGNAL_METRICS, *(name for p in panels for name in p.rows.values())])
        return {"SQ_WAVES", "GRBM_GUI_ACTIVE", *(name for name in names if "[" not in name)}

    def prefetch(arch: str, counters: Collection[str]) -> list[str]:
        names = inputs(target_of(filters.arch or arch, counters))
        return [found for name in names for found in counters_named(name, counters)]

    capture = read_profile(path, prefetch)
    if not len(capture.dispatches) and (filters.kernels or filters.dispatches or filters.gpus):
        raise InputError(f"{path} holds no dispatches: its program ran no kernel")
    summaries, ranks = rank_kernels(capture.dispatches)
    names = [kernel.name for kernel in summaries]
    chosen = select_rows(path, capture.dispatches, names, ranks, filters)
    evaluator = _evaluator(capture, filters)
    panels, notes = _panels(path, capture, evaluator, filters)
    evaluator.load([*SIGNAL_METRICS, *(name for panel in panels for name in panel.rows.values())])

    order = _launch_order(capture)
    facts, signals = LaunchFacts(capture, order, ranks, names), read_signals(evaluator)
    by_kernel = order[stable_order(ranks[order])]
    ends = np.cumsum([kernel.dispatch_count for kernel in summaries])
    groups, launches = np.zeros(len(order), np.int64), np.zeros(len(order), np.int64)
    kernels, pieces = [], [np.empty(0, np.int64)]
    for rank in np.flatnonzero(np.bincount(ranks[chosen])).tolist():
        rows = by_kernel[ends[rank] - summaries[rank].dispatch_count : ends[rank]]
        kernels.append(KernelStudy(rank, names[rank], rows, split_kernel(rows, signals, facts)))
        launches[rows] = np.arange(len(rows))
        for number, part in enumerate(kernels[-1].parts, 1):
            members = rows[part.launches]
            groups[members] = number
            pieces.append(members[chosen[members]])
    rows = np.concatenate(pieces)
    return Study(
        path, capture, filters, evaluator, summaries, kernels, panels, notes, rows, ranks, groups, launches
    )


def _launch_order(capture: Capture) -> Array:
    starts = capture.dispatches["start_ns"]
    return np.argsort(integers(capture.dispatches["id"] if starts.null_count else starts), kind="stable")


def _evaluator(capture: Capture, filters: Filters) -> Evaluator:
    gpus = capture.info.environment.gpus
    catalog = catalog_for(target_of(filters.arch or (gpus[0].arch if gpus else ""), capture.counters.replay))
    if filters.specs:
        used = catalog.inputs_of(catalog.metrics) | capture.info.specs.keys()
        known = {name for name in used if name.islower() and "__" not in name}
        if unknown := filters.specs.keys() - known - {"ns"}:
            specs = ", ".join(sorted(known - {"ns", *capture.dispatches.column_names}))
            raise InputError(
                f"no metric of this capture uses the spec {min(unknown)}. They use: {specs or 'none'}"
            )
    return Evaluator(capture, catalog, filters.specs, filters.normal_unit)


def _panels(
    path: Path, capture: Capture, evaluator: Evaluator, filters: Filters
) -> tuple[list[Panel], list[str]]:
    """Keep the rows that the capture has counters for."""
    asked = select_panels(evaluator.catalog, filters.blocks)
    notes = []
    if capture.counters.replay and not evaluator.bind(NORMAL_UNITS[filters.normal_unit]):
        notes.append(f"{path} lacks what {filters.normal_unit} divides by, so counts are left out.")
    if not filters.blocks and len(capture.dispatches) > MAX_CHANNEL_DISPATCHES:
        if any(p.id.startswith("18.") and evaluator.metric(n) for p in asked for n in p.rows.values()):
            notes.append("The L2 channels of so many dispatches are read only when asked for, with -b 18.")
        asked = [panel for panel in asked if not panel.id.startswith("18.")]
    if not filters.blocks or any(is_under(_OTHER_PANEL, "", block) for block in filters.blocks):
        asked = [*asked, _other_counters(capture, evaluator)]
    panels = []
    for panel in asked:
        if rows := {id: name for id, name in panel.rows.items() if evaluator.metric(name)}:
            panels.append(msgspec.structs.replace(panel, rows=rows))
    for block in filters.blocks:
        if block in _HEADING_BLOCKS or any(is_under(*row, block) for p in panels for row in p.rows.items()):
            continue
        if not _is_block(block, evaluator.catalog):
            raise InputError(
                f"{block!r} is no panel or metric. List them with: kernelscope analyze --list-metrics ARCH"
            )
        notes.append(f"{path} has no counters for block {block}.")
    return panels, notes


def _is_block(block: str, own: Catalog) -> bool:
    """Scripts pass the same blocks for every capture, so a block of any target will do."""
    return any(
        select_panels(catalog, [block]) for catalog in (own, catalog_for("gfx950"), catalog_for("nvidia"))
    )


def _other_counters(capture: Capture, evaluator: Evaluator) -> Panel:
    others = [name for name in capture.counters.replay if not _DESCRIPTIVE.match(name)]
    if len(others) > _MAX_OTHER_COUNTERS:
        others = []
    elif others:
        inputs = evaluator.catalog.inputs_of(filter(evaluator.metric, evaluator.catalog.metrics))
        used = {found for name in inputs for found in counters_named(name, others)}
        used |= {name.replace(".sum", ".avg") for name in used}
        others = [name for name in others if name not in used and name not in evaluator.catalog.metrics]
    for name in others:
        evaluator.add_counter(name)
    rows = {f"{_OTHER_PANEL}.{place}": name for place, name in enumerate(others)}
    return Panel(id=_OTHER_PANEL, title="Counters that no metric uses", rows=rows)
