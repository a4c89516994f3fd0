"""The metrics and panels of a target, put together from the TOML tables."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Literal

import msgspec

from kernelscope.core.stored import load_table
from kernelscope.profile.metrics.formula import names_in

Aggregation = Literal["ratio", "count", "level", "reported"]

_PACKAGE = "kernelscope.profile.metrics"
_RDNA_COUNTERS = re.compile("GL2C_|SQC_LDS_|SQ_INST_CYCLES_VALU|SQ_INSTS_(TEX|WAVE32)")


@dataclass(frozen=True)
class Definition:
    """One way to compute a metric.

    A ratio is `value / weight`. A reported value is a ratio that the profiler has already divided
    by `weight`. A count adds up over dispatches, and a level does not.
    """

    title: str
    unit: str
    aggregation: Aggregation
    value: str
    weight: str = ""
    peak: str = ""

    @property
    def formula(self) -> str:
        """The formula, for people."""
        if self.aggregation != "ratio":
            return self.value
        return " / ".join(f"({side})" if " " in side else side for side in (self.value, self.weight))


class Panel(msgspec.Struct, frozen=True, kw_only=True):
    """A table of metrics. `rows` gives a metric's name by its id, such as 17.1.2."""

    id: str
    title: str
    rows: dict[str, str]
    per_channel: bool = False


class ChartBox(msgspec.Struct, frozen=True):
    """A part of the memory chart: a unit in an even column, or the traffic between two in an odd one."""

    column: int
    title: str
    metrics: list[str]


class _PanelRow(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    title: str
    metrics: list[str]
    per_channel: bool = False


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    term: dict[str, str] = {}
    ratio: dict[str, list[str]] = {}
    count: dict[str, list[str]] = {}
    level: dict[str, list[str]] = {}
    reported: dict[str, list[str]] = {}
    roof: dict[str, tuple[str, str, str]] = {}
    without: list[str] = []
    prefer_reported: list[str] = []
    gaps: dict[str, list[str]] = {}
    swaps: dict[str, dict[str, str]] = {}
    panel: list[_PanelRow] = []
    chart: list[ChartBox] = []


class _Target(msgspec.Struct, forbid_unknown_fields=True):
    match: str
    tables: list[str]
    constants: dict[str, float] = {}


@dataclass(frozen=True)
class Catalog:
    """All that can be computed on one target. A metric's definitions stand in the order of preference."""

    metrics: dict[str, list[Definition]]
    terms: dict[str, str]
    constants: dict[str, float]
    panels: list[Panel]
    chart: list[ChartBox]
    # The title, unit and formula of each ceiling of the roofline.
    roofs: dict[str, tuple[str, str, str]]

    def inputs_of(self, metrics: Iterable[str]) -> set[str]:
        """List the counters and specs that these metrics may use."""
        formulas = [f for m in metrics for d in self.metrics.get(m, ()) for f in (d.value, d.weight, d.peak)]
        names: set[str] = set()
        while formulas:
            new = names_in(formulas.pop() or "0") - names
            names |= new
            formulas += [self.terms[name] for name in new if name in self.terms]
        return names - self.terms.keys()


def target_of(arch: str, counters: Collection[str]) -> str:
    """Name the tables that suit a capture. One that does not name its GPU is judged by its counters."""
    if not counters:
        return ""
    if arch:
        return arch.partition(":")[0]
    if any("__" in name for name in counters):
        return "nvidia"
    return "rdna" if any(_RDNA_COUNTERS.match(name) for name in counters) else "cdna"


@cache
def catalog_for(target: str) -> Catalog:
    """Load the catalog of a target."""
    targets = load_table(_PACKAGE, "tables/targets.toml", dict[str, list[_Target]])["target"]
    chosen = next(row for row in targets if re.fullmatch(row.match, target, re.DOTALL))
    tables = [_table(name) for name in chosen.tables]
    terms = {name: formula for table in tables for name, formula in table.term.items()}
    metrics = _definitions(tables)
    roofs = {name: roof for table in tables for name, roof in table.roof.items()}
    if "all_flops" not in terms:
        metrics = {name: ways for name, ways in metrics.items() if ways[0].value != "all_flops"}
    return Catalog(metrics, terms, chosen.constants, list(_panels(tables, metrics)), tables[-1].chart, roofs)


@cache
def _table(name: str) -> _Table:
    return load_table(_PACKAGE, f"tables/{name}.toml", _Table)


def _definitions(tables: list[_Table]) -> dict[str, list[Definition]]:
    computed: dict[str, Definition] = {}
    reported: dict[str, Definition] = {}
    for table in tables:
        for name in table.without:
            del computed[name]
        for name, (title, unit, *formulas) in table.ratio.items():
            computed[name] = Definition(title, unit, "ratio", *formulas)
        for name, (title, unit, value) in table.count.items():
            computed[name] = Definition(title, unit, "count", value)
        for name, (title, unit, value, *peak) in table.level.items():
            computed[name] = Definition(title, unit, "level", value, "", *peak)
        for name, (title, unit, *formulas) in table.reported.items():
            reported[name] = Definition(title, unit, "reported", *formulas)
    metrics = defaultdict(list)
    for name, definition in (*computed.items(), *reported.items()):
        metrics[name].append(definition)
    for name in (name for table in tables for name in table.prefer_reported):
        metrics[name].reverse()
    return dict(metrics)


def _panels(tables: list[_Table], metrics: Collection[str]) -> Iterable[Panel]:
    for row in tables[-1].panel:
        gaps = {name for table in tables for name in table.gaps.get(row.id, ())}
        swaps = {old: new for table in tables for old, new in table.swaps.get(row.id, {}).items()}
        numbered = [swaps.get(name, name) for name in row.metrics if name in metrics or name in gaps]
        rows = {f"{row.id}.{place}": name for place, name in enumerate(numbered) if name in metrics}
        if rows:
            yield Panel(id=row.id, title=row.title, rows=rows, per_channel=row.per_channel)
