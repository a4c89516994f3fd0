"""PyTorch profiler traces, from CUDA and from ROCm."""

import math
import re
from typing import Any

import msgspec
import pyarrow as pa

from kernelscope.core.environment import Environment, Gpu
from kernelscope.core.errors import InputError
from kernelscope.core.files import open_bytes, open_text, sniff_encoding
from kernelscope.core.gemm import Gemm, Size, dense_gemm
from kernelscope.core.targets import find_device
from kernelscope.profile.capture import DISPATCHES, GEMM_CALLS, Capture, CaptureInfo, make_table
from kernelscope.profile.readers.source import Source

_MAX_BYTES = 8 << 30
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
# The operators that are one GEMM, and where the first factor stands among their inputs.
_PRODUCTS = {
    "aten::mm": 0,
    "aten::bmm": 0,
    "aten::addmm": 1,
    "aten::baddbmm": 1,
    "aten::_addmm_activation": 1,
}
_TYPES = {"double": "f64", "float": "f32", "c10::Half": "f16", "c10::BFloat16": "bf16"}


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: Any = ""
    ts: int | float | str | None = None
    dur: int | float | str | None = None
    args: msgspec.Raw = msgspec.Raw(b"{}")


class _Launch(msgspec.Struct, gc=False):
    device: int | None = None
    stream: int | None = None
    correlation: int | None = None
    grid: list[int] = []
    block: list[int] = []
    registers: int | None = msgspec.field(default=None, name="registers per thread")
    shared_bytes: int | None = msgspec.field(default=None, name="shared memory")
    operator: int | None = msgspec.field(default=None, name="External id")


class _Trace(msgspec.Struct, rename="camel"):
    trace_events: list[_Event] | None = None
    device_properties: list[dict[str, Any]] = []


def read(source: Source) -> Capture | None:
    """Read a trace's kernels. It has no ids for them, so they are numbered by their start."""
    if not _JSON.match(source.start.decode(sniff_encoding(source.start[:4]), "replace")):
        return None
    try:
        trace = msgspec.json.decode(_content(source), type=_Trace | list[_Event])
        events = trace if isinstance(trace, list) else trace.trace_events
        if events is None:
            raise InputError(
                f"{source.path} is JSON, but not a PyTorch trace: it has no traceEvents. "
                "From rocprofv3, ask for --output-format csv or rocpd"
            )
        return _capture(events, [] if isinstance(trace, list) else trace.device_properties)
    except (ValueError, OverflowError, RecursionError, msgspec.DecodeError, pa.ArrowException) as error:
        raise InputError(f"{source.path} is a truncated or damaged trace: {error}") from None


def _content(source: Source) -> bytearray:
    path, content = source.path, bytearray()
    with open_bytes(path) if source.start[:1] in b"{[" and source.start[1] else open_text(path) as stream:
        while len(content) <= _MAX_BYTES and (part := stream.read(1 << 20)):
            content += part.encode() if isinstance(part, str) else part
    if len(content) > _MAX_BYTES:
        raise InputError(f"{path} holds more than 8 GiB, the limit for a trace. Profile fewer steps")
    return content


def _capture(events: list[_Event], devices: list[dict[str, Any]]) -> Capture:
    kernels = [e for e in events if e.cat in ("kernel", "Kernel") and e.ph == "X" and e.ts is not None]
    kernels.sort(key=lambda event: float(event.ts or 0))
    decode = msgspec.json.Decoder(_Launch | None, strict=False).decode
    launches = [decode(event.args) or _Launch() for event in kernels]
    starts = [_nanoseconds(event.ts) for event in kernels]
    products = dict(
        filter(None, (_product(e) for e in events if e.cat == "cpu_op" and str(e.name) in _PRODUCTS))
    )
    calls = dict.fromkeys(launch.operator for launch in launches if launch.operator in products)
    gemms = {gemm: index for index, gemm in enumerate(dict.fromkeys(products[call] for call in calls))}
    columns: dict[str, Any] = {
        "id": range(len(kernels)),
        "kernel": [str(event.name) for event in kernels],
        "start_ns": starts,
        "end_ns": [start + _nanoseconds(event.dur) for start, event in zip(starts, kernels, strict=True)],
        "gemm_call": [launch.operator if launch.operator in calls else None for launch in launches],
    }
    for name in ("device", "stream", "correlation", "registers", "shared_bytes"):
        columns[name] = [getattr(launch, name) for launch in launches]
    for index, axis in enumerate("xyz"):
        columns[f"grid_{axis}"] = [one.grid[index] if len(one.grid) == 3 else None for one in launches]
        columns[f"block_{axis}"] = [one.block[index] if len(one.block) == 3 else None for one in launches]
    notes = () if kernels else ("Profile with activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]",)
    environment = Environment(gpus=tuple(map(_gpu, devices)))
    return Capture(
        CaptureInfo(source="PyTorch trace", environment=environment, gemms=tuple(gemms), notes=notes),
        make_table(DISPATCHES, columns),
        make_table(GEMM_CALLS, {"id": list(calls), "gemm": [gemms[products[call]] for call in calls]}),
    )


def _nanoseconds(microseconds: float | str | None) -> int:
    # In two parts, since microseconds since 1970 times 1000 pass the 53 bits of a float.
    fraction, whole = math.modf(float(microseconds or 0))
    return int(whole) * 1000 + round(fraction * 1000)


def _product(event: _Event) -> tuple[int | None, Gemm] | None:
    """PyTorch is row-major, so the library computes the transposed product, with the factors swapped."""
    facts, first = msgspec.json.decode(event.args), _PRODUCTS[event.name]
    try:
        dims = facts["Input Dims"][first : first + 2]
        (*batch, rows, inner), (*_, columns) = msgspec.convert(dims, list[list[Size]])
        strides = facts.get("Input Strides") or [[1]] * 3
        transposes = "".join("N" if strides[index][-1] == 1 else "T" for index in (first + 1, first))
        kind = _TYPES[facts["Input type"][first]]
        id, count = msgspec.convert((facts["External id"], math.prod(batch)), tuple[int | None, Size])
        return id, dense_gemm(columns, rows, inner, kind, transposes, count)
    except (KeyError, IndexError, TypeError, ValueError, msgspec.ValidationError):
        return None


def _gpu(facts: dict[str, Any]) -> Gpu:
    name = str(facts.get("name", ""))
    if device := find_device(name):
        arch = device.arch
    elif facts.get("warpSize") == 64 or "AMD" in name or "Radeon" in name:
        arch = ""  # The trace gives 9.0 for gfx906, gfx908 and gfx90a alike.
    else:
        arch = f"sm_{facts.get('computeMajor', '')}{facts.get('computeMinor', '')}"
    units, memory = (msgspec.convert(facts.get(key), int | None) for key in ("numSms", "totalGlobalMem"))
    return Gpu(name=name, arch=arch, compute_units=units, memory_bytes=memory)
