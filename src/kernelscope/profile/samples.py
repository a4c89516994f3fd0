"""The samples of some dispatches, added up."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kernelscope.profile.arrays import Array, integers
from kernelscope.profile.capture import Capture


class Site(NamedTuple):
    """The samples of one instruction and reason. The fields are those of SAMPLES."""

    address: int | None
    reason: str | None
    text: str | None
    source: str | None
    samples: int


@dataclass(frozen=True)
class Pooled:
    """`dispatches` counts those that have samples."""

    sites: list[Site]
    dispatches: int


def pool_samples(capture: Capture, rows: Array) -> Pooled | None:
    """Add up the samples of the dispatches in these rows, which ran the same code."""
    if capture.samples is None:
        return None
    table = capture.samples.filter(pa.array(np.isin(integers(capture.samples["row"]), rows)))
    keys = list(Site._fields[:-1])
    sums = table.unify_dictionaries().group_by(keys, use_threads=False).aggregate([("count", "sum")])
    sites = [Site(samples=row.pop("count_sum") or 0, **row) for row in sums.to_pylist()]
    return Pooled(sites, len(table["row"].unique()))
