"""cuBLASLt's log (CUBLASLT_LOG_LEVEL=2 and up): a `[Trace]` line a call."""

import re
from collections import Counter
from functools import lru_cache

from kernelscope.core.gemm import CublasCall, Gemm
from kernelscope.gemm.logs.cublas_names import BLOCK_START, alignment, compute_type_name, count, type_name
from kernelscope.gemm.logs.format import Chunk
from kernelscope.gemm.workload import Workload

# Calls that came through cuBLAS carry their types in the name: cublasLtTSTMatmul.
_CALL = re.compile(r"\[Trace\]\[cublasLt(\w*)Matmul\](.*)")
_FIELD = re.compile(r"\b(\w+)=(?:\[([^\]]{0,999})\]|(\S*))")
_ADDRESS = re.compile(r"=0[xX][0-9a-fA-F]+\B")

# The log leaves out what is at its default, so any other key means a use that Gemm cannot describe.
_LAYOUT_KEYS = {"type", "rows", "cols", "ld", "batchCount", "stridedBatchOffset"}
_OPERATION_KEYS = {
    "computeType",
    "scaleType",
    "transa",
    "transb",
    "smCountTarget",
    "epilogue",
    "biasPointer",
    "biasDataType",
    "aScalePointer",
    "bScalePointer",
    "fastAccumulationFlag",
}


class CublasLtLog:
    """Reads `[Trace]` lines. Level 5 repeats each call as `[Api]`, which is passed over."""

    def __init__(self) -> None:
        self._cublas_logs_here = False

    def read(self, chunk: Chunk, workload: Workload) -> None:
        # Where both libraries log to one stream, cuBLAS has reported its calls already.
        start = 0 if self._cublas_logs_here else chunk.text.find(BLOCK_START)
        self._cublas_logs_here = start >= 0
        if start < 0:
            calls = _CALL.findall(chunk.text)
        else:
            later = _CALL.findall(chunk.text, start)
            calls = _CALL.findall(chunk.text, 0, start) + [call for call in later if not call[0]]
        for (types, text), lines in Counter(calls).items():
            try:
                # An address's last digit gives its alignment. Without the rest, repeats hit the cache.
                workload.add(_parse(_ADDRESS.sub("=0x1", text), direct=not types), lines)
            except KeyError as missing:
                chunk.unread(workload, text, f"a cuBLASLt call without {missing}", lines)
            except ValueError as error:
                chunk.unread(workload, text, f"a cuBLASLt call with a bad value: {error}", lines)

    def finish(self, workload: Workload) -> None:
        pass


def _fields(text: str) -> dict[str, str]:
    return {key: nested or plain for key, nested, plain in _FIELD.findall(text)}


def _default_bias_type(a_type: str, c_type: str, d_type: str) -> str:
    """Give D's type, with the exceptions that cublasLt.h names at CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE."""
    if a_type.startswith(("f8", "f6", "f4")):
        return "f16" if c_type == "f16" else "bf16"
    return "f32" if d_type == "i8" else d_type


def _scale(operation: dict[str, str], operand: str) -> str | None:
    """Name a cublasLtMatmulMatrixScale_t. All but two are block scales: VEC32_UE8M0, BLK128x128_32F..."""
    if f"{operand}ScalePointer" not in operation:
        return None
    mode = operation.get(f"{operand}ScaleMode", "SCALAR_32F")
    return "scalar" if "SCALAR" in mode else "vector" if "OUTER_VEC" in mode else "block"


@lru_cache(maxsize=4096)
def _parse(text: str, *, direct: bool) -> Gemm:
    call = _fields(text)
    a, b, c, d = layouts = [_fields(call[f"{name}desc"]) for name in "ABCD"]
    operation = _fields(call["computeDesc"])
    trans_a, trans_b = (operation.get(key, "OP_N") != "OP_N" for key in ("transa", "transb"))
    batch = count(d.get("batchCount", "1"))
    strides = [int(layout.get("stridedBatchOffset", 0)) if batch != 1 else 0 for layout in layouts]
    epilogue = operation.get("epilogue", "").lower().split("_")[1:]
    bias_type = None
    if "bias" in epilogue:
        stated = operation.get("biasDataType")
        bias_type = (
            type_name(stated) if stated else _default_bias_type(*(type_name(x["type"]) for x in (a, c, d)))
        )
    return Gemm(
        m=count(d["rows"]),
        n=count(d["cols"]),
        k=count(a["rows" if trans_a else "cols"]),
        batch=batch,
        trans_a="T" if trans_a else "N",
        trans_b="T" if trans_b else "N",
        a_type=type_name(a["type"]),
        b_type=type_name(b["type"]),
        c_type=type_name(c["type"]),
        d_type=type_name(d["type"]),
        compute_type=compute_type_name(operation["computeType"]),
        lda=count(a["ld"]),
        ldb=count(b["ld"]),
        ldc=count(c["ld"]),
        ldd=count(d["ld"]),
        stride_a=strides[0],
        stride_b=strides[1],
        stride_c=strides[2],
        stride_d=strides[3],
        beta_zero=call["beta"] == "0",
        bias_type=bias_type,
        activation="_".join(word for word in epilogue if word not in ("bias", "default")) or None,
        scale_a=_scale(operation, "a"),
        scale_b=_scale(operation, "b"),
        cublas=CublasCall(
            api="cublaslt" if direct else "cublas",
            alignment=(
                alignment(call["A"]),
                alignment(call["B"]),
                alignment(call["C"]),
                alignment(call["D"]),
                alignment(operation.get("biasPointer", "0")),
            ),
            # cuBLAS fills in the GPU's whole SM count where the program set none.
            sm_count_target=count(operation.get("smCountTarget", "0")) if direct else 0,
            fast_accumulate=operation.get("fastAccumulationFlag", "0") != "0",
            out_of_place=call["beta"] != "0" and call.get("outOfPlace") == "1",
            workspace_bytes=count(call["workSpaceSizeInBytes"]) if direct else 0,
            special=bool(set(operation) - _OPERATION_KEYS or set().union(*layouts) - _LAYOUT_KEYS),
        ),
    )
