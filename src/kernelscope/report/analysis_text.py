"""An analysis on a terminal."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from kernelscope.core.kernel_names import short_names
from kernelscope.core.words import plural, shorten
from kernelscope.profile.analysis import Analysis, Changes, KernelAnalysis, MetricInfo, Standing
from kernelscope.profile.caveats import exceeds_peak
from kernelscope.profile.groups.signals import SIGNAL_METRICS
from kernelscope.profile.metrics.aggregate import Figure
from kernelscope.report.budget_text import (
    ROWS_LISTED,
    print_advice,
    print_budgets,
    print_run_changes,
    print_shares,
)
from kernelscope.report.terminal import print_table, say
from kernelscope.report.units import UNKNOWN, duration, share, times

_TIME_UNITS = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1}
_PANEL_HEADINGS = ("id", "metric", ">pooled", ">mean", ">std", ">min", ">max", "unit", ">peak", ">of peak")
_KERNELS_LISTED = 20
_DISPATCHES_LISTED = 10
_SPLITS_SHOWN = 3


@dataclass(frozen=True)
class View:
    """How to print. `filtered` and `blocks` tell whether the user chose dispatches, and panels."""

    decimals: int = 2
    time_unit: str | None = None
    limit: int | None = None
    columns: Sequence[int] | None = None
    list_only: bool = False
    filtered: bool = False
    blocks: bool = False

    def time(self, ns: float | None) -> str:
        """Write nanoseconds."""
        if ns is None or not self.time_unit:
            return duration(ns)
        return f"{ns / _TIME_UNITS[self.time_unit]:,.{self.decimals}f} {self.time_unit}"

    def number(self, value: float | None, about: MetricInfo) -> str:
        """Write a metric's value."""
        if value is None:
            return UNKNOWN
        if about.unit == "ns":
            return self.time(value)
        whole = about.unit != "%" and about.aggregation in ("count", "level") and value == int(value)
        return f"{value:,.{0 if whole else self.decimals}f}"

    def typical(self, figure: Figure | None, about: MetricInfo) -> str:
        """Write the pooled value, or else the mean and say so."""
        if figure is None:
            return UNKNOWN
        if not figure.count:
            return "idle"
        text = self.number(figure.mean if figure.pooled is None else figure.pooled, about)
        return text + ("%" if about.unit == "%" else "") + (" (mean)" if figure.pooled is None else "")


def print_analysis(analysis: Analysis, view: View) -> None:
    """Print the whole run and its kernels, then the groups and panels of the chosen ones."""
    if analysis.comparison:
        _print_changes(analysis, analysis.comparison, view)
        return
    _print_heading(analysis, view)
    if not analysis.kernels:
        return
    if not view.list_only and not view.blocks:
        if not view.filtered:
            print_budgets(analysis, view.time)
            print_advice(analysis, view.time)
        print_shares(analysis, view.limit or ROWS_LISTED, view.time)
    listed = analysis.kernels[: view.limit or (None if view.list_only else _KERNELS_LISTED)]
    _print_kernels(analysis, listed, view)
    if view.list_only or view.filtered:
        _print_dispatches(analysis, view)
    if view.list_only:
        return
    for standing in analysis.standings:
        _print_standing(analysis, standing, view)
    has_counters = any(not panel.id.startswith("7.1") for panel in analysis.panels)
    detailed = listed if view.filtered or view.blocks else listed[: int(has_counters)]
    split = [kernel for kernel in listed[len(detailed) :] if kernel.explanation][:_SPLITS_SHOWN]
    for kernel in detailed:
        _print_groups(analysis, kernel, view)
        _print_panels(analysis, kernel, view)
    for kernel in split:
        _print_groups(analysis, kernel, view)
    if len(analysis.kernels) > len(detailed):
        command = f"kernelscope analyze {shlex.quote(analysis.path)} -k RANK"
        say(f"\nFor one kernel's groups and metrics: {command}", "dim")


def _print_heading(analysis: Analysis, view: View) -> None:
    gpus = ", ".join(dict.fromkeys(gpu.name for gpu in analysis.gpus))
    say(f"{analysis.path}: {analysis.source}{', on ' if gpus else ''}{gpus}", "bold")
    kernels = plural(len(analysis.kernels), "kernel")
    facts = f"{plural(analysis.dispatch_count, 'dispatch', 'es')} of {kernels}"
    facts += f", {view.time(analysis.total_ns)} in kernels"
    if analysis.busy_ns is not None and analysis.busy_ns < 0.995 * analysis.total_ns:
        facts += f", {view.time(analysis.busy_ns)} with overlaps counted once"
    say(facts)
    if analysis.partial or analysis.dropped_records:
        state = "PARTIAL capture" if analysis.partial else "Incomplete capture"
        say(f"{state}: {plural(analysis.dropped_records, 'dropped record')}", "bold yellow")
    say("")


