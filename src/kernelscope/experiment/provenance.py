"""What a run is made of besides the machine: its image, models, programs and tuning."""

import os
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from kernelscope.experiment.hashes import file_hash
from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.runtimes import runtime_of
from kernelscope.experiment.tunings import tuning_hash
from kernelscope.experiment.workloads.base import CellStep

MISSING = "missing"


class Provenance:
    """Looks up each image's id and file's hash once, and again on request."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[str, Callable[[], str | None]]] = {}

    def of(self, cell: Cell, step: CellStep) -> dict[str, str]:
        """Give the image's id and the files' hashes. Files of the experiment go by their relative paths."""
        runtime, files = runtime_of(cell), list(step.inputs)
        lookups: dict[str, Callable[[], str | None]] = {}
        if runtime:
            lookups[cell.image] = partial(runtime.image_id, cell)
        search = cell.run.variables().get("PATH")
        for name in cell.job.host_programs():
            if not runtime:
                files.append(cell.folder / (name if "/" in name else shutil.which(name, path=search) or name))
            elif name.find("/") > 0 and os.path.isfile(cell.folder / name):  # noqa: PTH113 (never raises)
                # A relative path leads out of the image, into the experiment's folder.
                files.append(cell.folder / name)
        lookups |= {_short(file, cell.folder): partial(file_hash, file) for file in files}
        if cell.tuning:
            lookups[f"the tuning {_short(cell.tuning, cell.folder)}"] = partial(tuning_hash, cell.tuning)
        for name, lookup in lookups.items():
            if name not in self._known:
                self._known[name] = lookup() or MISSING, lookup
        return {name: self._known[name][0] for name in lookups}

    def changes(self) -> list[str]:
        """Look everything up again, and name what was there and is now different."""
        before = {name: value for name, (value, _) in self._known.items() if value != MISSING}
        return differences(before, {name: self._known[name][1]() or MISSING for name in before})


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Name the images and files that differ."""
    return [f"{k} was {v[:12]} and is {now[k][:12]}" for k, v in before.items() if now.get(k, v) != v]


def _short(file: Path, folder: Path) -> str:
    return str(file).removeprefix(f"{folder}{os.sep}")
