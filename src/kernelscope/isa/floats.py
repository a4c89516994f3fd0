"""Floating-point immediates."""

import math
import struct
from dataclasses import dataclass

from kernelscope.isa import Refused


@dataclass(frozen=True)
class Format:
    """The upper `width` bits of an IEEE number that `struct` knows by `code`."""

    width: int
    code: str
    quiet_bit: int

    @property
    def _dropped(self) -> int:
        return 8 * struct.calcsize(self.code) - self.width

    def value(self, raw: int) -> float:
        """Read the bits."""
        packed = (raw << self._dropped).to_bytes(struct.calcsize(self.code), "little")
        return float(struct.unpack(self.code, packed)[0])

    def number(self, raw: int) -> str:
        """Give what `syntax.parse` makes of nvdisasm's text for these bits."""
        value = self.value(raw)
        if not math.isnan(value):
            return repr(value)
        return "+-"[raw >> self.width - 1] + "SQ"[raw >> self.quiet_bit & 1] + "NAN"

    def text(self, raw: int) -> str:
        """Write the bits as nvdisasm does, except that a NaN keeps its payload."""
        value = self.value(raw)
        return f"0f{raw:0{self.width // 4}X}" if math.isnan(value) else spell(value)

    def raw(self, number: str) -> int:
        """Find the bits of a parsed number."""
        if number.startswith("0f"):
            if len(number) != 2 + self.width // 4:
                raise Refused(f"{number} should have {self.width // 4} hex digits here")
            return int(number[2:], 16)
        if number.endswith("NAN"):
            example = self.text((1 << self.width - 1) - 1)
            raise Refused(f"{number} does not say which NaN. Write its bits, such as {example}")
        value = float(number)
        try:
            raw = int.from_bytes(struct.pack(self.code, value), "little") >> self._dropped
        except OverflowError:
            raise Refused(f"{number} is too large for a {self.width}-bit immediate") from None
        near = self.value(raw)
        # As in C, 0.1 names a single. The shorter formats are too coarse to round silently.
        digits = len(number.partition("e")[0].replace(".", "").strip("-0"))
        if near != value and not (self is FORMATS["f32"] and float(f"{near:.{digits}g}") == value):
            raise Refused(f"{number} does not fit this immediate exactly. A near value is {spell(near)}")
        return raw


FORMATS = {
    "f32": Format(32, "<f", 22),
    "f64": Format(32, "<d", 19),
    "f16": Format(16, "<e", 9),
    "bf16": Format(16, "<f", 6),
}


def spell(value: float) -> str:
    """Write a number that is no NaN as nvdisasm does."""
    if math.isinf(value):
        return "+INF" if value > 0 else "-INF"
    if value == 0 and math.copysign(1, value) < 0:
        return "-0.0"
    return f"{value:.20e}" if abs(value) >= 1e9 else f"{value:.20g}"
