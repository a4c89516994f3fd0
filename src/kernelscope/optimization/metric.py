"""The figure that a program prints, and whether more of it is better."""

import math
import re
from pathlib import Path

from kernelscope.core.comparison import Better
from kernelscope.core.errors import InputError
from kernelscope.core.files import open_text

METRIC_NAME = "the program's metric"
_TIME_UNIT = r"(?:[munµμ]?s|[mu]?secs?|(?:milli|micro|nano)?seconds?|min(?:utes?)?)\b"
_RATE = rf"(?:[\w-]* ?(?:/|per )\s*{_TIME_UNIT}|\w?flops?\b|[fqt]ps\b)"
# Only the figure's own unit or label counts: a wrong guess would reverse the verdict.
_UNITS: dict[Better, str] = {"lower": rf"\s*{_TIME_UNIT}", "higher": rf"\s*{_RATE}"}
_LABELS: dict[Better, str] = {
    "higher": rf"(?:{_RATE}|throughput)\W*$",
    "lower": r"\b(?<!real[ _-])(?:time|latency|elapsed|duration)\W*$",
}


class Metric:
    """The first group, or the whole, of a pattern's last match in a run's output."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        try:
            self._pattern = re.compile(pattern)
        except re.error as error:
            raise InputError(f"--metric {pattern!r} is not a regular expression: {error}") from None
        self._group = min(self._pattern.groups, 1)

    def read(self, log: Path, *, stopped: bool = False) -> float:
        """Find the figure. A program that we `stopped` may have written only a part of its last line."""
        text = self._match(log, stopped)[self._group] or ""
        try:
            value = float(text.replace(",", "") if re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d*)?", text) else text)
        except ValueError:
            value = math.nan
        if not 0 < value < math.inf:
            raise InputError(
                f"--metric finds {text!r} in {log}, which is not a positive number. Put it in a group"
            )
        return value

    def direction(self, log: Path, *, stopped: bool = False) -> Better:
        """Tell a rate from a time by the unit after the figure or, where none follows, the label before it."""
        match = self._match(log, stopped)
        before, after = match.string[: match.start(self._group)], match.string[match.end(self._group) :]
        found = [side for side, unit in _UNITS.items() if re.match(unit, after, re.IGNORECASE)]
        if not re.match(r"\s?[\w%]", after):
            found += [
                side for side, label in _LABELS.items() if re.search(label, before[-80:], re.IGNORECASE)
            ]
        if not found:
            raise InputError(
                f"is more or less better in {match.string.strip()!r}? Say so with --better higher or lower"
            )
        return found[0]

    def _match(self, log: Path, stopped: bool) -> re.Match[str]:
        last = None
        with open_text(log) as lines:
            for line in lines:
                if line.endswith("\n") or not stopped:
                    last = [last, *self._pattern.finditer(line)][-1]
        if not last:
            hint = " A program that --duration stops must flush its output." * stopped
            raise InputError(
                f"--metric {self._pattern.pattern!r} matches nothing that the program printed.{hint} See {log}"
            )
        return last
