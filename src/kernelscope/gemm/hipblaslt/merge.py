"""Merges the AMD tunings of several runs."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.core.gemm import Gemm
from kernelscope.gemm.hipblaslt.tuning import Choice, HipblasltTuning, read_tuning, write_tuning


def merge(inputs: Sequence[Path], output: Path | None) -> HipblasltTuning:
    """Keep each GEMM's best result, and write them to `output`, which may be an input."""
    tunings = {folder: read_tuning(folder) for folder in inputs}
    first = tunings[inputs[0]]
    best: dict[Gemm, Choice] = {}
    for folder, tuning in tunings.items():
        if tuning.setting != first.setting:
            raise InputError(
                f"{inputs[0]} is a tuning for {first.setting}, and {folder} for {tuning.setting}. "
                "Solution indices do not carry over, so only tunings for the same GPU and build can be merged"
            )
        for choice in tuning.gemms:
            best[choice.gemm] = max(best.get(choice.gemm, choice), choice, key=_merit)
    merged = msgspec.structs.replace(first, gemms=tuple(best.values()))
    if output:
        write_tuning(merged, output)
    return merged


def _merit(choice: Choice) -> tuple[float, bool, bool]:
    gain = choice.speedup.ratio if choice.wins and choice.speedup else 0
    return gain, bool(choice.lines), choice.settled
