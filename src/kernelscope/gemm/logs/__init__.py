"""Reads GEMM calls from libraries' logs, which may be mixed with each other and with any other output."""

from collections.abc import Callable
from pathlib import Path

from kernelscope.core.errors import InputError
from kernelscope.core.files import open_text
from kernelscope.gemm.logs.cublas import CublasLog
from kernelscope.gemm.logs.cublaslt import CublasLtLog
from kernelscope.gemm.logs.format import LogFormat, UnreadLine
from kernelscope.gemm.workload import Workload

FORMATS: tuple[Callable[[], LogFormat], ...] = (CublasLtLog, CublasLog)

_MAX_LINE = 1 << 20


def read_log(path: Path, workload: Workload) -> None:
    """Add a log's calls to a workload."""
    formats = [make() for make in FORMATS]
    number = 0
    with open_text(path) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(_MAX_LINE), ""), 1):
            if len(line) == _MAX_LINE:
                raise InputError(f"{path}:{number} is over {_MAX_LINE} characters long. Is this a log?")
            try:
                any(log.feed(line, workload) for log in formats)
            except UnreadLine as why:
                workload.add_unread(f"{path}:{number}", str(why))
    for log in formats:
        try:
            log.finish(workload)
        except UnreadLine as why:
            workload.add_unread(f"{path}:{number}", str(why))