def _print_kernels(analysis: Analysis, kernels: Sequence[KernelAnalysis], view: View) -> None:
    overlap = sum(kernel.exclusive_ns for kernel in analysis.kernels) < 0.99 * analysis.total_ns
    rate = analysis.metrics.get("l2_hit_rate")
    headings = [">rank", ">time", ">share", *[">exclusive"] * overlap, ">dispatches", ">mean", ">groups"]
    rows = []
    for kernel, name in zip(kernels, short_names([k.display_name for k in kernels], 90), strict=True):
        time, hits = kernel.metrics.get("duration"), kernel.metrics.get("l2_hit_rate")
        row = [kernel.rank, view.time(kernel.total_ns), share(kernel.total_ns, analysis.capture_total_ns)]
        row += [view.time(kernel.exclusive_ns)] * overlap
        row += [f"{kernel.dispatch_count:,}", view.time(time.mean if time else None), len(kernel.groups)]
        if rate:
            row += [
                view.number(value, rate) for value in ((hits.pooled, hits.mean) if hits else (None, None))
            ]
        rows.append([*row, name])
    print_table([*headings, *([">L2 hit % pooled", ">mean"] if rate else []), "kernel"], rows)
    if len(kernels) < len(analysis.kernels):
        say(
            f"and {len(analysis.kernels) - len(kernels):,} more kernels: see --max-stat-num or --list-stats",
            "dim",
        )


def _print_dispatches(analysis: Analysis, view: View) -> None:
    listed = analysis.dispatches[: view.limit or (None if view.list_only else _DISPATCHES_LISTED)]
    rows = (
        (
            d.id,
            d.rank,
            d.launch,
            d.group,
            view.time(d.duration_ns),
            *(_known(v) for v in (d.device, d.stream)),
        )
        for d in listed
    )
    say("")
    print_table([">dispatch", ">kernel", ">launch", ">group", ">time", ">GPU", ">stream"], rows)
    if len(listed) < analysis.dispatch_count:
        say(f"and {analysis.dispatch_count - len(listed):,} more dispatches: --csv writes them all", "dim")


def _known(value: int | None) -> object:
    return UNKNOWN if value is None else value


def _print_standing(analysis: Analysis, standing: Standing, view: View) -> None:
    say("\n" + standing.explanation[0], "bold")
    for sentence in standing.explanation[1:]:
        say(sentence)
    rows = []
    for name, place in standing.metrics.items():
        about = analysis.metrics[name]
        values = [
            view.number(place.value, about),
            UNKNOWN if place.percentile is None else f"{place.percentile:.0f}",
        ]
        kernel = [view.number(getattr(place.kernel, key), about) for key in ("pooled", "mean", "min", "max")]
        rows.append([_title(about), *values, view.typical(place.group, about), *kernel])
    headings = [
        "metric",
        ">this dispatch",
        ">percentile",
        ">its group",
        ">kernel pooled",
        ">mean",
        ">min",
        ">max",
    ]
    print_table(headings, rows)


def _title(about: MetricInfo) -> str:
    return (
        about.title
        if about.unit == "ns" or about.unit in about.title.lower()
        else f"{about.title} ({about.unit})"
    )


def _print_groups(analysis: Analysis, kernel: KernelAnalysis, view: View) -> None:
    say(f"\nKernel {kernel.rank}: {shorten(kernel.display_name, 400)}", "bold")
    for sentence in kernel.explanation:
        say(sentence)
    if len(kernel.groups) < 2:
        return
    differing = {"duration", "l2_hit_rate", *(name for group in kernel.groups for name in group.differs_in)}
    shown = {
        name: analysis.metrics[name] for name in SIGNAL_METRICS if name in differing & kernel.metrics.keys()
    }
    rows = (
        [
            group.number,
            f"{group.dispatch_count:,}",
            share(group.total_ns, kernel.total_ns),
            *(view.typical(group.metrics.get(name), about) for name, about in shown.items()),
            ", ".join(map(str, group.first_ids[:3])) + (", ..." if group.dispatch_count > 3 else ""),
            group.description,
        ]
        for group in kernel.groups
    )
    titles = [f">{about.title}" for about in shown.values()]
    print_table([">group", ">dispatches", ">of time", *titles, "ids", "which launches"], rows)


def _print_panels(analysis: Analysis, kernel: KernelAnalysis, view: View) -> None:
    columns = view.columns or range(len(_PANEL_HEADINGS))
    marks = set()
    for panel in analysis.panels:
        rows = []
        for id, name in panel.rows.items():
            if figure := kernel.metrics.get(name):
                row, own = _panel_row(id, figure, analysis.metrics[name], view)
                rows.append([row[column] for column in columns])
                marks |= own
        if rows:
            say(f"\n{panel.id} {panel.title}", "bold")
            print_table([_PANEL_HEADINGS[column] for column in columns], rows)
    _print_channels(analysis, kernel, view)
    if marks:
        say("\n" + "\n".join(sorted(marks)), "dim")


