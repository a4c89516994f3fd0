"""A list of kernels on a terminal."""

import sys
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from kernelscope.core.kernel import Kernel
from kernelscope.report.lines import Line, columns, print_lines

_ROWS_ON_A_TERMINAL = 200


def print_kernel_list(
    kernels: Sequence[Kernel], written: Sequence[Path] = (), *, everything: bool = False
) -> None:
    """Print a row a kernel, under the name of its file. A pipe gets every row."""
    shown = kernels if everything or not sys.stdout.isatty() else kernels[:_ROWS_ON_A_TERMINAL]
    lines: list[Line] = []
    for (file, container, _), group in groupby(shown, lambda one: (one.file, one.container, one.is_amd)):
        lines += [(f"{file} ({container})" if container else file, "cyan"), *_table(list(group)), ("", "")]
    targets = Counter(kernel.arch for kernel in kernels)
    by_target = ", ".join(f"{arch} {count:,}" for arch, count in sorted(targets.items()))
    objects = len({(kernel.file, kernel.place) for kernel in kernels})
    lines.append((f"Kernels: {len(kernels):,} ({by_target}). Code objects: {objects:,}.", "bold"))
    if len(shown) < len(kernels):
        lines.append(
            (f"The first {len(shown)} are shown. Narrow them with -k and --arch, or use --all.", "yellow")
        )
    print_lines([*lines, *((f"Wrote {path}", "") for path in written)])


def _table(kernels: Sequence[Kernel]) -> list[Line]:
    figures = {"size": "size", "regs": "registers", "shared": "shared_bytes", "stack": "stack_bytes"}
    if kernels[0].is_amd:
        figures = {
            "size": "size",
            "VGPRs": "registers",
            "SGPRs": "scalar_registers",
            "LDS": "shared_bytes",
            "scratch": "stack_bytes",
            "spills": "spills",
        }
    rows = [
        (
            kernel.arch,
            kernel.place.partition("+")[0] if kernel.place.startswith("0x") else "0x0",
            *([f"{kernel.address:#x}"] if kernel.is_amd else []),
            *("-" if (value := getattr(kernel, field)) is None else str(value) for field in figures.values()),
            kernel.label,
        )
        for kernel in kernels
    ]
    # Where the code object lies in the file, and the kernel in it. NVIDIA's kernels each start at 0.
    places = [">offset", ">address"] if kernels[0].is_amd else [">offset"]
    return columns(["target", *places, *(f">{title}" for title in figures), "name"], rows)
