"""An experiment's cells: each workload under each combination of the axes."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.experiment.axes import Label, text_of
from kernelscope.experiment.design import Design, Point
from kernelscope.experiment.failures import Signatures
from kernelscope.experiment.hashes import digest
from kernelscope.experiment.journal import CAPTURES
from kernelscope.experiment.judge import IntendedDevice
from kernelscope.experiment.spec import BuildSettings, RunSettings, Spec
from kernelscope.experiment.workloads.base import CellStep, Stage, Workload, locate
from kernelscope.launch.vendor import Vendor
from kernelscope.speedups.speedup import Speedup
from kernelscope.speedups.table import find_speedups


@dataclass
class Cell(Point):
    """A point and how to run it. Its id changes with its settings, so that edits never mix results."""

    folder: Path
    job: Workload
    run: RunSettings
    build: BuildSettings | None
    record: bool = False

    @property
    def image(self) -> str:
        """The image that it runs in, or nothing on the host."""
        return "" if self.run.runtime == "host" else self.run.image

    @property
    def device(self) -> IntendedDevice:
        """What it is meant to compute on."""
        if self.run.gpu is None:
            return "gpu" if self.job.wants_gpu else "unknown"
        return "cpu" if self.run.gpu == "none" else "software" if self.run.gpu == "software" else "gpu"

    @cached_property
    def steps(self) -> list[CellStep]:
        """Its commands, stage by stage."""
        steps = self.job.steps(self.folder, self.device != "cpu")
        if (self.record and self.run.is_cuda_or_rocm) or self.needs_recording:
            steps.append(replace(_main_step(steps), stage="record", name="record"))
        return steps

    @property
    def main_step(self) -> CellStep:
        """Its bench command, or else its simple one."""
        return _main_step(self.steps)

    @property
    def tuning(self) -> Path | None:
        """The tuning that all its commands run with."""
        return locate(self.folder, self.run.tuning_path) if self.run.tuning_path else None

    @cached_property
    def speedups(self) -> list[Speedup]:
        """What its tuning holds."""
        with suppress(OSError, InputError):  # A report needs no tuning, and a run checks it first.
            return [speedup for speedup, _ in find_speedups(self.tuning)] if self.tuning else []
        return []

    @property
    def needs_recording(self) -> bool:
        """Whether only a recorded run tells if its tuning took effect."""
        return any(speedup.needs_recording for speedup in self.speedups)

    @property
    def vendor(self) -> Vendor | None:
        """The vendor that its settings name, or else its tuning."""
        if self.run.gpu in ("cuda", "rocm"):
            return "NVIDIA" if self.run.gpu == "cuda" else "AMD"
        return next((speedup.vendor for speedup in self.speedups if speedup.vendor), None)

    def step(self, stage: Stage) -> CellStep | None:
        """Give its first command of a stage."""
        return next((step for step in self.steps if step.stage == stage), None)

    def capture(self, environment: str) -> str:
        """Name the folder of its capture, from the experiment's."""
        words = file_word("_".join([self.workload, *(f"{k}-{text_of(v)}" for k, v in self.axes.items())]))
        return f"{CAPTURES}/{words[:140]}_{digest([environment, self.id])[:8]}"

    @property
    def image_key(self) -> str:
        """A name for its image together with the way that it is made."""
        return digest([self.image, msgspec.to_builtins(self.build)]) if self.image else ""


def _main_step(steps: Sequence[CellStep]) -> CellStep:
    return next((step for step in steps if step.stage == "bench"), steps[0])


class Exclusion(msgspec.Struct, frozen=True):
    """A combination that experiment.toml leaves out, and why."""

    workload: str
    axes: dict[str, Label]
    reason: str


@dataclass
class Experiment:
    """A folder's experiment.toml, expanded."""

    folder: Path
    spec: Spec
    design: Design
    cells: list[Cell]
    signatures: Signatures
    excluded: list[Exclusion]

    def select(self, wanted: str) -> list[Cell]:
        """Find cells by an id, or by `axis=value,axis=value`, in which `workload` counts as an axis."""
        if "=" not in wanted:
            found = [cell for cell in self.cells if cell.id == wanted]
        else:
            names = "|".join(map(re.escape, [*self.spec.axes, "workload"]))
            pairs = [part.partition("=")[::2] for part in re.split(rf", ?(?=(?:{names})=)", wanted)]
            found = [
                cell
                for cell in self.cells
                if all(text_of({"workload": cell.workload, **cell.axes}.get(k)) == v for k, v in pairs)
            ]
        if not found:
            raise InputError(f"no cell is {wanted}. List the cells and their ids with --dry-run")
        return found

    @cached_property
    def log_stems(self) -> dict[str, str]:
        """Name each cell's logs as SoftAb does. Cells that share an image also get their axes."""
        sharing = defaultdict(list)
        for cell in self.cells:
            sharing[cell.image, cell.workload].append(cell)
        stems = {}
        for (image, workload), cells in sharing.items():
            axes = [axis for axis in self.spec.axes if len({cell.axes[axis] for cell in cells}) > 1]
            for cell in cells:
                parts = [image or "host", *(f"{axis}-{text_of(cell.axes[axis])}" for axis in axes)]
                stems[cell.id] = file_word("_".join(parts))[:140], file_word(workload)[:40]
        uses = Counter(stems.values())
        return {id: "_".join((a, b) if uses[a, b] == 1 else (a, id, b)) for id, (a, b) in stems.items()}


def file_word(text: str) -> str:
    """Make a text fit for a file's name."""
    return re.sub(r"^[.-]|[^A-Za-z0-9._-]", "_", text)


def identical_cells(cells: Sequence[Cell], image_ids: Mapping[str, str] | None = None) -> list[str]:
    """Say which cells would run the very same thing. Two names of one image are one image."""
    alike = defaultdict(list)
    for cell in cells:
        run = cell.run
        container = (run.runtime, run.gpu, run.flags, run.device_flags, run.mounts) if cell.image else None
        image = (image_ids or {}).get(cell.image, cell.image)
        commands = [(step.argv, step.env) for step in cell.steps if step.stage in ("simple", "bench")]
        alike[repr((cell.workload, image, container, run.env, cell.tuning, commands))].append(cell)
    idle = defaultdict(list)
    for group in alike.values():
        if len(group) > 1:
            axes = [axis for axis in group[0].axes if len({cell.axes[axis] for cell in group}) > 1]
            idle[" and ".join(axes)].append(group)
    return [
        f"{groups[0][0]} and {groups[0][1]} come out identical: {axes} changes nothing that is run"
        + (f" ({count} cells are alike in this way)" if (count := sum(map(len, groups))) > 2 else "")
        for axes, groups in idle.items()
    ]
