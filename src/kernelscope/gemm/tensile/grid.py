"""The grid files of AMD's generator: for each problem type, the values of M, N, Batch and K to cross."""

import math
from itertools import product
from pathlib import Path
from typing import Annotated

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.core.gemm import Gemm, HipblasltExtras, dense_gemm
from kernelscope.gemm.logs.amd_fields import type_name, whole_number
from kernelscope.gemm.logs.format import UnreadLine
from kernelscope.gemm.tensile import yaml_files

MAX_SHAPES = 50_000

_Transpose = Annotated[str, msgspec.Meta(pattern="^ *[NTnt] *$")]


class _Axis(msgspec.Struct, rename="pascal", forbid_unknown_fields=True):
    exact: str | list[str] = ""
    range: str = ""
    points: Annotated[int, msgspec.Meta(ge=0, le=MAX_SHAPES)] = 0

    def values(self, name: str) -> list[int]:
        listed = self.exact.split(",") if isinstance(self.exact, str) else self.exact
        values = [whole_number(name, text.strip()) for text in listed if text.strip()]
        if self.range:
            low, _, high = self.range.partition(":")
            if not (high and self.points):
                raise UnreadLine(f'{name} needs its Range as "low:high", and Points')
            start, end = whole_number(name, low.strip()), whole_number(name, high.strip())
            step = (end - start) / max(1, self.points - 1)
            values += [round(start + index * step) for index in range(self.points)]
        if not values or 0 in values:
            raise UnreadLine(f"{name} needs sizes above 0, as Exact or as Range and Points")
        return sorted(set(values))


class _Entry(msgspec.Struct, rename="pascal"):
    data_type: str
    dest_data_type: str
    compute_data_type: str
    transpose_a: _Transpose
    transpose_b: _Transpose
    m: _Axis
    n: _Axis
    batch: _Axis
    k: _Axis


def read_grid(path: Path) -> list[Gemm]:
    """List a grid's GEMMs. Each has what epilogue its type allows, to serve calls with and without one."""
    try:
        document = yaml_files.parse(yaml_files.read_text(path), path, as_strings=True)
        entries = msgspec.convert(document, list[_Entry], strict=False)
        axes = [[getattr(e, name.lower()).values(name) for name in ("M", "N", "K", "Batch")] for e in entries]
        count = sum(math.prod(map(len, values)) for values in axes)
        if not 0 < count <= MAX_SHAPES:
            raise InputError(f"{path} describes {count:,} shapes. A grid may have from 1 to {MAX_SHAPES:,}")
        pairs = zip(entries, axes, strict=True)
        return [_gemm(entry, *size) for entry, values in pairs for size in product(*values)]
    except (msgspec.ValidationError, UnicodeError, UnreadLine) as error:
        raise InputError(f"{path} is not a grid file: {error}") from None


def _gemm(entry: _Entry, m: int, n: int, k: int, batch: int) -> Gemm:
    transposes = (entry.transpose_a.strip() + entry.transpose_b.strip()).upper()
    result = type_name(entry.dest_data_type.strip())
    return msgspec.structs.replace(
        dense_gemm(m, n, k, type_name(entry.data_type.strip()), transposes, batch),
        c_type=result,
        d_type=result,
        compute_type=type_name(entry.compute_data_type.strip()),
        bias_type={"f64": None, "i8": None, "i32": None}.get(result, "f32"),
        hipblaslt=None if result == "f64" else HipblasltExtras(scale_alpha_vector=True),
    )
