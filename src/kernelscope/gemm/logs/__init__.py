"""Reads GEMM calls from libraries' logs, which may be mixed with each other and with any other output."""

from collections.abc import Callable, Iterator
from pathlib import Path

from kernelscope.core.errors import InputError
from kernelscope.core.files import open_text
from kernelscope.gemm.logs.amd_profile import ProfileLog
from kernelscope.gemm.logs.amd_trace import TraceLog
from kernelscope.gemm.logs.bench_lines import BenchLog
from kernelscope.gemm.logs.bench_runs import RunsLog
from kernelscope.gemm.logs.cublas import CublasLog
from kernelscope.gemm.logs.cublaslt import CublasLtLog
from kernelscope.gemm.logs.format import Chunk, LogFormat
from kernelscope.gemm.logs.tunableop import TunableOpLog
from kernelscope.gemm.workload import Workload

# A line goes to the first format that takes it. The last three finish by looking at what the others found.
FORMATS: tuple[Callable[[], LogFormat], ...] = (
    BenchLog,
    CublasLtLog,
    CublasLog,
    TunableOpLog,
    RunsLog,
    ProfileLog,
    TraceLog,
)

CHUNK_CHARACTERS = 1 << 20
_MAX_LINE = 1 << 24
MAX_CONTINUED_LINES = 200


def read_log(path: Path, workload: Workload) -> None:
    """Add a log's calls to a workload."""
    formats = [make() for make in FORMATS]
    found = Workload()
    for chunk in _chunks(path):
        for log in formats:
            log.read(chunk, found)
    for log in formats:
        log.finish(found)
    workload.absorb(found)


def _chunks(path: Path) -> Iterator[Chunk]:
    number = 1
    with open_text(path) as stream:
        while text := stream.read(CHUNK_CHARACTERS):
            rest = stream.readline(_MAX_LINE)
            if len(rest) == _MAX_LINE:
                line = number + text.count("\n")
                raise InputError(f"{path}:{line} is over {_MAX_LINE:,} characters long. Is this a log?")
            for _ in range(MAX_CONTINUED_LINES):
                if not (text[-2:] + rest[-2:]).endswith("\\\n"):
                    break
                rest += stream.readline(_MAX_LINE // MAX_CONTINUED_LINES)
            # A log copied from a web page has no-break spaces.
            text = (text + rest).replace("\xa0", " ")
            yield Chunk(path, number, text)
            number += text.count("\n")
