"""Merges the tunings of several runs."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.gemm.cuda.tuning import TunedGemm, Tuning, read_tuning, stored_code, write_tuning


def merge(inputs: Sequence[Path], output: Path | None) -> Tuning:
    """Keep each GEMM's best result, and write them to `output`, which may be an input."""
    tunings = {folder: read_tuning(folder) for folder in inputs}
    first = tunings[inputs[0]]
    best: dict[object, TunedGemm] = {}
    folder_of: dict[str, Path] = {}
    for folder, tuning in tunings.items():
        if not tuning.is_like(first):
            raise InputError(
                f"{inputs[0]} is a tuning for {first.setting}, and {folder} for {tuning.setting}. "
                "Only tunings for the same GPU and cuBLASLt version can be merged"
            )
        folder_of |= dict.fromkeys(tuning.codes, folder)
        for tuned in tuning.gemms:
            best[tuned.identity] = max(best.get(tuned.identity, tuned), tuned, key=_merit)
    merged = msgspec.structs.replace(first, gemms=tuple(best.values()))
    if output:
        write_tuning(merged, output, lambda code: stored_code(folder_of[code], code))
    return merged


def _merit(tuned: TunedGemm) -> tuple[float, bool]:
    # Cards of one kind differ in speed, so gains compare and times do not.
    return tuned.winner.speedup.ratio if tuned.winner else 0, tuned.settled
