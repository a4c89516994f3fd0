"""Compares the GPU's memory after graph launches, between runs. launch/native/loader/digests.c hashes it."""

import struct
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelscope.speedups.pdl.tuned import Pdl
from kernelscope.speedups.speedup import RunSetup, Tuned
from kernelscope.speedups.table import applying

_DIGEST = struct.Struct("<7Q")
# A window of memory: the graph, its launch, the node, the parameter's offset, and the place in its allocation.
Window = tuple[int, ...]


@dataclass
class Hashed:
    """One run with PDL and the other speed-ups. Afterwards it has each window's hashes, from all processes."""

    pdl: Pdl
    others: Sequence[Tuned]
    hashes: dict[Window, set[int]] = field(default_factory=lambda: defaultdict(set))
    # The windows that their launch changed.
    written: set[Window] = field(default_factory=set)

    @contextmanager
    def applied(self, *, verify: bool, check_machine: bool) -> Iterator[RunSetup]:
        """The others are not verified, since that would keep our GEMM kernels out of the graphs."""
        with (
            tempfile.NamedTemporaryFile(prefix="kernelscope-digests-") as file,
            applying([*self.others, self.pdl], check_machine=check_machine) as use,
        ):
            yield RunSetup({"KERNELSCOPE_DIGESTS": file.name, **use.variables}, use.uses[-1].effect)
            rows = file.read()
        for *window, before, after in _DIGEST.iter_unpack(rows[: len(rows) - len(rows) % _DIGEST.size]):
            if before and after:
                self.hashes[tuple(window)].add(after)
                if before != after:
                    self.written.add(tuple(window))


class Agreement(NamedTuple):
    """The windows that the graphs write, those of them that two plain runs agree on, and all that PDL changes."""

    written: int
    repeatable: int
    differing: int


def compare_hashes(plain: Hashed, again: Hashed, changed: Hashed) -> Agreement:
    """Padding in a parameter may look like a pointer in one run, so only windows of all three count."""
    common = plain.hashes.keys() & again.hashes.keys() & changed.hashes.keys()
    steady = {window for window in common if plain.hashes[window] == again.hashes[window]}
    differing = sum(plain.hashes[window] != changed.hashes[window] for window in steady)
    return Agreement(len(plain.written), len(plain.written & steady), differing)
