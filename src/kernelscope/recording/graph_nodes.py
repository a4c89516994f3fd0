"""Follows a graph's dispatch back to the launch that was captured as its node.

The agent notes a row for each captured launch, and one for each clone of a node. A node's id is its graph's, and in
the low 32 bits its index.
"""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from kernelscope.recording.spool_files import Column


def captured_launches(rows: Column, nodes: Column) -> Column:
    """Give each of the `nodes` the row of its launch, or zeros. A row starts with a node and its original, if any."""
    origins: dict[int, list[int]] = {}
    nothing = [0] * rows.shape[1]
    for row in rows.tolist():
        origins[row[0]] = origins.get(row[1], nothing) if row[1] else row
    origins |= {flat: origins[child] for flat, child in _flattened(rows) if flat not in origins}
    distinct, index = np.unique(nodes, return_inverse=True)
    found = np.array([origins.get(one, nothing) for one in distinct.tolist()], np.int64)
    return found.reshape(-1, len(nothing))[index]


def _flattened(rows: Column) -> Iterator[tuple[int, int]]:
    """Give the ids under which the nodes of child graphs run, each with the id of its last clone.

    XLA puts each cuBLAS call into a child graph. Instantiating clones the parent and its children, and then
    appends the children's nodes to the parent's, for which CUPTI has no callback.
    """
    for is_clone, run in groupby(rows.tolist(), key=lambda row: bool(row[1])):
        clones = [row[0] for row in run] if is_clone else []
        places: dict[int, list[int]] = {}
        for at, clone in enumerate(clones):
            places.setdefault(clone >> 32, []).append(at)
        # A parent gets its id before its children, and its last row after theirs.
        start = 0
        for graph, own in sorted(places.items()):
            children = [clone for clone in clones[start : own[-1]] if clone >> 32 > graph]
            yield from enumerate(children, (graph << 32) + len(own))
            start = max(start, own[-1] + 1)
