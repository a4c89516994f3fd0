"""Names the calls, operators and lines that are responsible for some time."""

import numpy as np

from kernelscope.profile.arrays import Array, first_rows, pick, row_codes, text_codes
from kernelscope.profile.attribution import Labels, as_in_forward, lines_at, operator_names
from kernelscope.profile.budget.results import Place
from kernelscope.profile.capture import Capture
from kernelscope.profile.nesting import Moments, enclosing

_LISTED = 3


class Places:
    """The place of each of some moments, in which the API calls `rows` were made."""

    def __init__(self, capture: Capture, rows: Array, moments: Moments) -> None:
        calls = operators = None
        if capture.api_calls is not None:
            codes, names = text_codes(capture.api_calls["name"])
            calls = Labels(pick(codes, rows), names)
        if capture.operators is not None:
            operators = operator_names(capture, enclosing(capture.operators, moments)[0])
        self._labels = (calls, operators, lines_at(capture, as_in_forward(capture, moments)))
        self._codes = row_codes(np.zeros(len(rows)), *(labels.codes for labels in self._labels if labels))
        self._firsts = first_rows(self._codes)

    def costliest(self, chosen: Array, times: Array) -> list[Place]:
        """Total the `times` of the `chosen` moments by place."""
        totals = np.bincount(self._codes[chosen], times)
        places = []
        for code in np.argsort(-totals, kind="stable")[:_LISTED]:
            call, operator, line = (
                labels.text(self._firsts[code]) if labels else None for labels in self._labels
            )
            if totals[code] and (call or operator or line):
                places.append(Place(call=call, operator=operator, line=line, total_ns=round(totals[code])))
        return places
