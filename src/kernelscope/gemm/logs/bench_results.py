"""The CSV rows that hipblaslt-bench prints, and that it writes to a tuning (override) file."""

import re
from collections import Counter
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.logs.amd_fields import gemms_from, nanoseconds
from kernelscope.gemm.logs.format import Chunk, UnreadLine
from kernelscope.gemm.workload import Workload

_HEADER = re.compile(r'transA"? ?([,;\t]) ?"?transB.*')
# In a tuning file without a header: the compute type, then two scale modes.
_BARE_ROW = re.compile(r"_r,\d,\d,\d,")
_ROW = re.compile(r'\b[NTC]"? ?[,;\t] ?"?[NTC]"? ?[,;\t] ?"?\d.*')
_LATER_CANDIDATE = re.compile(r"\[[1-9]\d*\]:\w*,?$")
_SYNONYMS = {
    "M": "m",
    "N": "n",
    "K": "k",
    "soulution_index": "solution_index",
    "swizzle_a": "swizzleA",
    "swizzle_b": "swizzleB",
}
_FIGURE = re.compile(r"-|^us$")
# ROCm 6.4 writes these columns to a tuning file, with no header.
_TUNING_COLUMNS = tuple(
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,stride_c,ldd,"  # noqa: SIM905
    "stride_d,a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,amaxD,activation_type,"
    "bias_vector,bias_type,rotating_buffer,hipblaslt-Gflops,hipblaslt-GB/s,us,solution_index,gcnArchName,"
    "CUs".split(",")
)


class Header(NamedTuple):
    """Names the cells of the rows below it. The columns differ from version to version."""

    columns: tuple[str, ...] = ()
    separator: str = ","
    # It began with `[1]:` or higher: its row times a kernel that the library would not choose.
    later_candidate: bool = False


@lru_cache(maxsize=256)
def parse_header(line: str) -> Header | None:
    """Read a line if it is a header."""
    if not (header := _HEADER.search(line)):
        return None
    columns = tuple(_SYNONYMS.get(name, name) for name in _cells(header[0], header[1]))
    return Header(columns, header[1], bool(_LATER_CANDIDATE.search(line[: header.start()])))


def parse_row(line: str, header: Header) -> dict[str, str] | None:
    """Give a line's cells by column name, if it is a row."""
    row = _ROW.search(line) if line.count(header.separator) > 5 and "rocblas_" not in line else None
    if not row:
        return None
    cells = _cells(row[0], header.separator)
    for columns in (header.columns, _TUNING_COLUMNS):
        if len(cells) == len(columns):
            return dict(zip(columns, cells, strict=True))
    # Only the figures at its end are in doubt. Cells out of place would show as types that are none.
    problem = _problem_columns(header.columns)
    if "d_type" in problem and len(problem) < min(len(cells), len(header.columns)):
        return dict(zip(problem, cells, strict=False))
    expected = f"its header has {len(header.columns)}" if header.columns else "no header stands above it"
    raise UnreadLine(f"a row of bench results with {len(cells)} cells, and {expected}")


def _cells(text: str, separator: str) -> list[str]:
    if separator != ",":
        text = text.replace(",", ".")
    text = text.replace('"', "").replace(f"{separator} ", separator).replace(f" {separator}", separator)
    return text.rstrip(f"{separator} ").split(separator)


class ResultsLog:
    """Counts each row as one call, with its time."""

    def __init__(self) -> None:
        self._header = Header()

    def read(self, chunk: Chunk, workload: Workload) -> None:
        if not (self._header.columns or _HEADER.search(chunk.text) or _BARE_ROW.search(chunk.text)):
            return
        rows: Counter[tuple[str, Header]] = Counter()
        for line in chunk.text.split("\n"):
            if "transA" in line:
                self._header = parse_header(line) or self._header
            elif self._header.separator in line:
                rows[line, self._header] += 1
        for (line, header), count in rows.items():
            try:
                if row := parse_row(line, header):
                    ns = None if header.later_candidate else nanoseconds(row.get("us", ""), 1e3)
                    workload.add(row_gemm(row), count, ns and ns * count)
                    workload.arch = workload.arch or row.get("gcnArchName", "").partition(":")[0]
            except UnreadLine as why:
                chunk.unread(workload, line, why, count)

    def finish(self, workload: Workload) -> None:
        pass


def row_gemm(row: dict[str, str]) -> Gemm:
    """Give the problem that a row timed."""
    names = _problem_columns(tuple(row))
    return _gemm(names, tuple(row.values())[: len(names)])


@lru_cache(maxsize=64)
def _problem_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(takewhile(lambda name: not _FIGURE.search(name), names))


@lru_cache(maxsize=1 << 13)
def _gemm(names: tuple[str, ...], cells: tuple[str, ...]) -> Gemm:
    fields = {name: [cell] for name, cell in zip(names, cells, strict=True)}
    # The first versions print one type for all four matrices.
    fields["precision"] = fields.get("d_type") or fields.get("a_type", [])
    if not all(fields.get(name) for name in ("m", "n", "k", "precision")):
        raise UnreadLine("a row of bench results without its sizes or types")
    return gemms_from(fields, "hipblaslt")[0]
