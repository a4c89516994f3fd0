"""The whole run on a terminal: time budgets, advice, and the tables by operator, module and line."""

from collections.abc import Callable, Sequence

from kernelscope.core.words import plural, shorten
from kernelscope.profile.analysis import Analysis, Changes
from kernelscope.profile.attribution import shapes_label
from kernelscope.profile.budget.idle import IDLE_CAUSES
from kernelscope.profile.budget.results import Budget, Share, TimeBudget
from kernelscope.report.terminal import print_table, say
from kernelscope.report.units import UNKNOWN, rate, share, size, times

Time = Callable[[float | None], str]

ROWS_LISTED = 8
_ADVICE_SHOWN = 3
_LEAST_SHARE = 0.005
_PARTS = (">span", ">compute", ">exposed communication", ">copies", ">idle")


def print_budgets(analysis: Analysis, time: Time) -> None:
    """Print each GPU's budget, and why it was idle."""
    if not analysis.time_budget:
        return
    rows = []
    for budget in analysis.time_budget:
        rows.append([_gpu(budget), "all", *_parts(budget, time)])
        if (steps := budget.steps) and steps.steady.span_ns != budget.span_ns:
            rows.append(["", "steady", *_parts(steps.steady, time)])
    print_table(["GPU", "time", *_PARTS], rows)
    for budget in analysis.time_budget:
        if steps := budget.steps:
            warm_up = f", {steps.warm_up_count:,} of them warm-up" if steps.warm_up_count else ""
            found = f"{plural(steps.count, 'step')} by {steps.found_by}{warm_up}"
            say(
                f"GPU {_gpu(budget)}: {found}. A steady step takes {time(steps.median_ns)}.{_rest(budget, time)}"
            )
    causes = [
        [
            _gpu(budget),
            time(cause.total_ns),
            share(cause.total_ns, steady.span_ns),
            IDLE_CAUSES[cause.cause],
            shorten(cause.places[0].label, 110) if cause.places else "",
        ]
        for budget in analysis.time_budget
        for steady in [budget.steady]
        for cause in steady.idle_causes
        if cause.total_ns >= _LEAST_SHARE * steady.span_ns
    ]
    if causes:
        say("")
        print_table(["GPU", f">idle{_scope(analysis)}", ">of span", "cause", "costliest place"], causes)
    if ranks := [one for one in analysis.ranks or () if one.collectives]:
        say("")
        waits = (
            [one.rank, f"{one.last_count:,} of {one.collectives:,}", time(one.waited_ns)] for one in ranks
        )
        print_table([">rank", ">last to reach a collective", ">waited for the last"], waits)
    say("")


def print_run_changes(analysis: Analysis, changes: Changes, limit: int, time: Time) -> None:
    """Print both captures' budgets, and the operators that changed most."""
    if changes.a_time_budget and analysis.time_budget:
        sides = (("a", changes.a_time_budget), ("b", analysis.time_budget))
        rows = (
            [side, _gpu(one), *_parts(one, time), time(one.steps.median_ns if one.steps else None)]
            for side, budgets in sides
            for one in budgets
        )
        print_table(["", "GPU", *_PARTS, ">steady step"], rows)
        say("")
    if changes.operators:
        operators = (
            [
                ("+" if one.b_total_ns > one.a_total_ns else "") + time(one.b_total_ns - one.a_total_ns),
                f"{one.a_calls:,}",
                f"{one.b_calls:,}",
                time(one.a_total_ns / one.a_calls if one.a_calls else None),
                time(one.b_total_ns / one.b_calls if one.b_calls else None),
                shorten(one.name, 60),
                shorten(one.shapes[0].name, 60) if one.shapes else "",
            ]
            for one in changes.operators[:limit]
        )
        headings = [
            ">change",
            ">calls a",
            ">b",
            ">a call in a",
            ">in b",
            "operator",
            "shape that changed most",
        ]
        print_table(headings, operators)
        say("")


