"""cuBLAS's log (CUBLAS_LOGINFO_DBG=1): a block of lines a call. It shows beta's address, not its value."""

import re

from kernelscope.core.gemm import CublasCall, Gemm
from kernelscope.gemm.logs.cublas_names import alignment, compute_type_name, count, type_name
from kernelscope.gemm.logs.format import UnreadLine
from kernelscope.gemm.workload import Workload

_FUNCTION = re.compile(r"I! cuBLAS \(v[^)]*\) function \S+ cublas(\w+)\(")
_ARGUMENT = re.compile(r"i!\s+(\w+): type=[^;]*; val=(.*)")
_TYPE_LETTERS = {"S": "R_32F", "D": "R_64F", "H": "R_16F", "C": "C_32F", "Z": "C_64F"}
_COMPUTE_LETTERS = {"S": "32F", "D": "64F", "H": "16F", "C": "32F", "Z": "64F"}


class CublasLog:
    """Collects a block's arguments until its `Process=` line, which gives the math mode."""

    def __init__(self) -> None:
        self._function = ""
        self._arguments: dict[str, str] = {}
        self._workspace_bytes = 0

    def feed(self, line: str, workload: Workload) -> bool:
        if "i!" not in line and "I!" not in line:
            return False
        if function := _FUNCTION.search(line):
            try:
                self.finish(workload)
            finally:
                self._function, self._arguments = function[1], {}
        elif argument := _ARGUMENT.search(line):
            self._arguments[argument[1].lower()] = argument[2].strip()
        elif "i!Process=" in line:
            self._end_block(line.partition("MathMode=")[2], workload)
        else:
            return False
        return True

    def finish(self, workload: Workload) -> None:
        if "gemm" in self._function.lower():
            raise UnreadLine(f"the cublas{self._function} block before this line is cut short")

    def _end_block(self, math_mode: str, workload: Workload) -> None:
        function, self._function = self._function, ""
        try:
            if function.startswith("SetWorkspace"):
                self._workspace_bytes = count(self._arguments["workspacesizeinbytes"])
            elif "gemm" in function.lower():
                workload.add(self._gemm(function, math_mode))
        except KeyError as missing:
            raise UnreadLine(f"a cublas{function} call without {missing}") from None
        except ValueError as error:
            raise UnreadLine(f"a cublas{function} call with a bad value: {error}") from None

    def _gemm(self, function: str, math_mode: str) -> Gemm:
        given = self._arguments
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
                workspace_bytes=self._workspace_bytes,
                special="Batched" in function and "Strided" not in function,
            ),
        )
