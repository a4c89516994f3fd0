"""Selects the dispatches and the panels of an analysis."""

import fnmatch
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from kernelscope.binary.demangle import display_name
from kernelscope.core.errors import InputError
from kernelscope.core.kernel import bare_name
from kernelscope.core.targets import Device
from kernelscope.profile.arrays import Array, integers
from kernelscope.profile.metrics.catalog import Catalog, Panel


@dataclass(frozen=True)
class Filters:
    """The filters and settings of an analysis. An empty filter lets everything through."""

    kernels: Sequence[str | int] = ()
    dispatches: Sequence[str | int] = ()
    gpus: Sequence[int] = ()
    blocks: Sequence[str] = ()
    normal_unit: str = "per_kernel"
    arch: str = ""
    # Where `--arch` named a GPU, and not only its target.
    device: Device | None = None
    specs: dict[str, float] = field(default_factory=dict)


def select_rows(path: Path, table: pa.Table, names: Sequence[str], ranks: Array, filters: Filters) -> Array:
    """Mark the rows that pass all filters. Ranks and ids are those of the whole capture."""
    listing = f"kernelscope analyze {path} --list-stats"
    chosen = np.ones(len(table), bool)
    if filters.kernels:
        wanted = [rank for kernel in filters.kernels for rank in _ranks(str(kernel), names, path, listing)]
        chosen = np.isin(ranks, wanted)
    if filters.gpus:
        devices = integers(table["device"])
        for gpu in filters.gpus:
            if gpu < 0 or gpu not in devices:
                known = ", ".join(map(str, np.unique(devices[devices >= 0]))) or "not recorded"
                raise InputError(f"{path} has no GPU {gpu}. Its GPU ids are: {known}")
        chosen &= np.isin(devices, filters.gpus)
        if not chosen.any():
            raise InputError(
                f"in {path}, that kernel never ran on that GPU. List the dispatches with: {listing}"
            )
    if filters.dispatches:
        ids = integers(table["id"])
        named = np.zeros(len(table), bool)
        for text in _join_comparisons(filters.dispatches):
            found = _ids_like(text, ids)
            if not found.any():
                raise InputError(
                    f"{path} has no dispatch {text} (its ids are {ids.min()}-{ids.max()}). "
                    f"List them with: {listing}"
                )
            if not (found & chosen).any():
                row, own = int(found.argmax()), ids[chosen]
                name = display_name(names[ranks[row]])[:80]
                raise InputError(
                    f"dispatch {text} of {path} is kernel {ranks[row]} ({name}), "
                    "and the other filters leave it out. -d takes ids of the whole run, and the chosen "
                    f"dispatches have {', '.join(map(str, own[:5]))}{', ...' if len(own) > 5 else ''}"
                )
            named |= found
        chosen &= named
    return chosen


def _ranks(wanted: str, names: Sequence[str], path: Path, listing: str) -> list[int]:
    """Take a rank, a whole name, a part of a name, a glob or a regex: the first that finds any."""
    if re.fullmatch("[0-9]{1,18}", wanted):
        if int(wanted) >= len(names):
            raise InputError(
                f"{path} has no kernel {wanted} (its ranks are 0-{len(names) - 1}). List them with: {listing}"
            )
        return [int(wanted)]
    spellings = [(name, bare_name(name), display_name(name)) for name in names]
    whole = re.escape(wanted)
    patterns = [rf"^(void )?{whole}(\(.*)?\Z", whole, "^" + fnmatch.translate(wanted), wanted, f"(?i){whole}"]
    for pattern in patterns:
        try:
            search = re.compile(pattern).search
        except (re.error, OverflowError):
            continue
        if found := [rank for rank, own in enumerate(spellings) if any(map(search, own))]:
            return found
    raise InputError(f"{path} has no kernel like {wanted!r}. List them with: {listing}")


def _join_comparisons(words: Sequence[str | int]) -> list[str]:
    return re.sub(r"([<>]=?)\s+", r"\1", " ".join(map(str, words))).replace(",", " ").split()


def _ids_like(text: str, ids: Array) -> Array:
    found: Array
    if span := re.fullmatch("([0-9]{1,18})(?:[-:]([0-9]{1,18}))?", text):
        found = (ids >= int(span[1])) & (ids <= int(span[2] or span[1]))
    elif limit := re.fullmatch("([<>])(=?)([0-9]{1,18})", text):
        found = ids > int(limit[3]) if limit[1] == ">" else ids < int(limit[3])
        if limit[2]:
            found |= ids == int(limit[3])
    else:
        raise InputError(f"{text!r} is no dispatch id. Write it like 7, 10-20 or '> 100'")
    return found


def select_panels(catalog: Catalog, blocks: Collection[str]) -> list[Panel]:
    """Keep the rows that lie under one of `blocks`, or are named by one."""
    if not blocks:
        return catalog.panels
    panels = []
    for panel in catalog.panels:
        if rows := {
            id: name for id, name in panel.rows.items() if any(is_under(id, name, b) for b in blocks)
        }:
            panels.append(msgspec.structs.replace(panel, rows=rows))
    return panels


def is_under(id: str, name: str, block: str) -> bool:
    """Tell whether `block`, such as 17, 17.1, 17.1.2 or l2_hit_rate, takes in a row."""
    return f"{id}.".startswith(f"{block}.") or name == block
