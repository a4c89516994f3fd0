"""Tensile's configs, runs and merges on a terminal."""

import shlex
from collections import Counter

from kernelscope.gemm.tensile.merge import MergeResult
from kernelscope.gemm.tensile.results import TensilePlan, TensileRun
from kernelscope.report.terminal import print_table, say

_SHAPES_SHOWN = _CALLS_SHOWN = 20


def _rough(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 5400 else f"{max(1, round(seconds / 60))} min"


def print_plan(plan: TensilePlan) -> None:
    """Print what was written, and what comes next."""
    shapes = sorted((shape for config in plan.configs for shape in config.shapes), key=lambda s: -s.total_ns)
    if plan.library_type == "Equality":
        total = sum(shape.total_ns for shape in shapes)
        print_table(
            ["GEMM (m x n x k)", ">calls", ">share of time", ">instructions", ">candidates"],
            (
                (
                    s.label,
                    f"{s.calls:,}",
                    f"{s.total_ns / total:.1%}",
                    f"{s.instructions:,}",
                    f"{s.candidates:,}",
                )
                for s in shapes[:_SHAPES_SHOWN]
            ),
        )
        say(f"... and {len(shapes) - _SHAPES_SHOWN:,} more.\n" if len(shapes) > _SHAPES_SHOWN else "", "dim")
    print_table(
        ["config", ">shapes", ">candidates", ">kernels", ">tuning time"],
        (
            (c.path, f"{len(c.shapes):,}", f"{c.candidates:,}", f"{c.kernels:,}", f"~{_rough(c.seconds)}")
            for c in plan.configs
        ),
    )
    say(
        f"{plan.candidates:,} candidates for {len(shapes):,} {plan.library_type} shapes on {plan.arch} with "
        f"{plan.compute_units} CUs (Tensile version: {plan.tensile_version}). "
        f"Expected tuning time: roughly {_rough(plan.seconds)}."
    )
    if plan.run:
        _print_run(plan.run)
    else:
        config = shlex.quote(str(plan.configs[0].path))
        say("Add --run HIPBLASLT_DIR to tune and merge. Or, for each config and its GPU:", "dim")
        say(
            f"  HIP_FORCE_DEV_KERNARG=1 HIPBLASLT_DIR/tensilelite/Tensile/bin/Tensile {config} RESULTS", "dim"
        )


def _print_run(run: TensileRun) -> None:
    earlier = f", {run.resumed} of them in an earlier run" if run.resumed else ""
    say(f"\nTuned {run.group_count - len(run.failures)} of {run.group_count} groups{earlier}.")
    for failure in run.failures:
        more = f" and {len(failure.shapes) - 1} more" if len(failure.shapes) > 1 else ""
        say(f"Failed: {failure.shapes[0]}{more}. {failure.why}. See {failure.log}", "red")
    if run.failures:
        say("The same command tries only those again.")
    if run.merge:
        print_merge(run.merge, 0)
    if run.build_commands:
        say("Build and install the tuned library with:\n  " + "\n  ".join(run.build_commands))


def _print_calls(result: MergeResult, verbosity: int) -> None:
    if not result.calls:
        if any(file.action != "unchanged" for file in result.files):
            say("None of the calls that were tried gets another kernel.")
        return
    untuned = sum(not call.tuned for call in result.calls)
    say(f"Calls that get another kernel: {len(result.calls):,}, of which {untuned:,} were not tuned.", "bold")
    shown = result.calls if verbosity > 1 else result.calls[:_CALLS_SHOWN]
    for call in shown:
        old = f"{call.old_kernel} in {call.old_file}" if call.old_file else "no kernel"
        home = f" in {call.new_file}" if call.new_file not in (None, call.old_file) else ""
        say(
            f"  {call.label}{'' if call.tuned else ' (not tuned)'}: {old} -> {call.new_kernel or 'no kernel'}{home}"
        )
    if len(shown) < len(result.calls):
        say(f"  ... and {len(result.calls) - len(shown):,} more, which --json lists.", "dim")


def print_merge(result: MergeResult, verbosity: int = 1) -> None:
    """Print each file's changes. From verbosity 1 the sizes that differ are listed, and at 2 all sizes."""
    for name, last in {file.name: file for file in result.files}.items():
        files = [file for file in result.files if file.name == name]
        sizes = [size for file in files for size in file.sizes]
        counts = ", ".join(
            f"{count:,} {action}" for action, count in Counter(s.action for s in sizes).items()
        )
        state = " (new)" if files[0].action == "copied" else ""
        renamed = f" (from {last.incremental.name})" if last.incremental.name != name else ""
        totals = f"sizes {last.size_count:,}, solutions {last.solution_count:,}"
        say(f"{name}{state}{renamed}", "bold")
        say(f"  sizes: {counts or 'none'}. In all: {totals}.")
        shown = [size for size in sizes if verbosity > (size.action == "same")]
        for size in shown:
            old = "" if size.old_efficiency is None else f"{size.old_efficiency:g} -> "
            say(
                f"  {size.action:8} {list(size.size)}: {size.kernel}, efficiency {old}{size.new_efficiency:g}"
            )
    _print_calls(result, verbosity)
    if result.dry_run:
        say("This was a dry run: nothing was written.")
    elif all(file.action == "unchanged" for file in result.files):
        say(f"No size changed. The library is in {result.output}")
    else:
        say(f"Wrote {result.output}")
