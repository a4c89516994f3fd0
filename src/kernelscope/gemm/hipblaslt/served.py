"""Which library and solution served a capture's calls, by the lines that the libraries logged."""

from dataclasses import replace

import pyarrow as pa

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.hipblaslt.tuning import HipblasltTuning
from kernelscope.gemm.logs.bench_command import BenchCall, parse_bench
from kernelscope.gemm.logs.format import UnreadLine
from kernelscope.profile.capture import Capture


def bench_calls(capture: Capture) -> list[tuple[Gemm, BenchCall]]:
    """List the distinct logged calls of a capture, each with its count."""
    table = pa.table(
        {"gemm": capture.gemm_calls["gemm"], "line": capture.gemm_calls["bench_line"].cast("string")}
    )
    rows = table.drop_null().group_by(["gemm", "line"], use_threads=False).aggregate([([], "count_all")])
    return [
        (capture.info.gemms[row["gemm"]], replace(call, count=row["count_all"]))
        for row in rows.to_pylist()
        if (call := read_bench_line(row["line"]))
    ]


def read_bench_line(line: str) -> BenchCall | None:
    """Read a capture's line, if it can be read."""
    try:
        return parse_bench(line)
    except UnreadLine:
        return None


def only_of_rocblas(capture: Capture) -> set[Gemm]:
    """Find the GEMMs that never reached hipBLASLt, so that no override file changes them."""
    calls = bench_calls(capture)
    return {gemm for gemm, _ in calls} - {gemm for gemm, call in calls if call.library == "hipblaslt"}


def count_overridden(capture: Capture, tuning: HipblasltTuning) -> int:
    """Count the calls for which hipBLASLt logged the solution of a tuning's winner."""
    winners = {(choice.gemm, choice.solution_index) for choice in tuning.gemms if choice.wins}
    return sum(
        call.count
        for gemm, call in bench_calls(capture)
        if call.library == "hipblaslt" and (gemm, call.solution_index) in winners
    )
