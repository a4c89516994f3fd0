"""The operations and bytes that a GEMM, an attention or a convolution needs, and so its least time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec

from kernelscope.core.gemm import TYPE_BITS, Gemm, Size
from kernelscope.core.stored import load_table
from kernelscope.core.targets import Device
from kernelscope.profile.products import ODD_INPUTS, TYPES

_NARROW = ("f8", "f6", "f4")


@dataclass(frozen=True)
class Arithmetic:
    """One call's work. `units` are the keys of a device's peaks that could serve it, the fastest first."""

    flops: int
    bytes: int
    units: tuple[str, ...]

    def floor_ns(self, device: Device) -> float:
        """The time of its operations or of its bytes at the device's peak, whichever is longer."""
        peak = next(device.tflops[unit] for unit in (*self.units, "f32") if unit in device.tflops)
        return max(self.flops / (peak * 1e3), self.bytes / device.memory_gb_per_s)


class _Attention(msgspec.Struct):
    query: int
    causal: int
    offsets: int = 0
    heads_first: bool = False
    windows: list[int] = []


class _Convolution(msgspec.Struct):
    padding: int
    stride: int
    dilation: int
    transposed: bool = False


class _Table(msgspec.Struct):
    attention: dict[str, _Attention]
    convolution: dict[str, _Convolution]


@cache
def _table() -> _Table:
    return load_table("kernelscope.profile.budget", "arithmetic.toml", _Table)


def of_gemm(gemm: Gemm) -> Arithmetic:
    """Give a GEMM's work."""
    return Arithmetic(gemm.flops, gemm.bytes_moved, _units(_multiplied_type(gemm)))


def _multiplied_type(gemm: Gemm) -> str:
    if gemm.compute_type in ("tf32", "f32_f16", "f32_bf16"):
        return gemm.compute_type.removeprefix("f32_")
    return gemm.b_type if gemm.a_type.startswith(_NARROW) and gemm.b_type in ("f16", "bf16") else gemm.a_type


def of_operator(operator: Mapping[str, Any]) -> Arithmetic | None:
    """Give the work of an attention or a convolution, where its recorded inputs settle it."""
    name, table = operator["name"], _table()
    if name not in (*table.attention, *table.convolution, "aten::convolution_backward"):
        return None
    try:
        shapes = msgspec.json.decode(operator["shapes"], type=list[list[Size]])
        dtype = TYPES[msgspec.json.decode(operator["types"])[0]]
        scalars = msgspec.json.decode(operator["scalars"], type=list[str])
        if name in table.attention:
            flops, elements = _attention(table.attention[name], shapes, scalars)
        elif name in table.convolution:
            flops, elements = _convolution(table.convolution[name], shapes, scalars)
        else:
            flops, elements = _convolution_backward(shapes, scalars)
    except ODD_INPUTS:
        return None
    if not 0 < flops < 1 << 100 or elements >= 1 << 100:
        return None
    # Both may run float32 as TF32, and cuDNN does by default.
    return Arithmetic(flops, elements * TYPE_BITS[dtype] // 8, _units("tf32" if dtype == "f32" else dtype))


def _units(dtype: str) -> tuple[str, ...]:
    if dtype.startswith(_NARROW):
        return "f8", "f16"
    return ({"bf16": "f16", "c32": "f32", "c64": "f64"}.get(dtype, dtype),)


def _attention(places: _Attention, shapes: list[list[int]], scalars: list[str]) -> tuple[int, int]:
    """Count as FlashAttention does: two products forward, five backward, and half of each if causal."""
    if places.offsets and shapes[places.offsets]:
        return 0, 0
    if any(scalars[at] not in ("", "-1") for at in places.windows if at < len(scalars)):
        return 0, 0
    query, key, value = shapes[places.query : places.query + 3]
    batch, heads, rows, depth = query if places.heads_first else (query[0], query[2], query[1], *query[3:])
    columns, width = key[2 if places.heads_first else 1], value[3]
    scores = 2 * batch * heads * rows * columns
    if scalars[places.causal] not in ("False", "0"):
        # With more keys than queries, the mask's corner differs between back ends.
        if rows != columns:
            return 0, 0
        scores //= 2
    elements = sum(map(math.prod, (query, key, value))) + batch * heads * rows * width
    if places.query:
        return scores * (3 * depth + 2 * width), 2 * elements
    return scores * (depth + width), elements


def _convolution(places: _Convolution, shapes: list[list[int]], scalars: list[str]) -> tuple[int, int]:
    (batch, _, *sizes), weight = shapes[:2]
    if places.transposed:
        # Each input element meets the weights of its channel once. The output's bytes are left out.
        return 2 * batch * math.prod(sizes) * math.prod(weight), sum(map(math.prod, shapes[:2]))
    padding, stride, dilation = (
        msgspec.json.decode(scalars[at], type=list[Size]) * len(sizes)
        for at in (places.padding, places.stride, places.dilation)
    )
    positions = batch * math.prod(
        (size + 2 * padding[axis] - dilation[axis] * (weight[2 + axis] - 1) - 1) // stride[axis] + 1
        for axis, size in enumerate(sizes)
    )
    return 2 * positions * math.prod(weight), sum(map(math.prod, shapes[:2])) + positions * weight[0]


def _convolution_backward(shapes: list[list[int]], scalars: list[str]) -> tuple[int, int]:
    """The gradients of the input and of the weights each cost as much as the forward pass."""
    gradient, given, weight = shapes[:3]
    batch, _, *sizes = given if scalars[7] == "True" else gradient
    wanted = msgspec.json.decode(scalars[10].lower(), type=list[bool])[:2]
    elements = math.prod(gradient) + sum(wanted) * (math.prod(given) + math.prod(weight))
    return 2 * sum(wanted) * batch * math.prod(sizes) * math.prod(weight), elements
