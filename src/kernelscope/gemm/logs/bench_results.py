"""The CSV rows that hipblaslt-bench prints, and that it writes to a tuning (override) file."""

import re
from functools import lru_cache
from itertools import takewhile

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.logs.amd_fields import gemms_from, nanoseconds
from kernelscope.gemm.logs.format import Piece, UnreadLine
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


class ResultRows:
    """Names each row's cells after the header above it. The columns differ from version to version."""

    def __init__(self) -> None:
        self.columns: tuple[str, ...] = ()
        self.separator = ","
        # The header began with `[1]:` or higher: its row times a kernel that the library would not choose.
        self.later_candidate = False

    def feed(self, line: str) -> dict[str, str] | None:
        """Take a line. If it is a row, give its cells by column name."""
        if "transA" in line and (header := _HEADER.search(line)):
            self.separator = header[1]
            self.columns = _columns(header[0], self.separator)
            self.later_candidate = bool(_LATER_CANDIDATE.search(line[: header.start()]))
            return None
        row = _ROW.search(line) if line.count(self.separator) > 5 and "rocblas_" not in line else None
        if not row:
            return None
        cells = _cells(row[0], self.separator)
        for columns in (self.columns, _TUNING_COLUMNS):
            if len(cells) == len(columns):
                return dict(zip(columns, cells, strict=True))
        expected = f"its header has {len(self.columns)}" if self.columns else "no header stands above it"
        raise UnreadLine(f"a row of bench results with {len(cells)} cells, and {expected}")


@lru_cache(maxsize=64)
def _columns(header: str, separator: str) -> tuple[str, ...]:
    return tuple(_SYNONYMS.get(name, name) for name in _cells(header, separator))


def _cells(text: str, separator: str) -> list[str]:
    if separator != ",":
        text = text.replace(",", ".")
    text = text.replace('"', "").replace(f"{separator} ", separator).replace(f" {separator}", separator)
    return text.rstrip(f"{separator} ").split(separator)


class ResultsLog:
    """Counts each row as one call, with its time."""

    def __init__(self) -> None:
        self._rows = ResultRows()

    def read(self, piece: Piece, workload: Workload) -> None:
        if not (self._rows.columns or _HEADER.search(piece.text) or _BARE_ROW.search(piece.text)):
            return
        for line in piece.lines:
            if self._rows.separator not in line and "transA" not in line:
                continue
            try:
                if row := self._rows.feed(line):
                    ns = None if self._rows.later_candidate else nanoseconds(row.get("us", ""), 1e3)
                    workload.add(row_gemm(row), 1, ns)
                    workload.arch = workload.arch or row.get("gcnArchName", "").partition(":")[0]
            except UnreadLine as why:
                piece.unread(workload, line, why)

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
