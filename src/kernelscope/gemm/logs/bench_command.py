"""Command lines of hipblaslt-bench and rocblas-bench, as the libraries log them or as people write them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.logs.amd_fields import Fields, Library, gemms_from, last, scalar, whole_number

PROGRAM = re.compile(r"(hipblaslt|rocblas)-bench(?:\.exe)?[\"',]*(?=\s|$)")
ROCBLAS_GEMM = re.compile(r"gemm(?:_strided)?(?:_batched)?(?:_ex3?)?(?:_64)?")

_FLAG = re.compile(r"--?(?!inf$|nan$)([A-Za-z][\w-]*)(?:=(.*))?")
_SHELL = ("#", "|", ">", "2>", "&", ";")
_SYNONYMS = {
    "sizem": "m",
    "sizen": "n",
    "sizek": "k",
    "f": "function",
    "r": "precision",
    "i": "iters",
    "j": "cold_iters",
    "v": "verify",
    "transposeA": "transA",
    "transposeB": "transB",
    "batch": "batch_count",
}
# `uniq -c` right-aligns its count in seven columns, which sets it apart before a rank's prefix.
_COUNT_FIRST = re.compile(r"(?=[ \d]{7} ) +(\d+) ")


@dataclass(frozen=True)
class BenchCall:
    """One GEMM call. `gemms` has one entry, or one for each member of a grouped call."""

    library: Library
    # `matmul` for hipBLASLt, else as after `-f`: `gemm`, `gemm_strided_batched_ex`...
    function: str
    gemms: tuple[Gemm, ...]
    # The count that `uniq -c` put before the line, else 1.
    count: int
    alpha: complex
    beta: complex
    # None where the line leaves the choice to the library.
    solution_index: int | None
    # Every flag by its long name without dashes, with its last value. A switch has the value "".
    flags: dict[str, str]


def parse_bench(line: str | Sequence[str]) -> BenchCall | None:
    """Read a line or its words, after any prefix. Left-out flags get the bench program's own defaults.

    Returns None unless the line runs a bench program on a GEMM. Raises UnreadLine for a bad value.
    """
    text = line if isinstance(line, str) else " ".join(line)
    program = PROGRAM.search(text)
    if not program:
        return None
    words = text[program.end() :].split()
    if words and not _FLAG.fullmatch(words[0].strip("\"',")):
        return None
    fields = _fields(words)
    library: Library = "rocblas" if program[1] == "rocblas" else "hipblaslt"
    function = last(fields, "function", "" if library == "rocblas" else "matmul")
    if not (ROCBLAS_GEMM.fullmatch(function) if library == "rocblas" else function == "matmul"):
        return None
    return bench_call(fields, library, function, uniq_count(text[: program.start()]))


def bench_call(fields: Fields, library: Library, function: str, count: int = 1) -> BenchCall:
    """Make the call that some flags, or the cells of a result row, describe."""
    unset = 0 if library == "rocblas" else -1
    index = whole_number("solution_index", last(fields, "solution_index", str(unset)), signed=True)
    return BenchCall(
        library=library,
        function=function,
        gemms=gemms_from(fields, library, function),
        count=count,
        alpha=scalar(fields, "alpha", 1),
        beta=scalar(fields, "beta", 0),
        solution_index=None if index == unset else index,
        flags={name: values[-1] for name, values in fields.items()},
    )


def uniq_count(prefix: str) -> int:
    """Find the count of `uniq -c` in what stands before a call. Without one, the line is one call."""
    if first := _COUNT_FIRST.match(prefix):
        return int(first[1])
    # The last word is the program's folder. A number after a plain word, as in `rank 3`, is no count.
    rest, _, word = prefix.replace("\t", " ").rpartition(" ")[0].rstrip().rpartition(" ")
    return int(word) if word.isdecimal() and len(word) < 10 and rest[-1:] in " :])|>" else 1


def _fields(words: Sequence[str]) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    waiting: list[str] | None = None
    for word in words:
        if word.startswith(_SHELL):
            break
        word = word.strip("\"',;")
        if word[:1] == "-" and (flag := _FLAG.fullmatch(word)):
            values = fields.setdefault(_SYNONYMS.get(flag[1], flag[1]), [])
            values.append(flag[2] or "")
            waiting = values if flag[2] is None else None
        elif waiting is not None and word != "\\":
            waiting[-1], waiting = word, None
    return fields
