"""The tunings that cells run with."""

from collections.abc import Iterable
from pathlib import Path

from kernelscope.core.errors import InputError
from kernelscope.experiment.hashes import digest, file_hash
from kernelscope.experiment.matrix import Cell
from kernelscope.speedups.table import find_speedups, open_tuned


def check_tunings(cells: Iterable[Cell]) -> None:
    """Stop before anything runs if a tuning is missing, damaged, or for the other vendor."""
    for (path, gpu), cell in {(cell.tuning, cell.run.gpu): cell for cell in cells if cell.tuning}.items():
        try:
            open_tuned(path)
        except (InputError, OSError) as error:
            raise InputError(f"`run.tuning` of {cell}: {error}") from None
        if other := {speedup.vendor for speedup in cell.speedups} - {None, cell.vendor}:
            raise InputError(
                f"`run.tuning` of {cell} is for {other.pop()}, and `run.gpu` is {gpu}. Exclude such cells"
            )


def tuning_hash(path: Path) -> str | None:
    """Hash each speed-up's file. A GEMM tuning's manifest holds the hashes of its code."""
    hashes = [file_hash(file) for _, file in find_speedups(path)]
    return digest(hashes) if hashes[1:] else next(iter(hashes), None)
