"""An experiment's cells: each workload under each combination of the axes."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from platformdirs import user_config_path

from kernelscope.core.errors import InputError
from kernelscope.experiment.axes import MAX_CELLS, Axes, Label, Selector, fill, matches, name_cell, text_of
from kernelscope.experiment.failures import Signature, SignatureFile, Signatures
from kernelscope.experiment.hashes import digest
from kernelscope.experiment.journal import CAPTURES
from kernelscope.experiment.judge import IntendedDevice
from kernelscope.experiment.spec import DRIFT, FILE, VERSION, BuildSettings, RunSettings, Spec
from kernelscope.experiment.toml_file import convert, read_toml, suggest
from kernelscope.experiment.workloads import KINDS
from kernelscope.experiment.workloads.base import CellStep, Stage, Workload, locate
from kernelscope.launch.vendor import Vendor
from kernelscope.speedups.speedup import Speedup
from kernelscope.speedups.table import find_speedups

# Keys of a workload whose change leaves the results so far as good as they were.
_KEEP_RESULTS = ("timeout", "extended", "fixed_time", "warmup", "reference")


@dataclass
class Point:
    """A place in the matrix: all that the statistics know of a cell."""

    id: str
    workload: str
    axes: dict[str, Label]

    def __str__(self) -> str:
        return name_cell(self.workload, self.axes)

    def values_except(self, axes: Container[str]) -> tuple[Label, ...]:
        """Give its values on all other axes."""
        return tuple(label for axis, label in self.axes.items() if axis not in axes)


P = TypeVar("P", bound=Point)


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


@dataclass(frozen=True)
class Design:
    """How cells are repeated and compared."""

    repeats: int = 1
    precision: float | None = None
    seed: int = 0
    baseline: Selector = field(default_factory=dict)
    separate: Sequence[str] = ()
    # Each ordered axis, with its values from the oldest.
    ordered: Mapping[str, Sequence[Label]] = field(default_factory=dict)
    drift: float = DRIFT

    def groups(self, points: Iterable[P]) -> dict[str, list[P]]:
        """Group the rivals, under a title: the cells of one workload that agree on the `separate` axes."""
        groups = defaultdict(list)
        for point in points:
            apart = {axis: point.axes[axis] for axis in self.separate if axis in point.axes}
            groups[name_cell(point.workload, apart)].append(point)
        return dict(groups)

    def lines(self, group: Sequence[P], axis: str) -> list[list[P]]:
        """Give the rivals that differ only on an ordered axis, from the oldest."""
        place, lines = {label: at for at, label in enumerate(self.ordered[axis])}, defaultdict(list)
        for point in sorted(group, key=lambda point: place[point.axes[axis]]):
            lines[point.values_except((axis,))].append(point)
        return list(lines.values())

    def baselines(self, group: Sequence[P]) -> dict[str, P]:
        """Give each cell the one that differs only in having the baseline's values, or by default the first."""
        if not self.baseline:
            return {point.id: group[0] for point in group[1:]}
        chosen = [point for point in group if matches(self.baseline, point.axes)]
        by_rest = {point.values_except(self.baseline): point for point in reversed(chosen)}
        others = (point for point in group if chosen and not matches(self.baseline, point.axes))
        return {point.id: by_rest.get(point.values_except(self.baseline), chosen[0]) for point in others}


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


def load_experiment(path: Path) -> Experiment:
    """Read and check the experiment in a folder."""
    folder = (path.parent if path.name == FILE else path).resolve()
    if not (folder / FILE).is_file():
        raise InputError(f"{path} holds no {FILE}. Make an experiment with: kernelscope experiment new NAME")
    table, shared = read_toml(folder / FILE), user_signatures()
    try:
        if isinstance(table.get("version"), int) and table["version"] > VERSION:
            raise InputError(
                f"`version` is {table['version']}, and we read up to {VERSION}. Upgrade kernelscope"
            )
        spec = convert(table, Spec)
        axes = Axes(spec.axes)
        for axis in spec.separate:
            axes.check_name(axis, "separate")
        baseline = axes.selector(spec.baseline, "baseline")
        for axis in spec.ordered:
            axes.check_name(axis, "ordered")
            if axis in spec.separate:
                raise InputError(f"`ordered`: {axis} is `separate`, so its values are never compared")
        ordered = {axis: [value.label for value in axes.values[axis]] for axis in spec.ordered}
        design = Design(spec.repeats, spec.precision, spec.seed, baseline, spec.separate, ordered, spec.drift)
        cells, excluded = _cells(folder, spec, axes)
        # Either would leave cells without a baseline, and no regression could ever be found in them.
        for axis in (axis for axis in spec.separate if axis in baseline):
            raise InputError(f"`baseline.{axis}`: the axis is `separate`, so its values are never compared")
        if not any(matches(baseline, cell.axes) for cell in cells):
            raise InputError("`baseline` names no cell that `exclude` and `only` leave")
        if spec.record and not any(cell.run.is_cuda_or_rocm for cell in cells):
            raise InputError("`record` is for CUDA and ROCm, and `run.gpu` names neither for any cell")
        return Experiment(folder, spec, design, cells, Signatures(spec.signature + shared), excluded)
    except InputError as error:
        raise InputError(f"{folder / FILE}: {error}") from None


