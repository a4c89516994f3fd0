"""The CSV rows that hipblaslt-bench and rocblas-bench print, and those of a tuning (override) file."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from kernelscope.gemm.logs.format import UnreadLine

_HEADER = re.compile(r'transA"? ?([,;\t]) ?"?transB.*')
# In a tuning file without a header: the compute type, then two scale modes.
_BARE_ROW = re.compile(r"_r,\d,\d,\d,")
_ROW = re.compile(r'\b[NTC]"? ?[,;\t] ?"?[NTC]"? ?[,;\t] ?"?\d.*')
_LATER_CANDIDATE = re.compile(r"\[[1-9]\d*\]:\w*,?$")
# What rocblas-bench puts first under --log_function_name and --log_datatype.
_LEADING = re.compile(r"\b(?:function|[abcd]_type|compute_type)\b")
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


# Known by its identity, since rows are cached by their header and hashing its columns takes long.
@dataclass(frozen=True, eq=False)
class Header:
    """Names the cells of the rows below it. The columns differ from version to version."""

    columns: tuple[str, ...] = ()
    separator: str = ","
    # It began with `[1]:` or higher: its row times a kernel that the library would not choose.
    later_candidate: bool = False
    # The columns before transA.
    leading: tuple[str, ...] = ()

    @property
    def of_rocblas(self) -> bool:
        """Whether rocblas-bench printed it."""
        return "rocblas-Gflops" in self.columns


def may_hold_rows(text: str) -> bool:
    """Tell quickly whether a text has a header, or a row that needs none."""
    return bool(_HEADER.search(text) or _BARE_ROW.search(text))


@lru_cache(maxsize=256)
def parse_header(line: str) -> Header | None:
    """Read a line if it is a header."""
    if not (header := _HEADER.search(line)):
        return None
    columns = tuple(_SYNONYMS.get(name, name) for name in _cells(header[0], header[1]))
    before = line[: header.start()]
    return Header(columns, header[1], bool(_LATER_CANDIDATE.search(before)), tuple(_LEADING.findall(before)))


def parse_row(line: str, header: Header) -> dict[str, str] | None:
    """Give a line's cells by column name, if it is a row."""
    traced = "rocblas_" in line and not header.leading
    row = _ROW.search(line) if line.count(header.separator) > 5 and not traced else None
    if not row:
        return None
    cells = _cells(row[0], header.separator)
    if len(cells) == len(header.columns):
        before = re.findall(r"\w+", line[: row.start()]) if header.leading else []
        leading = dict(zip(header.leading[::-1], before[::-1], strict=False))
        return leading | dict(zip(header.columns, cells, strict=True))
    if len(cells) == len(_TUNING_COLUMNS):
        return dict(zip(_TUNING_COLUMNS, cells, strict=True))
    # Only the figures at its end are in doubt. Cells out of place would show as types that are none.
    problem = problem_columns(header.columns)
    if "d_type" in problem and len(problem) < min(len(cells), len(header.columns)):
        return dict(zip(problem, cells, strict=False))
    expected = f"its header has {len(header.columns)}" if header.columns else "no header stands above it"
    raise UnreadLine(f"a row of bench results with {len(cells)} cells, and {expected}")


def _cells(text: str, separator: str) -> list[str]:
    if separator != ",":
        text = text.replace(",", ".")
    text = text.replace('"', "").replace(f"{separator} ", separator).replace(f" {separator}", separator)
    return text.rstrip(f"{separator} ").split(separator)


@lru_cache(maxsize=64)
def problem_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    """Leave out the figures at a row's end."""
    return tuple(takewhile(lambda name: not _FIGURE.search(name), names))
