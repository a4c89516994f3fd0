"""The kernel and file behind each GEMM call."""

from collections.abc import Sequence
from pathlib import Path

from kernelscope.core.errors import InputError
from kernelscope.core.files import StrPath, as_paths
from kernelscope.gemm.call import Calls
from kernelscope.gemm.which import explain_calls


def which(
    log: StrPath | None = None,
    *,
    line: str | None = None,
    index: int | None = None,
    library: StrPath | Sequence[StrPath] = (),
    arch: str | None = None,
    cus: int | None = None,
    workspace_bytes: int | None = None,
) -> Calls:
    """Explain the calls of a log or capture, those of a pasted `line`, or a solution `index`.

    `library` is the folder of a rocBLAS or hipBLASLt, or a prefix above it. That, `arch` and `cus` (compute
    units) are looked up in the log and on this machine where they are left out.
    """
    if [log, line, index].count(None) != 2:
        raise InputError("give one of: a log, a capture, --index N, or a bench line after `--`")
    return explain_calls(Path(log or ""), line, index, as_paths(library), arch, cus, workspace_bytes)
