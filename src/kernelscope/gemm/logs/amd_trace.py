"""The trace logs of rocBLAS and hipBLASLt. They are not read, but whoever has only those is told so."""

import re

from kernelscope.gemm.logs.format import Chunk
from kernelscope.gemm.workload import Workload

_CALL = re.compile(r"rocblas(?:_[hsdcz]?gemm(?!t)\w*,[NTC],|lt_matmul\])")


class TraceLog:
    """Counts traced GEMMs as not understood, unless the file has the calls in another form too."""

    def __init__(self) -> None:
        self._lines = 0
        self._place = ""

    def read(self, chunk: Chunk, workload: Workload) -> None:
        if not workload.gemms and (calls := _CALL.findall(chunk.text)):
            self._place = self._place or chunk.place(calls[0])
            self._lines += len(calls)

    def finish(self, workload: Workload) -> None:
        if self._lines and not workload.gemms:
            why = "a trace line. Log with HIPBLASLT_LOG_MASK=32 or ROCBLAS_LAYER=2 instead"
            workload.add_unread(self._place, why, self._lines)