def _rest(budget: TimeBudget, time: Time) -> str:
    """Name the main cause of idle time outside the steady state, where that is much of the capture."""
    steady = {cause.cause: cause.total_ns for cause in budget.steady.idle_causes}
    rest = {cause.cause: cause.total_ns - steady.get(cause.cause, 0) for cause in budget.idle_causes}
    if sum(rest.values()) <= budget.span_ns / 4:
        return ""
    main = IDLE_CAUSES[max(rest, key=rest.__getitem__)]
    return f" Outside those, it is idle for {time(sum(rest.values()))}: mostly, {main}."


def _gpu(budget: TimeBudget) -> str:
    return UNKNOWN if budget.device is None else str(budget.device)


def _scope(analysis: Analysis) -> str:
    return " in the steady state" if any(budget.steps for budget in analysis.time_budget) else ""


def _parts(budget: Budget, time: Time) -> list[str]:
    parts = (budget.compute_ns, budget.communication_ns, budget.copy_ns, budget.idle_ns)
    cells = ("not recorded" if ns is None else f"{time(ns)} {share(ns, budget.span_ns):>6}" for ns in parts)
    return [time(budget.span_ns), *cells]


def print_advice(analysis: Analysis, time: Time) -> None:
    """Print what is most worth doing."""
    if not analysis.time_budget or not analysis.advice:
        return
    span = sum(budget.steady.span_ns for budget in analysis.time_budget)
    for number, one in enumerate(analysis.advice[:_ADVICE_SHOWN], 1):
        say(
            f"{number}. {one.title}: saves at most {time(one.saves_ns)} of {time(span)}{_scope(analysis)}",
            "bold",
        )
        say(f"   {one.evidence}")
    say("")


def print_shares(analysis: Analysis, limit: int, time: Time) -> None:
    """Print the chosen kernels' time by operator, module, source line and collective."""
    tables: list[tuple[str, Sequence[Share] | None, int | None]] = [
        ("operator", analysis.operators, analysis.unattributed_ns),
        ("module", analysis.modules, analysis.outside_modules_ns),
        ("source line", analysis.lines, analysis.outside_lines_ns),
    ]
    for title, shares, rest in tables:
        if not shares:
            continue
        rows = [(one.total_ns, f"{one.dispatch_count:,}", shorten(one.name, 110)) for one in shares[:limit]]
        if more := shares[limit:]:
            count = sum(one.dispatch_count for one in more)
            rows.append((sum(one.total_ns for one in more), f"{count:,}", f"({len(more):,} more)"))
        if count := analysis.dispatch_count - sum(one.dispatch_count for one in shares):
            rows.append((rest or 0, f"{count:,}", "(unattributed)"))
        cells = ([time(ns), share(ns, analysis.capture_total_ns), *others] for ns, *others in rows)
        print_table([">time", ">share", ">dispatches", title], cells)
        say("")
    if rated := [(one, shape) for one in analysis.operators or () for shape in one.shapes if shape.tflops]:
        rates = (
            [
                time(shape.total_ns),
                f"{shape.calls:,}",
                rate(shape.tflops),
                times(shape.roofline_distance),
                shorten(one.name, 50),
                shorten(shapes_label(shape.shapes), 60),
            ]
            for one, shape in sorted(rated, key=lambda pair: -pair[1].total_ns)[:limit]
        )
        print_table([">time", ">calls", ">TFLOP/s", ">over floor", "operator", "inputs"], rates)
        say("")
    if analysis.collectives:
        collectives = (
            [
                time(one.total_ns),
                f"{one.dispatch_count:,}",
                size(one.bytes),
                one.group_size or UNKNOWN,
                UNKNOWN if one.bus_gb_per_s is None else f"{one.bus_gb_per_s:,.2f}",
                one.name,
            ]
            for one in analysis.collectives[:limit]
        )
        print_table([">time", ">dispatches", ">size", ">ranks", ">bus GB/s", "collective"], collectives)
        say("")