def user_signatures(*paths: Path) -> list[Signature]:
    """Read the signatures in `paths`, and those that the user keeps for all experiments."""
    standing, rows = [], []
    with suppress(RuntimeError, OSError):  # A container's user may have no home folder.
        standing = [file for file in [user_config_path("kernelscope") / "failures.toml"] if file.is_file()]
    for path in [*paths, *standing]:
        table = read_toml(path)
        try:
            rows += convert(table, SignatureFile).signature
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return rows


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


def _cells(folder: Path, spec: Spec, axes: Axes) -> tuple[list[Cell], list[Exclusion]]:
    if (count := axes.count() * len(spec.workload)) > MAX_CELLS:
        raise InputError(f"`axes` make {count:,} cells, and the limit is {MAX_CELLS:,}")
    rules = [_exclusion_rule(axes, dict(table), f"exclude[{at}]") for at, table in enumerate(spec.exclude)]
    axes.check_placeholders(spec.run, "run")
    axes.check_placeholders(spec.build, "build")
    found: list[Cell | Exclusion] = []
    for at, table in enumerate(spec.workload):
        if any(table.get("name") == earlier.get("name") for earlier in spec.workload[:at]):
            raise InputError(f"`workload[{at}].name`: two workloads are called {table.get('name')}")
        found += _workload_cells(folder, spec, axes, rules, dict(table), f"workload[{at}]")
    if not (cells := [each for each in found if isinstance(each, Cell)]):
        raise InputError("`exclude` leaves no cell")
    makers: dict[str, Cell] = {}
    for cell in cells:
        if cell.build and (first := makers.setdefault(cell.image, cell)).build != cell.build:
            raise InputError(
                f"{first} and {cell} build different images under the one name {cell.image}. "
                "Put every axis of [build] into `run.image`"
            )
    return cells, [each for each in found if isinstance(each, Exclusion)]


def _exclusion_rule(axes: Axes, table: dict[str, Any], where: str) -> tuple[Selector, str]:
    reason = "" if "reason" in axes.values else convert(table.pop("reason", ""), str, f"{where}.reason")
    selector = axes.selector(table, where)
    return selector, reason or f"`exclude` has {_selected(selector)}"


def _selected(selector: Selector) -> str:
    return ", ".join(f"{axis}={' or '.join(sorted(texts))}" for axis, texts in selector.items())


def _workload_cells(
    folder: Path, spec: Spec, axes: Axes, rules: list[tuple[Selector, str]], table: dict[str, Any], where: str
) -> Iterator[Cell | Exclusion]:
    axes.check_placeholders(table, where)
    own = {key: convert(table.pop(key, {}), dict, f"{where}.{key}") for key in ("only", "run", "build")}
    only = axes.selector(own["only"], f"{where}.only")
    run, build = _overlay(spec.run, own["run"]), _overlay(spec.build, own["build"])
    if "tuning" in axes.values and "{tuning" not in repr((run, build, table)):
        run = {"tuning": "{tuning}"} | run
    is_built_in = str(table.get("name")) in KINDS and not {"simple", "bench"} & table.keys()
    kind = str(table.pop("kind", table["name"] if is_built_in else "command"))
    if kind not in KINDS:
        raise InputError(f"`{where}.kind`: unknown kind `{kind}`. {suggest(kind, KINDS)}")
    if kind == "command" and isinstance(table.get("extended"), list):
        table["extended"] = {"commands": {"extended": table["extended"]}}
    for labels, fills in axes.combinations():
        reason = next((why for selector, why in rules if matches(selector, labels)), None)
        if reason or not matches(only, labels):
            name = text_of(fill(table.get("name"), fills))
            yield Exclusion(name, labels, reason or f"the workload takes only {_selected(only)}")
            continue
        job = convert(fill(table, fills), KINDS[kind], where, strict=False)
        how = convert(fill(run, fills), RunSettings, "run", strict=False)
        made = convert(fill(build, fills), BuildSettings, "build", strict=False) if build else None
        if made and made.file and not how.image:
            raise InputError("`run.image` is missing: it names what [build] makes")
        if how.image and how.runtime != "host" and how.gpu is None and job.wants_gpu:
            raise InputError("`run.gpu` is missing: rocm, cuda, vulkan, software or none")
        settings = {k: v for k, v in msgspec.to_builtins(job).items() if k not in _KEEP_RESULTS}
        id = digest([kind, labels, settings, msgspec.to_builtins(how), msgspec.to_builtins(made)])
        yield Cell(
            id,
            job.name,
            labels,
            folder,
            job,
            how,
            made if made and made.file and how.runtime != "host" else None,
            spec.record,
        )


def _overlay(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    both = {
        k: shared[k] | v for k, v in own.items() if isinstance(v, dict) and isinstance(shared.get(k), dict)
    }
    return shared | own | both