def _panel_row(id: str, figure: Figure, about: MetricInfo, view: View) -> tuple[list[str], set[str]]:
    marks = {
        "* counters from different replays": about.mixed_replays,
        "! a dispatch passes the peak": exceeds_peak(figure.max, about),
        "~ idle dispatches, whose denominator is 0, are left out": figure.idle and figure.count,
    }
    own = [mark for mark, applies in marks.items() if applies]
    values = [view.number(v, about) for v in (figure.pooled, figure.mean, figure.std, figure.min, figure.max)]
    if figure.pooled is None:
        values[0] = "cannot pool" if figure.count else "idle"
    bounded = about.peak is not None and about.unit != "%"
    peak = [view.number(about.peak, about), share(figure.pooled, about.peak or 0)] if bounded else ["", ""]
    title = f"{about.title} {''.join(mark[0] for mark in own)}".strip()
    return [id, title, *values, "" if about.unit == "ns" else about.unit, *peak], set(own)


def _print_channels(analysis: Analysis, kernel: KernelAnalysis, view: View) -> None:
    """Print every channel if that panel was asked for, and otherwise how far the channels lie apart."""
    panels = [panel for panel in analysis.panels if panel.per_channel and kernel.channels]
    rows = []
    for panel in panels:
        own = {id: (kernel.channels[name], analysis.metrics[name]) for id, name in panel.rows.items()}
        if view.blocks:
            say(f"\n{panel.id} {panel.title}, pooled", "bold")
            cells = [[view.number(value, about) for value in values] for values, about in own.values()]
            lines = ((channel, *row) for channel, row in enumerate(zip(*cells, strict=False)))
            print_table([">channel", *(f">{_title(about)}" for _, about in own.values())], lines)
            continue
        for id, (values, about) in own.items():
            if known := sorted((value, channel) for channel, value in enumerate(values) if value is not None):
                low, middle, high = (view.number(known[at][0], about) for at in (0, len(known) // 2, -1))
                rows.append([id, about.title, low, middle, high, known[-1][1], about.unit])
    if rows:
        say("\n18 L2 channels, each pooled (-b 18 lists them all)", "bold")
        print_table(["id", "metric", ">lowest", ">median", ">highest", ">in channel", "unit"], rows)


def _print_changes(analysis: Analysis, changes: Changes, view: View) -> None:
    say(
        f"a: {changes.a}, {view.time(changes.a_total_ns)}\nb: {changes.b}, {view.time(changes.b_total_ns)}\n",
        "bold",
    )
    print_run_changes(analysis, changes, view.limit or ROWS_LISTED, view.time)
    listed = changes.kernels[: view.limit or _KERNELS_LISTED]
    rows = (
        [
            one.a.rank,
            *(f"{kernel.dispatch_count:,}" for kernel in (one.a, one.b)),
            *(view.time(kernel.total_ns / kernel.dispatch_count) for kernel in (one.a, one.b)),
            times(one.ratio),
            UNKNOWN if one.low is None else f"{one.low:.3f} to {one.high:.3f}",
            one.verdict,
            name,
        ]
        for one, name in zip(listed, short_names([one.name for one in listed], 90), strict=True)
    )
    headings = [
        ">rank in a",
        ">launches a",
        ">b",
        ">mean time a",
        ">b",
        ">b/a",
        ">95% interval",
        "b is",
        "kernel",
    ]
    print_table(headings, rows)
    say("The interval covers the spread between launches, not that between runs.", "dim")
    for side, names in (("a", changes.only_in_a), ("b", changes.only_in_b)):
        if names:
            shown = "; ".join(shorten(name, 60) for name in names[:3]) + ("; ..." if len(names) > 3 else "")
            say(f"Only in {side}: {plural(len(names), 'kernel')} ({shown})")
    for one in [] if view.list_only else listed if view.filtered or view.blocks else listed[:1]:
        say(f"\nKernel {one.a.rank}: {shorten(one.name, 400)}", "bold")
        for panel in analysis.panels:
            lines = [
                _change_row(id, one.a.metrics[name], one.b.metrics[name], analysis.metrics[name], view)
                for id, name in panel.rows.items()
                if name in one.a.metrics and name in one.b.metrics
            ]
            if lines:
                say(f"\n{panel.id} {panel.title}", "bold")
                print_table(["id", "metric", ">pooled a", ">b", ">change", ">mean a", ">b", ">change"], lines)


def _change_row(id: str, a: Figure, b: Figure, about: MetricInfo, view: View) -> list[str]:
    row = [id, _title(about)]
    for before, after in ((a.pooled, b.pooled), (a.mean, b.mean)):
        change = f"{after / before - 1:+.1%}" if before and after is not None else UNKNOWN
        row += [view.number(before, about), view.number(after, about), change]
    return row
