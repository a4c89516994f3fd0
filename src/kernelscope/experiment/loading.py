"""Reads and checks an experiment.toml, and expands it into cells."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from platformdirs import user_config_path

from kernelscope.core.errors import InputError
from kernelscope.experiment.axes import MAX_CELLS, Axes, Selector, fill, matches, text_of
from kernelscope.experiment.design import Design
from kernelscope.experiment.failures import Signature, SignatureFile, Signatures
from kernelscope.experiment.hashes import digest
from kernelscope.experiment.matrix import Cell, Exclusion, Experiment
from kernelscope.experiment.spec import FILE, VERSION, BuildSettings, RunSettings, Spec
from kernelscope.experiment.toml_file import convert, read_toml, suggest
from kernelscope.experiment.workloads import KINDS

# Keys of a workload whose change leaves the results so far as good as they were.
_KEEP_RESULTS = ("timeout", "extended", "fixed_time", "warmup", "reference")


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
