"""Names the calls, operators and lines that are responsible for some time."""

from collections.abc import Sequence

import numpy as np

from kernelscope.profile.arrays import Array, first_rows, pick, row_codes, text_codes
from kernelscope.profile.attribution import Labels, as_in_forward, lines_at, operator_names
from kernelscope.profile.budget.results import Place
from kernelscope.profile.capture import Capture
from kernelscope.profile.nesting import Moments, enclosing

_LISTED = 3


class Places:
    """The places of several lists of moments, each with the rows of the API calls that were made in them.

    All are looked up at once, since each look-up sorts the host's events. `codes` numbers each list's places.
    """

    def __init__(self, capture: Capture, asked: Sequence[tuple[Array, Moments]]) -> None:
        parts = ((rows, at.process, at.thread, at.time) for rows, at in asked)
        rows, *columns = map(np.concatenate, zip(np.empty((4, 0), np.int64), *parts, strict=True))
        moments, calls, operators = Moments(*columns), None, None
        if capture.api_calls is not None:
            codes, names = text_codes(capture.api_calls["name"])
            calls = Labels(pick(codes, rows), names)
        if capture.operators is not None:
            operators = operator_names(capture, enclosing(capture.operators, moments)[0])
        labels = (calls, operators, lines_at(capture, as_in_forward(capture, moments)))
        codes = row_codes(np.zeros(len(rows)), *(one.codes for one in labels if one))
        self.codes = np.split(codes, np.cumsum([len(rows) for rows, _ in asked]))[:-1]
        self._texts = [[one.text(row) if one else None for one in labels] for row in first_rows(codes)]

    def place(self, code: int, total_ns: int = 0) -> Place:
        """Give the place of one code."""
        call, operator, line = self._texts[code]
        return Place(call=call, operator=operator, line=line, total_ns=total_ns)

    def labels(self) -> list[str]:
        """Name each code's place."""
        return [self.place(code).label for code in range(len(self._texts))]

    def costliest(self, codes: Array, times: Array) -> list[Place]:
        """Total `times` by place."""
        totals = np.bincount(codes, times)
        order = np.argsort(-totals, kind="stable")[:_LISTED]
        places = (self.place(code, round(totals[code])) for code in order)
        return [place for place in places if place.total_ns and place.label]
