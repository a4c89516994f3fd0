"""The chosen kernels' time as trees: under modules, source lines or ranges, then the operator, then the kernel."""

import re
from collections.abc import Callable

import msgspec
import numpy as np
import pyarrow as pa

from kernelscope.profile.arrays import Array, first_rows, integers, pick, row_codes, text_codes
from kernelscope.profile.attribution import operator_names, operator_rows, program_frames
from kernelscope.profile.nesting import Moments, enclosing, launch_calls, middles, parent_rows
from kernelscope.profile.study import Study

_DEEPEST = 80
_LEAST_SHARE = 1e-4
_NUMBER = re.compile(r"(?<=[#_ =:])\d+$")

Path = tuple[str, ...]


class Node(msgspec.Struct, array_like=True):
    """A kernel's node is named by its rank. Children under 0.01% of the whole are left out, but counted."""

    name: str | int
    total_ns: float = 0
    dispatch_count: int = 0
    children: "list[Node]" = []


def call_trees(study: Study) -> dict[str, Node]:
    """Give a tree for each of "module", "source line", "range" and "operator" that holds any kernel."""
    capture, rows = study.capture, study.rows
    operators = operator_names(capture, operator_rows(capture)[rows])
    stacks: dict[str, tuple[Array, list[Path]]] = {}
    for title, table, name in (
        ("module", capture.modules, _names),
        ("source line", program_frames(capture), _lines),
        ("range", capture.ranges, _ranges),
    ):
        if table is not None:
            codes, paths = _stacks(table, _as_launched(study) if title == "range" else study.origins, name)
            if any(paths[code] for code in np.unique(codes[rows])):
                stacks[title] = codes[rows], [path or ("(unattributed)",) for path in paths]
    if operators and (operators.codes >= 0).any():
        stacks["operator"] = np.zeros(len(rows), np.int64), [()]
    if not stacks:
        return {}
    times, ranks, trees = np.nan_to_num(study.evaluator.durations[rows]), study.ranks[rows], {}
    for title, (codes, paths) in stacks.items():
        leaves = row_codes(codes, ranks, *([operators.codes] if operators else []))
        sums = (np.bincount(leaves, times).tolist(), np.bincount(leaves).tolist())
        found = []
        for row, ns, count in zip(first_rows(leaves), *sums, strict=True):
            operator = operators.text(row) if operators else None
            path = (*paths[codes[row]], *filter(None, [operator])) or ("(unattributed)",)
            found.append(((*path, int(ranks[row])), ns, count))
        trees[title] = _tree("all chosen kernels", found, 0, _LEAST_SHARE * times.sum())
    return trees


def _as_launched(study: Study) -> Moments:
    """A backward kernel lies in the ranges that its forward thread has open meanwhile."""
    calls, origins = study.capture.api_calls, study.origins
    launched = middles(calls, launch_calls(study.capture.dispatches, calls)).time
    return Moments(origins.process, origins.thread, np.maximum(launched, origins.time))


def _tree(
    name: str | int, leaves: list[tuple[tuple[str | int, ...], float, int]], depth: int, least: float
) -> Node:
    node = Node(name, sum(ns for _, ns, _ in leaves), sum(count for _, _, count in leaves))
    if isinstance(name, str) and node.total_ns > least:
        below: dict[str | int, list[tuple[tuple[str | int, ...], float, int]]] = {}
        for leaf in leaves:
            below.setdefault(leaf[0][depth], []).append(leaf)
        children = (_tree(child, own, depth + 1, least) for child, own in below.items())
        node.children = sorted(
            (one for one in children if one.total_ns > least), key=lambda one: -one.total_ns
        )
    return node


def _stacks(
    table: pa.Table, moments: Moments, name: Callable[[pa.Table], list[str]]
) -> tuple[Array, list[Path]]:
    """Number the distinct stacks of events around the moments, and name each from the outside in."""
    innermost, of_moment = np.unique(enclosing(table, moments)[0], return_inverse=True)
    columns = [text_codes(table[one])[0] for one in ("name", "file") if one in table.column_names]
    kinds = row_codes(*columns, *([integers(table["line"])] if "line" in table.column_names else []))
    texts, parents = name(table.take(first_rows(kinds))), parent_rows(table)
    codes, rows, levels = np.zeros(len(innermost), np.int64), innermost, list[Array]()
    while (rows >= 0).any() and len(levels) < _DEEPEST:
        levels.append(pick(kinds, rows).astype(np.int32))
        codes, rows = row_codes(codes, levels[-1]), pick(parents, rows)
    paths = [
        tuple(texts[level[row]] for level in levels[::-1] if level[row] >= 0) for row in first_rows(codes)
    ]
    return codes[of_moment], paths


def _names(table: pa.Table) -> list[str]:
    return [name or "" for name in table["name"].to_pylist()]


def _ranges(table: pa.Table) -> list[str]:
    return [_NUMBER.sub("N", name) for name in _names(table)]


def _lines(table: pa.Table) -> list[str]:
    return [f"{row['file']}:{row['line']} in {row['name']}" for row in table.to_pylist()]
