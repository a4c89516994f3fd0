"""The kernels' time by operator and shape, with the rates of those whose work is known."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelscope.core.targets import Device
from kernelscope.profile.arrays import Array, first_rows, row_codes, text_codes
from kernelscope.profile.attribution import operator_rows
from kernelscope.profile.budget.arithmetic import Arithmetic, of_gemm, of_operator
from kernelscope.profile.budget.results import OperatorShare, Shape
from kernelscope.profile.capture import Capture, gemm_of_dispatches


@dataclass
class _Tally:
    ns: float = 0
    calls: int = 0
    # Of the calls whose work is known.
    rated_ns: float = 0
    flops: int = 0
    floor_ns: float = 0

    def add(self, ns: float, calls: int, work: Arithmetic | None, device: Device | None) -> None:
        self.ns += ns
        self.calls += calls
        if work:
            self.rated_ns += ns
            self.flops += calls * work.flops
            self.floor_ns += calls * work.floor_ns(device) if device else 0

    def figures(self) -> dict[str, Any]:
        return {
            "total_ns": round(self.ns),
            "calls": self.calls,
            "tflops": self.flops / self.rated_ns / 1e3 if self.rated_ns else None,
            "roofline_distance": self.rated_ns / self.floor_ns if self.floor_ns else None,
        }


@dataclass
class _Operator(_Tally):
    dispatches: int = 0
    shapes: dict[str, _Tally] = field(default_factory=lambda: defaultdict(_Tally))
    kernels: Counter[int] = field(default_factory=Counter)


def operator_shares(
    capture: Capture, chosen: Array, times: Array, ranks: Array, device: Device | None
) -> list[OperatorShare] | None:
    """Total the `chosen` dispatches by operator, and within it by shape. The floors are those of `device`."""
    if (table := capture.operators) is None:
        return None
    operators = operator_rows(capture)
    rows = chosen[operators[chosen] >= 0]
    calls, call_of_row = np.unique(operators[rows], return_inverse=True)
    # A call's work is that of all its kernels, so it has a rate only if all are chosen and timed.
    timed = np.bincount(call_of_row, times[rows] > 0, len(calls))
    whole = timed == np.bincount(operators[operators >= 0], minlength=len(table))[calls]
    gemms = np.full(len(calls), -1)
    np.maximum.at(gemms, call_of_row, gemm_of_dispatches(capture)[rows])
    inputs = table.select(["name", "shapes", "types", "scalars"]).take(calls)
    kinds = row_codes(whole.astype(np.int8), gemms, *(text_codes(column)[0] for column in inputs.columns))
    firsts, kind_of_row = first_rows(kinds), kinds[call_of_row]

    found: dict[str, _Operator] = defaultdict(_Operator)
    of_kind = []
    sums = (np.bincount(kind_of_row, times[rows]), np.bincount(kinds), np.bincount(kind_of_row))
    for first, row, ns, count, dispatches in zip(
        firsts, inputs.take(firsts).to_pylist(), *(column.tolist() for column in sums), strict=True
    ):
        work = None
        if whole[first]:
            known = 0 <= gemms[first] < len(capture.info.gemms)
            work = of_gemm(capture.info.gemms[gemms[first]]) if known else of_operator(row)
        of_kind.append(operator := found[row["name"] or ""])
        operator.dispatches += dispatches
        for tally in (operator, operator.shapes[row["shapes"] or ""]):
            tally.add(ns, count, work, device)
    pairs = row_codes(kind_of_row, ranks[rows])
    for at, ns in zip(first_rows(pairs), np.bincount(pairs, times[rows]).tolist(), strict=True):
        of_kind[kind_of_row[at]].kernels[int(ranks[rows[at]])] += ns
    shares = (
        OperatorShare(
            name=name,
            dispatch_count=one.dispatches,
            shapes=sorted(
                (Shape(shapes=shapes, **own.figures()) for shapes, own in one.shapes.items() if shapes),
                key=lambda shape: -shape.total_ns,
            ),
            ranks=[rank for rank, _ in one.kernels.most_common()],
            **one.figures(),
        )
        for name, one in found.items()
    )
    return sorted(shares, key=lambda share: (-share.total_ns, share.name))
