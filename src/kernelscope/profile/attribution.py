"""Which operator, module and line of the program stand behind a kernel or a call."""

import re
import sys
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kernelscope.profile.arrays import (
    Array,
    first_rows,
    integers,
    matching,
    passing,
    pick,
    row_codes,
    text_codes,
)
from kernelscope.profile.capture import Capture
from kernelscope.profile.nesting import NO_TIME, Moments, enclosing, launch_calls, middles, spans

# A module is named by its class and those of the two around it, which tell one Linear from another.
_MODULE_DEPTH = 3
_FRAMEWORK = re.compile(
    r"(.*/(site|dist)-packages/)?(torch|triton)/|<(?!stdin|ipython)|.*/lib(64)?/python[\d.]+/(?!site-|dist-)"
    r"|.*/c[a-z2-7]{51}\.py$"  # what Inductor generates
)
# Installed packages, and the scripts that start them.
_INSTALLED = r"(^|/)(site|dist)-packages/|/bin/[^/.]+$"


@dataclass(frozen=True)
class Labels:
    """A text for each of some things: an index into `texts`, or -1."""

    codes: Array
    texts: list[str]

    def text(self, row: int) -> str | None:
        """Give one thing's text."""
        return self.texts[self.codes[row]] if self.codes[row] >= 0 else None


def asking_calls(dispatches: pa.Table, calls: pa.Table | None) -> Array:
    """Give the row of each dispatch's launch call, which for a graph's kernel is the one that was captured."""
    rows = launch_calls(dispatches, calls)
    if (captured := dispatches["captured_as"]).null_count == len(captured):
        return rows
    earlier = launch_calls(pa.table({"correlation": captured, "process": dispatches["process"]}), calls)
    return np.where(earlier >= 0, earlier, rows)


def operator_rows(capture: Capture) -> Array:
    """Give each dispatch its operator's row, or -1: the one that it names, else the innermost around its launch."""
    if capture.operators is None:
        return np.full(len(capture.dispatches), -1)
    named = integers(capture.dispatches["operator"])
    launched = middles(capture.api_calls, asking_calls(capture.dispatches, capture.api_calls))
    return np.where(
        (named >= 0) & (named < len(capture.operators)), named, enclosing(capture.operators, launched)[0]
    )


def origins(capture: Capture) -> Moments:
    """Give the moment at which the program asked for each dispatch."""
    moments = middles(capture.api_calls, asking_calls(capture.dispatches, capture.api_calls))
    named = integers(capture.dispatches["operator"])
    return as_in_forward(capture, moments.replaced(named >= 0, middles(capture.operators, named)))


def as_in_forward(capture: Capture, moments: Moments) -> Moments:
    """Move the moments within backward operators, whose thread has no frames or modules, to the forward ones."""
    if (operators := capture.operators) is None:
        return moments
    forward = integers(operators["forward"])
    linked = np.flatnonzero(forward >= 0)
    if not len(linked):
        return moments
    backward = pick(linked, enclosing(operators.take(linked), moments)[0])
    rows = pick(forward, backward)
    if (modules := capture.modules) is not None:
        # Activation checkpointing calls the modules again, within a backward operator.
        called = pick(spans(modules)[0], enclosing(modules, moments)[0], NO_TIME)
        rows[called > pick(spans(operators)[0], backward, NO_TIME)] = -1
    return moments.replaced(rows >= 0, middles(operators, rows))


def operator_names(capture: Capture, rows: Array) -> Labels | None:
    """Name some rows of the operators."""
    if capture.operators is None:
        return None
    codes, texts = text_codes(capture.operators["name"])
    return Labels(pick(codes, rows), texts)


def shapes_label(shapes: str) -> str:
    """Write `[[8,4],[],[4,16]]` as `8x4, 4x16`. Inputs that are no tensors, or scalars, are left out."""
    return ", ".join(sizes.replace(",", "x") for sizes in re.findall(r"\[([\d,]+)\]", shapes)) or "none"


def modules_at(capture: Capture, moments: Moments) -> Labels | None:
    """Name the innermost module at each moment, as `BertLayer/BertOutput/Linear`."""
    if capture.modules is None:
        return None
    classes, texts = text_codes(capture.modules["name"])
    levels = [pick(classes, rows) for rows in enclosing(capture.modules, moments, _MODULE_DEPTH)[::-1]]
    codes = row_codes(*levels)
    paths = ["/".join(texts[level[row]] for level in levels if level[row] >= 0) for row in first_rows(codes)]
    return Labels(np.where(levels[-1] < 0, -1, codes), paths)


def lines_at(capture: Capture, moments: Moments) -> Labels | None:
    """Name the innermost frame of the user's own source at each moment, or else that of an installed package."""
    if (frames := program_frames(capture)) is None:
        return None
    rows = enclosing(frames, moments)[0]
    if (installed := matching(frames["file"], _INSTALLED)).any():
        own = np.flatnonzero(~installed)
        around = pick(own, enclosing(frames.take(own), moments)[0])
        rows = np.where(around >= 0, around, rows)
    used, rows = np.unique(rows, return_inverse=True)
    frames, rows = frames.take(used[used >= 0]), rows - np.sum(used < 0)
    (files, paths), (functions, names) = text_codes(frames["file"]), text_codes(frames["name"])
    file, line, function = (pick(column, rows) for column in (files, integers(frames["line"]), functions))
    codes = row_codes(file, line, function)
    texts = [
        f"{paths[file[row]]}:{line[row]} in {names[function[row]]}" if rows[row] >= 0 else ""
        for row in first_rows(codes)
    ]
    return Labels(np.where(rows < 0, -1, codes), texts)


def program_frames(capture: Capture) -> pa.Table | None:
    """Give the frames that are not PyTorch's, Triton's or Python's own."""
    if (frames := capture.frames) is None:
        return None
    # A tensor subclass's hook only passes its caller's operator on.
    hooks = matching(frames["name"], "^__torch_(function|dispatch)__$")
    return frames.filter(passing(frames["file"], is_the_programs) & ~hooks)


def is_the_programs(path: str) -> bool:
    """Tell whether a source file is none of PyTorch's, Triton's or Python's own."""
    # PyTorch strips the folders of sys.path, so the standard library is known only by its modules' names.
    return (
        not _FRAMEWORK.match(path)
        and path.partition("/")[0].removesuffix(".py") not in sys.stdlib_module_names
    )
