"""cuBLAS's log (CUBLAS_LOGINFO_DBG=1): a block of lines a call. It shows beta's address, not its value."""

import re
from functools import lru_cache

from kernelscope.core.gemm import CublasCall, Gemm
from kernelscope.gemm.logs.cublas_names import BLOCK_START, alignment, compute_type_name, count, type_name
from kernelscope.gemm.logs.format import Chunk, UnreadLine
from kernelscope.gemm.workload import Workload

_FUNCTION = re.compile(r"I! cuBLAS \(v[^)]*\) function \S+ cublas(\w*[gG]emm\w*|SetWorkspace\w*)\(")
_ARGUMENT = re.compile(r"i! +(\w+): type=[^;\n]*; val=(.*)")
_BLOCK_END = "i!Process="
_MAX_BLOCK = 1 << 20
_TYPE_LETTERS = {"S": "R_32F", "D": "R_64F", "H": "R_16F", "C": "C_32F", "Z": "C_64F"}
_COMPUTE_LETTERS = {"S": "32F", "D": "64F", "H": "16F", "C": "32F", "Z": "64F"}


class CublasLog:
    """Reads a block's arguments up to its `Process=` line, which gives the math mode."""

    def __init__(self) -> None:
        # The chunk in which a block began that has not ended yet, and that block so far.
        self._open: tuple[Chunk, str] | None = None
        self._workspace_bytes = 0

    def read(self, chunk: Chunk, workload: Workload) -> None:
        text = (self._open[1] if self._open else "") + chunk.text
        self._open = None
        for function in _FUNCTION.finditer(text):
            following = text.find(BLOCK_START, function.end())
            block = text[function.start() : following if following >= 0 else None]
            arguments, ended, rest = block.partition(_BLOCK_END)
            try:
                if ended:
                    math_mode = rest.partition("\n")[0].partition("MathMode=")[2]
                    self._add(function[1], _ARGUMENT.findall(arguments), math_mode, workload)
                elif following < 0 and len(block) < _MAX_BLOCK:
                    self._open = (chunk, block)
                elif "emm" in function[1]:
                    raise UnreadLine(f"a cublas{function[1]} block that is cut short")
            except UnreadLine as why:
                chunk.unread(workload, block, why)

    def finish(self, workload: Workload) -> None:
        if self._open and "emm" in self._open[1].partition("\n")[0]:
            self._open[0].unread(workload, self._open[1], "a cuBLAS block that is cut short")

    def _add(
        self, function: str, arguments: list[tuple[str, str]], math_mode: str, workload: Workload
    ) -> None:
        try:
            if function.startswith("SetWorkspace"):
                given = {name.lower(): value for name, value in arguments}
                self._workspace_bytes = count(given["workspacesizeinbytes"])
            else:
                workload.add(_gemm(function, tuple(arguments), math_mode, self._workspace_bytes))
        except KeyError as missing:
            raise UnreadLine(f"a cublas{function} call without {missing}") from None
        except ValueError as error:
            raise UnreadLine(f"a cublas{function} call with a bad value: {error}") from None


@lru_cache(maxsize=4096)
def _gemm(
    function: str, arguments: tuple[tuple[str, str], ...], math_mode: str, workspace_bytes: int
) -> Gemm:
    given = {name.lower(): value.strip() for name, value in arguments}
    a_type, b_type, c_type = (
        type_name(given.get(f"{name}type") or _TYPE_LETTERS[function[0]]) for name in "abc"
    )
    compute_type = compute_type_name(given.get("computetype") or _COMPUTE_LETTERS[function[0]])
    if "TF32" in math_mode and a_type == compute_type == "f32":
        compute_type = "tf32"
    batch = count(given.get("batchcount", "1"))
    strides = [int(given.get(f"stride{name}", 0)) if batch != 1 else 0 for name in "abc"]
    align_a, align_b, align_c = (alignment(given.get(name, "0")) for name in "abc")
    return Gemm(
        m=count(given["m"]),
        n=count(given["n"]),
        k=count(given["k"]),
        batch=batch,
        trans_a="N" if "OP_N" in given["transa"] else "T",
        trans_b="N" if "OP_N" in given["transb"] else "T",
        a_type=a_type,
        b_type=b_type,
        c_type=c_type,
        d_type=c_type,
        compute_type=compute_type,
        lda=count(given["lda"]),
        ldb=count(given["ldb"]),
        ldc=count(given["ldc"]),
        ldd=count(given["ldc"]),
        stride_a=strides[0],
        stride_b=strides[1],
        stride_c=strides[2],
        stride_d=strides[2],
        cublas=CublasCall(
            alignment=(align_a, align_b, align_c, align_c, 16),
            math_mode=16 * ("DISALLOW" in math_mode) + 2 * ("PEDANTIC" in math_mode),
            workspace_bytes=workspace_bytes,
            special="Batched" in function and "Strided" not in function,
        ),
    )
