"""Settles on one kernel where a name fits several."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from kernelscope.binary.demangle import demangle
from kernelscope.core.errors import InputError
from kernelscope.core.kernel import Kernel
from kernelscope.core.targets import parse_arch

_SHOWN = 12
_TUNED_FOR = re.compile(r"_CU(\d+)_")
# Tensile's names run to 600 characters, and two kernels may differ in one of them.
_LONG_NAME_CHARS = 160
# A bare number belongs to the parameter before it, as in WG32_8_1.
_BETWEEN_PARAMETERS = re.compile(r"_(?!\d+(?:_|$))")


def choose(
    found: Sequence[Kernel], arch: str | None, pick: int | None = None, compute_units: int | None = None
) -> Kernel:
    """Take the likeliest kernel. Copies of it for one GPU are no reason to ask; other names or GPUs are."""
    wanted = parse_arch(arch) if arch else None

    def unlikeliness(kernel: Kernel) -> tuple[int, ...]:
        tuned = _TUNED_FOR.search(Path(kernel.file).name)
        for_others = 1 if not tuned else 0 if int(tuned[1]) == compute_units else 2
        return "generic" in kernel.arch, "xnack+" in kernel.arch, kernel.arch != wanted, for_others

    if not all(kernel.is_ptx for kernel in found):
        found = [kernel for kernel in found if not kernel.is_ptx]
    names = list(dict.fromkeys(kernel.name for kernel in found))
    if len(names) > 1:
        name, pick = only_name(names, pick), None
        found = [kernel for kernel in found if kernel.name == name]
    targets = sorted({kernel.arch.partition(":")[0] for kernel in found})
    if len(targets) > 1 and not arch:
        raise InputError(f"the kernel is built for several targets. Choose with --arch: {', '.join(targets)}")
    copies = sorted(found, key=unlikeliness)
    if len(copies) > 1 and pick is None:
        menu = _menu([f"{kernel.arch}  {Path(kernel.file).name}  {kernel.place}" for kernel in copies])
        logging.getLogger(__name__).warning(
            "this is the first of %d copies. For another, give its whole name and --pick:%s",
            len(copies),
            menu,
        )
    return copies[_index(pick or 1, len(copies))]


def only_name(names: Sequence[str], pick: int | None) -> str:
    """Return the one name, or the one picked, or list them."""
    if len(names) == 1:
        return names[0]
    if pick is None:
        labels = [demangle(name) for name in names[:_SHOWN]]
        parts = differing_parameters(labels)
        raise InputError(
            f"{len(names):,} kernels match. Give more of the name with -k, or use --pick"
            f"{'. Their names differ in' if parts else ''}:{_menu([*(parts or labels), *names[_SHOWN:]])}"
        )
    return names[_index(pick, len(names))]


def differing_parameters(names: Sequence[str]) -> list[str] | None:
    """Cut each name down to the parameters that not all have. None where whole names serve better."""
    if not all(len(name) > _LONG_NAME_CHARS and name.isidentifier() for name in names):
        return None
    parameters = [_BETWEEN_PARAMETERS.split(name) for name in names]
    common = set(parameters[0]).intersection(*parameters)
    own = [" ".join(word for word in words if word not in common) or "-" for words in parameters]
    return own if len(set(own)) == len(names) > 1 else None


def _index(pick: int, count: int) -> int:
    if not 0 < pick <= count:
        raise InputError(f"there is no match number {pick}: the last is {count}")
    return pick - 1


def _menu(lines: Sequence[str]) -> str:
    shown = (line if line.isprintable() else ascii(line) for line in lines[:_SHOWN])
    more = f"\n      and {len(lines) - _SHOWN:,} more" if len(lines) > _SHOWN else ""
    return "".join(f"\n  {number:2}  {line}" for number, line in enumerate(shown, 1)) + more
