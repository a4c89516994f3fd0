"""Shares AMD counters out among replays, within what each hardware block can count at once."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from kernelscope.core.errors import InputError
from kernelscope.profile.metrics.catalog import catalog_for
from kernelscope.profile.metrics.formula import Bound, bind, constant
from kernelscope.profile.selection import select_panels

# The counter registers of each block, from aqlprofile's tables. SQC shares those of SQ.
LIMITS = {"SQ": 8, "TA": 2, "TD": 2, "TCP": 4, "TCC": 4, "GL2C": 4, "CPC": 2, "CPF": 2, "SPI": 6, "GRBM": 2}
# For a block with many instances, rocprofv3 defines NAME_sum.
_SUMMED = ("TA", "TD", "TCP", "TCC", "GL2C")
_FIRST = ("l2_hit_rate", "l1_hit_rate")


def block_of(counter: str) -> str:
    """Name a counter's hardware block."""
    block = counter.partition("_")[0]
    return "SQ" if block == "SQC" else block


def wanted_counters(arch: str, names: Sequence[str], available: Collection[str]) -> list[frozenset[str]]:
    """List the counters of each metric under `names`, which may be panels, metrics or counters.

    With no names, all panels. `available` is what the profiler knows; if empty, we trust our tables.
    """
    catalog = catalog_for(arch)

    def lookup(name: str) -> Bound | None:
        if name in catalog.terms:
            return bind(catalog.terms[name], lookup)
        if name.islower():
            return constant(1)
        counter = name.replace("TCC_EA_", "TCC_EA0_") if re.match("gfx9[45]", arch) else name
        counter += "_sum" if block_of(name) in _SUMMED else ""
        # Channels and accumulators need counter definitions that rocprofv3 does not ship.
        plain = block_of(name) in LIMITS and name.isidentifier() and not name.endswith("_ACCUM")
        foreign = block_of(name) == ("TCC" if arch.startswith("gfx1") else "GL2C")
        known = counter in available if available else not foreign
        return Bound(lambda inputs: 0, frozenset([counter])) if plain and known else None

    blocks = [name for name in names if select_panels(catalog, [name])]
    sets = [frozenset([name]) for name in names if name not in blocks and name != "full"]
    for (name,) in sets:
        if name not in available if available else not name[:1].isupper():
            raise InputError(f"{name} is no panel, metric or counter of {arch}. See: rocprofv3 --list-avail")
    panels = select_panels(catalog, blocks) if blocks or not sets or "full" in names else []
    metrics = dict.fromkeys(name for panel in panels for name in panel.rows.values())
    for metric in sorted(metrics, key=lambda name: name not in _FIRST):
        way = catalog.metrics[metric][0]
        bound = bind(f"({way.value}) + ({way.weight or 0})", lookup)
        if way.aggregation != "reported" and bound and bound.counters:
            sets.append(bound.counters)
    return sets


def plan_passes(sets: Sequence[frozenset[str]]) -> list[list[str]]:
    """Put each counter in one pass. Those of one metric share a pass where they fit."""
    passes: list[list[str]] = []
    placed: set[str] = set()
    for wanted in sets:
        new = sorted(wanted - placed)
        for group in [new] if _fits(new) else [[counter] for counter in new]:
            roomy = [one for one in passes if _fits([*one, *group])]
            if roomy:
                max(roomy, key=lambda one: len(wanted.intersection(one))).extend(group)
            elif group:
                passes.append(group)
        placed.update(new)
    return passes


def _fits(counters: Sequence[str]) -> bool:
    """A derived counter such as FETCH_SIZE uses registers that we cannot count, so it runs alone."""
    used = Counter(map(block_of, counters))
    return len(counters) == 1 or all(count <= LIMITS.get(block, 0) for block, count in used.items())
