"""What `experiment compare` is given: experiments, their environments, and folders of logs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kernelscope.core.errors import InputError
from kernelscope.experiment.comparing import Side
from kernelscope.experiment.failures import Signatures
from kernelscope.experiment.findings.cells import report_cells
from kernelscope.experiment.findings.rebuilds import BEFORE, earlier_builds
from kernelscope.experiment.history import History
from kernelscope.experiment.imports.collection import UNKNOWN_MACHINE, import_sides
from kernelscope.experiment.imports.rows import WORK
from kernelscope.experiment.journal import FOLDER, LOGS
from kernelscope.experiment.loading import load_experiment, user_signatures
from kernelscope.experiment.matrix import Experiment
from kernelscope.experiment.spec import DRIFT, FILE


@dataclass(frozen=True)
class Source:
    """A folder or a log, and the start of an environment's id if one was named."""

    folder: Path
    environment: str = ""

    @property
    def is_experiment(self) -> bool:
        """Whether it is one of ours, and not logs from elsewhere."""
        return (self.folder / FILE).is_file()

    def inputs(self) -> list[Path]:
        """List what no output may replace."""
        return [self.folder / name for name in (FILE, FOLDER, LOGS)] if self.is_experiment else [self.folder]


def find_sources(paths: Sequence[Path]) -> list[Source]:
    """Resolve the arguments. A folder of dated folders stands for them all, in the order of their names."""
    found = []
    for path in paths:
        folder, _, environment = str(path).rpartition("@")
        if not path.exists() and (Path(folder) / FILE).is_file() and environment != str(path):
            found.append(Source(Path(folder).resolve(), environment))
        elif not path.exists():
            raise InputError(f"{path} does not exist")
        elif path.name == FILE or (path / FILE).is_file():
            found.append(Source((path.parent if path.name == FILE else path).resolve()))
        else:
            found += [Source(file.parent.resolve()) for file in sorted(path.glob(f"*/{FILE}"))] or [
                Source(path.resolve())
            ]
    if len(found) == 1 and not found[0].is_experiment and found[0].folder.is_dir():
        inner = (path for path in sorted(found[0].folder.glob("[!.]*")) if path.is_dir())
        return [*map(Source, inner)] or found
    return found


def open_sides(sources: Sequence[Source], axes: re.Pattern[str] | None) -> tuple[list[Side], float]:
    """Read each source. Also gives the `drift` of the newest."""
    load = cache(load_experiment)
    if len(set(sources)) == 1 and not sources[0].environment and sources[0].is_experiment:
        experiment = load(sources[0].folder)
        history = History.read(experiment)
        sides = list(_environments(sources[0], experiment, history, "", every=True))
        sides = sides if sides[1:] else [*_before_rebuild(experiment, history, sides[0]), *sides]
        if len(sides) < 2 and not sources[1:]:
            raise InputError(
                f"{sources[0].folder} has one environment, so there is nothing to compare. Name a second folder"
            )
        sides *= 1 if sides[1:] else 2
    elif not sources[1:]:
        raise InputError(f"there is nothing to compare {sources[0].folder} with. Name a second folder")
    else:
        names = _names({source.folder for source in sources})
        foreign = [each for each in sources if not each.is_experiment]
        logs = iter(_logs([each.folder for each in foreign], names, axes) if foreign else ())
        sides = [
            _side_of(each, load(each.folder), names[each.folder]) if each.is_experiment else next(logs)
            for each in sources
        ]
    return sides, load(sources[-1].folder).spec.drift if sources[-1].is_experiment else DRIFT


def _names(folders: set[Path]) -> dict[Path, str]:
    """Name folders by the shortest ends of their paths that differ. One alone needs no name."""
    if len(folders) == 1:
        return dict.fromkeys(folders, "")
    depth = next(n for n in range(1, 4096) if len({folder.parts[-n:] for folder in folders}) == len(folders))
    return {folder: "/".join(folder.parts[-depth:]) for folder in folders}


def _side_of(source: Source, experiment: Experiment, name: str) -> Side:
    return next(_environments(source, experiment, History.read(experiment), name, every=False))


def _environments(
    source: Source, experiment: Experiment, history: History, name: str, *, every: bool
) -> Iterator[Side]:
    # After going back to an earlier environment, that is the newest.
    used = sorted(history.used(), key=lambda each: each.id not in history.retired)
    if not used:
        raise InputError(f"{source.folder} has no results yet. Run it first")
    if source.environment:
        chosen = [each for each in used if each.id.startswith(source.environment)]
        if len(chosen) != 1:
            known = ", ".join(each.id for each in used)
            raise InputError(
                f"`{source.environment}` does not name one environment of {source.folder}. It has {known}"
            )
    else:
        chosen = used if every else used[-1:]
    for each in chosen:
        cells = report_cells(experiment.cells, experiment.design, history, each.id)
        label = f"{name}@{each.id}" if not name or source.environment else name
        yield Side(label, each, list(cells.values()), experiment.design.separate)


def _before_rebuild(experiment: Experiment, history: History, now: Side) -> Iterator[Side]:
    reports = {cell.id: cell for cell in now.cells}
    builds = [earlier_builds(cell, reports[cell.id], history) for cell in experiment.cells]
    if cells := [each[-1] for each in builds if each]:
        yield Side(BEFORE, now.environment, cells, now.work)


def _logs(paths: Sequence[Path], names: Mapping[Path, str], axes: re.Pattern[str] | None) -> Iterator[Side]:
    for path, (environments, cells) in zip(
        paths, import_sides(paths, Signatures(user_signatures()), axes), strict=True
    ):
        if not cells:
            raise InputError(f"{path} holds neither an {FILE} nor a log in a format that we know")
        if environments[1:]:
            raise InputError(f"{path} holds the logs of several environments. Name each one's folder")
        environment = None if environments[0] == UNKNOWN_MACHINE else environments[0]
        yield Side(names[path] or path.name, environment, cells, WORK, has_settings=False)
