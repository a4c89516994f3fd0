"""Profiles of hipBLASLt (HIPBLASLT_LOG_MASK=64 or 128) and rocBLAS (ROCBLAS_LAYER=4): a YAML map a line.

Some builds print empty pairs, which a YAML parser refuses, so the pairs are picked out one by one.
"""

import re
from collections import Counter
from functools import lru_cache

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.logs.amd_fields import gemms_from, last, whole_number
from kernelscope.gemm.logs.bench_command import ROCBLAS_GEMM
from kernelscope.gemm.logs.format import Chunk, UnreadLine
from kernelscope.gemm.workload import Workload

_MARK = "function: "
_FUNCTION = re.compile(r"""function: +["']?(?:rocblas_([hsdcz](?=gemm))?)?(\w+)""")
_PAIR = re.compile(r"""\b(\w+): *(?! |["' ]*\w+:)["']?(\([^)]{0,99}\)|[^,}"'\s]*)|(grouped_gemm):""")
_WRAPPED = re.compile(r"\{[^{}\n]*(?:\n [^{}\n]*){1,40}\}")
_BLOCK = re.compile(r"(?m)^- (\w+: .*(?:\n  \w+: .*)+)")
_CALL_COUNT = re.compile(r"call_count: *([^,}\s]*)")


class ProfileLog:
    """Holds its calls to the end, since a file with both masks set has each call as a bench line too."""

    def __init__(self) -> None:
        self._calls: Counter[Gemm] = Counter()

    def read(self, chunk: Chunk, workload: Workload) -> None:
        untouched, taken = chunk.text, chunk.take(_MARK)
        if not all("}" in line for line in taken):
            chunk.text = _on_single_lines(untouched)
            taken = chunk.take(_MARK)
        for line, lines in taken.items():
            text = line[max(line.find("{"), 0) :]
            counted = _CALL_COUNT.search(text, max(text.rfind("call_count"), 0))
            try:
                calls = whole_number("call_count", counted[1]) if counted else 1
                for gemm in _parse(text[: counted.start()] + text[counted.end() :] if counted else text):
                    self._calls[gemm] += calls * lines
            except UnreadLine as why:
                chunk.unread(workload, text, why, lines)

    def finish(self, workload: Workload) -> None:
        seen = workload.gemms
        if not all(gemm in seen and seen[gemm].calls == calls for gemm, calls in self._calls.items()):
            for gemm, calls in self._calls.items():
                workload.add(gemm, calls)


def _on_single_lines(text: str) -> str:
    """Undo what a YAML library does to a profile that it saves: it wraps the maps, or gives each key a line."""
    text = _WRAPPED.sub(lambda found: found[0].replace("\n", " "), text)
    return _BLOCK.sub(lambda found: "- {" + found[1].replace("\n", ",") + "}", text)


@lru_cache(maxsize=1 << 15)
def _parse(text: str) -> tuple[Gemm, ...]:
    named = _FUNCTION.search(text)
    if (
        not named
        or not text.startswith("{")
        or not (named[2] == "matmul" or ROCBLAS_GEMM.fullmatch(named[2]))
    ):
        return ()
    fields: dict[str, list[str]] = {"precision": [named[1]]} if named[1] else {}
    for name, value, switch in _PAIR.findall(text):
        fields.setdefault(switch or (name.lower() if len(name) == 1 else name), []).append(value)
    if "}" not in text or not all(last(fields, name) for name in "mnk"):
        raise UnreadLine(f"a profile entry of {named[2]} that is cut short, or lacks M, N or K")
    return gemms_from(fields, "hipblaslt" if named[2] == "matmul" else "rocblas", named[2])
