"""Tensile's logic files: solutions, and a table of the size that each won. They are a list or a mapping."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from kernelscope.core.errors import InputError
from kernelscope.gemm.tensile import yaml_files

Solution = dict[str, Any]

# The list layout's items, by their names in the mapping layout.
_ITEMS = (
    "MinimumRequiredVersion",
    "ScheduleName",
    "ArchitectureName",
    "DeviceNames",
    "ProblemType",
    "Solutions",
    "IndexOrder",
    "ExactLogic",
    "RangeLogic",
    "TileSelectionIndices",
    "PerfMetric",
    "LibraryType",
    "DefaultSolution",
)
_BULK = ("Solutions", "ExactLogic", "DefaultSolution")
_ITEM_START = re.compile(r"\n(?=- )")
_KEY_START = re.compile(r"\n(?=\w+:)")


class Header(NamedTuple):
    """What a logic file is for. `cus` is None where it serves any GPU of its architecture."""

    path: Path
    arch: str
    cus: int | None
    problem_type: dict[str, Any]
    library_type: str
    version: str
    # The PCI ids that it names, where the library tells chips apart by them.
    chips: frozenset[str]
    metric: str

    @property
    def is_pool(self) -> bool:
        """Whether the library chooses among all of its solutions, with no table of sizes."""
        return self.library_type in ("Prediction", "FreeSize")


class Row(NamedTuple):
    """A table entry. `size` is m, n, batch and k, perhaps with four leading dimensions."""

    size: tuple[int, ...]
    # The solution's position in the list, whatever its SolutionIndex says.
    position: int
    efficiency: float


@dataclass
class Logic:
    """A whole file. Its solutions have the defaults of the mapping layout filled in."""

    header: Header
    document: Any
    solutions: list[Solution]
    rows: list[Row]

    @property
    def is_mapping(self) -> bool:
        """Whether it has the later layout."""
        return isinstance(self.document, dict)

    @property
    def has_other_tables(self) -> bool:
        """Whether anything besides the rows points at solutions by their position."""
        items = _named(self.document)
        return bool(items.get("RangeLogic") or items.get("TileSelectionIndices"))

    def copy(self) -> "Logic":
        """Give a Logic whose solutions and rows can be changed apart."""
        return replace(self, solutions=list(self.solutions), rows=list(self.rows))

    def without(self, sizes: Collection[tuple[int, ...]]) -> "Logic":
        """Leave out the rows of these sizes."""
        return replace(self, rows=[row for row in self.rows if row.size[:4] not in sizes])

    def for_cus(self, cus: int | None) -> "Logic":
        """Name a CU count, or none. Versions of Tensile differ in whether they write it."""
        arch = self.header.arch
        if self.is_mapping:
            document = self.document | {"ArchitectureName": arch, "CUCount": cus}
        else:
            named = {"Architecture": arch, "CUCount": cus} if cus else arch
            document = [*self.document[:2], named, *self.document[3:]]
        return replace(self, header=self.header._replace(cus=cus), document=document)

    def text(self) -> str:
        """Write the file in its own layout."""
        items = _named(self.document)
        defaults = items.get("DefaultSolution") or {}
        changed = {
            "ProblemType": self.header.problem_type,
            "Solutions": [
                {name: value for name, value in solution.items() if defaults.get(name, ...) != value}
                for solution in self.solutions
            ],
            "ExactLogic": [[list(row.size), [row.position, row.efficiency]] for row in self.rows],
        }
        if self.header.is_pool and not self.rows:
            del changed["ExactLogic"]
        if self.is_mapping:
            return yaml_files.dump(items | changed)
        return yaml_files.dump([*(items | changed).values(), *self.document[len(_ITEMS) :]], sort_keys=True)


def _named(document: Any) -> dict[str, Any]:
    if isinstance(document, list):
        return dict(zip(_ITEMS, document, strict=False))
    return document if isinstance(document, dict) else {}


def logic_files(folder: Path) -> list[Path]:
    """List the YAML files at the top of a folder."""
    names = (".yaml", ".yml", ".yaml.gz")
    return sorted(
        p for p in folder.iterdir() if p.name.lower().endswith(names) and p.name[0] != "." and p.is_file()
    )


def read_header(path: Path, text: str | None = None) -> Header | None:
    """Read what a file is for, without parsing its solutions. None if it is no logic file."""
    text = yaml_files.read_text(path) if text is None else text
    if "MinimumRequiredVersion" not in text:
        return None
    yaml_files.warn_of_quoted_numbers(text, path)
    if "\nProblemType:" in text:
        light = [part for part in _KEY_START.split(text) if not part.startswith(_BULK)]
    else:
        before, *items = _ITEM_START.split("\n" + text)
        bulky = [_ITEMS.index(name) for name in _BULK[:2]]
        light = [before, *("- null" if index in bulky else item for index, item in enumerate(items))]
    try:
        document = yaml_files.parse("\n".join(light), path)
    except InputError:
        # An alias may point into what was left out. A real fault is then reported with its true line.
        document = yaml_files.parse(text, path)
    return _header(path, document)


def _header(path: Path, document: Any) -> Header | None:
    items = _named(document)
    if not isinstance(items.get("ProblemType"), dict):
        return None
    # A name, a map, or that map as a string.
    architecture = f"{items.get('ArchitectureName')} CUCount: {items.get('CUCount')}"
    arch, cus = re.search(r"gfx\w+|fallback", architecture), re.search(r"CUCount\W+(\d+)", architecture)
    if not arch:
        raise InputError(f"{path} is a damaged logic file: it names no architecture")
    if cus and len(cus[1]) > 9:
        raise InputError(f"{path} is a damaged logic file: its CUCount has {len(cus[1]):,} digits")
    version = re.search(r"\d[\d.]*", str(items.get("MinimumRequiredVersion")))
    return Header(
        path,
        arch[0],
        int(cus[1]) if cus else None,
        items["ProblemType"],
        str(items.get("LibraryType") or "Equality"),
        version[0] if version else "",
        frozenset(
            re.findall(r"\b75[0-9a-f]{2}\b", str(items.get("DeviceNames")).lower())
            if arch[0] == "gfx950"
            else ()
        ),
        str(items.get("PerfMetric") or "DeviceEfficiency"),
    )


def read_logic(path: Path, text: str | None = None) -> Logic:
    """Read and check a whole file."""
    document = yaml_files.parse(yaml_files.read_text(path) if text is None else text, path)
    header, items = _header(path, document), _named(document)
    if not header:
        raise InputError(f"{path} is not a Tensile logic file")
    if "ExactLogic" not in items and not header.is_pool:
        raise InputError(f"{path} is a damaged logic file: it ends before its table of sizes")
    try:
        defaults = items.get("DefaultSolution") or {}
        solutions = [{**solution, **(defaults | solution)} for solution in items["Solutions"] or ()]
        rows = [
            Row(tuple(size), position, float(speed))
            for size, (position, speed) in items.get("ExactLogic") or ()
        ]
    except (TypeError, ValueError, KeyError, OverflowError):
        raise InputError(
            f"{path} is a damaged logic file: its solutions or its table are malformed"
        ) from None
    for size, position, _ in rows:
        if len(size) < 3 or not all(isinstance(number, int) for number in (*size, position)):
            raise InputError(f"{path} is a damaged logic file: {list(size)} is no size")
        if not 0 <= position < len(solutions):
            raise InputError(
                f"{path} is damaged: {list(size)} points at solution {position} of {len(solutions)}"
            )
    return Logic(header, document, solutions, rows)
