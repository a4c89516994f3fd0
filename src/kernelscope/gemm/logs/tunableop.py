"""The CSV files of PyTorch's TunableOp, tuned or untuned. They have no call counts: a row is one call."""

import re
from functools import lru_cache

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.logs.amd_fields import gemms_from, nanoseconds
from kernelscope.gemm.logs.format import Chunk, UnreadLine
from kernelscope.gemm.workload import Workload

_MARK = "TunableOp_"
_ROW = re.compile(
    r"(Gemm|GemmAndBias|GemmStridedBatched|ScaledGemm)TunableOp_([\w:<>]{1,200})\"? *([,;\t])(.*)"
)
_SIGNATURE = re.compile(
    r"([ntc])([ntc])_(\d+)_(\d+)_(\d+)(?:_B_(\d+))?(?:_ld_(\d+)_(\d+)_(\d+))?"
    r"(?:_rw_(\d))?(?:_bias_([\w:]+))?",
    re.IGNORECASE,
)
_ARCH = re.compile(r"GCN_ARCH_NAME\W+(gfx\w+)")
_TYPES = {
    "Half": "f16_r",
    "BFloat16": "bf16_r",
    "float": "f32_r",
    "Float": "f32_r",
    "tf32": "f32_r",
    "double": "f64_r",
    "complex<float>": "f32_c",
    "complex<double>": "f64_c",
    "Float8_e4m3fn": "f8_r",
    "Float8_e5m2": "bf8_r",
    "Float8_e4m3fnuz": "f8_fnuz_r",
    "Float8_e5m2fnuz": "bf8_fnuz_r",
    "Float4_e2m1fn_x2": "f4_r",
}
_TYPE = re.compile(r"Float[48]_[^_]+(?:_x2)?|[^_]+")


class TunableOpLog:
    """Reads `op,signature[,solution,milliseconds]`."""

    def read(self, chunk: Chunk, workload: Workload) -> None:
        lines = chunk.take(_MARK)
        if lines and not workload.arch and (arch := _ARCH.search(chunk.text)):
            workload.arch = arch[1]
        for line, count in lines.items():
            if row := _ROW.search(line):
                cells = [cell.strip('" ') for cell in row[4].split(row[3])]
                ns = next(filter(None, (nanoseconds(cell, 1e6) for cell in cells[2:])), None)
                try:
                    workload.add(_parse(row[1], row[2], cells[0]), count, ns and ns * count)
                except UnreadLine as why:
                    chunk.unread(workload, line, why, count)

    def finish(self, workload: Workload) -> None:
        pass


@lru_cache(maxsize=1 << 15)
def _parse(operation: str, types: str, signature: str) -> Gemm:
    sizes = _SIGNATURE.fullmatch(signature)
    spelled = _TYPE.findall(types.replace("c10::", ""))[:-1]
    if not sizes or len(spelled) not in (1, 3) or (operation == "GemmStridedBatched") != bool(sizes[6]):
        raise UnreadLine(f"a TunableOp row with the unknown signature {signature[:80]!r}")
    a, b, d = (_TYPES.get(name, name) for name in spelled * (3 // len(spelled)))
    names = ("transA", "transB", "m", "n", "k", "batch_count", "lda", "ldb", "ldc")
    values = {name: value for name, value in zip(names, sizes.groups(), strict=False) if value}
    values |= {"ldd": values.get("ldc", "0"), "a_type": a, "b_type": b, "c_type": d, "d_type": d}
    values["compute_type"] = "xf32_r" if spelled == ["tf32"] else a if "64" in a or "_c" in a else "f32_r"
    bias = (sizes[11] or "None").replace("c10::", "")
    if operation == "GemmAndBias" or bias != "None":
        values |= {"bias_vector": "1", "bias_type": d if bias == "None" else _TYPES.get(bias, bias)}
    if operation == "ScaledGemm":
        values["scaleA"] = values["scaleB"] = "2" if sizes[10] == "1" else "1"
    return gemms_from({name: [value] for name, value in values.items()}, "hipblaslt")[0]
