"""AMD's code objects, of version 3 and later."""

import os
import struct
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from kernelscope.binary import elf
from kernelscope.binary.data import Entry, cut
from kernelscope.binary.elf import Elf
from kernelscope.core.errors import InputError
from kernelscope.core.stored import load_table

_METADATA_NOTE = 32
_DESCRIPTOR_SIZE = 64


class Allocation(NamedTuple):
    """A kernel's vector registers, AGPRs included, and its wave size."""

    registers: int
    wave_size: int


class _Usage(msgspec.Struct, gc=False, rename=lambda name: f".{name}"):
    symbol: str = ""
    vgpr_count: int | None = None
    sgpr_count: int | None = None
    agpr_count: int | None = None
    group_segment_fixed_size: int | None = None
    private_segment_fixed_size: int | None = None
    vgpr_spill_count: int | None = None
    sgpr_spill_count: int = 0
    wavefront_size: int | None = None
    max_flat_workgroup_size: int | None = None


class _Metadata(msgspec.Struct, gc=False, rename=lambda name: f"amdhsa.{name}"):
    kernels: list[_Usage] = []
    target: str = ""


_DECODER = msgspec.msgpack.Decoder(_Metadata)
_UNKNOWN = _Usage()


@cache
def _machines() -> dict[int, str]:
    return {
        number: name
        for name, number in load_table("kernelscope.binary", "amdgpu.toml", dict[str, int]).items()
    }


def target(code: Elf) -> str:
    """Name a code object's target, with the features that it insists on."""
    processor = _machines().get(code.flags & 0xFF)
    if not processor:
        named = next((note.target for note in _metadata(code) if "--gfx" in note.target), "")
        return named.partition("--")[2] or f"gfx-unknown-{code.flags & 0xFF:#x}"
    if code.abi_version < 2:  # version 3 cannot say that either setting will do
        return processor
    settings = (("sramecc", code.flags >> 10 & 3), ("xnack", code.flags >> 8 & 3))
    return processor + "".join(f":{name}{'-+'[value - 2]}" for name, value in settings if value >= 2)


def entries(code: Elf) -> list[Entry]:
    """List the kernels: the functions that have a descriptor."""
    if not code.abi_version:
        raise InputError("this AMD code object is of version 2 or older. Build it with ROCm 3.5 or later")
    symbols, names = code.symbols(elf.DYNSYM, elf.SYMTAB)
    functions = symbols[(symbols["info"] & 15 == elf.FUNCTION) & (symbols["section"] != 0)]
    functions = functions[np.lexsort((functions["value"], functions["section"]))]
    usages = {usage.symbol: usage for note in _metadata(code) for usage in note.kernels}
    descriptors = symbols["name"][
        (symbols["size"] == _DESCRIPTOR_SIZE) & (symbols["info"] & 15 != elf.FUNCTION)
    ]
    if len(usages) < len(descriptors):
        usages = {names[at]: _UNKNOWN for at in descriptors.tolist()} | usages
    found = []
    rows = zip(
        names.all_at(functions["name"]), functions["value"].tolist(), _sizes(code, functions), strict=True
    )
    for name, address, size in rows:
        use = usages.pop(name + ".kd", None)
        if use is None:
            continue
        entry = Entry(
            name,
            address,
            size,
            use.vgpr_count,
            use.group_segment_fixed_size,
            use.private_segment_fixed_size,
            use.wavefront_size,
            use.sgpr_count,
            use.agpr_count,
            None if use.vgpr_spill_count is None else use.vgpr_spill_count + use.sgpr_spill_count,
            use.max_flat_workgroup_size,
        )
        found.append(entry)
    return found


def kernel_bytes(code: Elf, name: str, size: int) -> memoryview:
    """Return a kernel's machine code."""
    symbol = _symbol(code, name)
    return _at(code, symbol[3], symbol[4], size, f"the code of {name}")


def allocation(code: Elf, name: str) -> Allocation:
    """Read what the hardware sets aside for a kernel. Tensile's metadata leaves its AGPRs out."""
    symbol = _symbol(code, name + ".kd")
    descriptor = _at(code, symbol[3], symbol[4], _DESCRIPTOR_SIZE, f"the descriptor of {name}")
    resources, properties = struct.unpack_from("<I4xH", descriptor, 48)
    arch = target(code)
    narrow = is_rdna(arch) and bool(properties & 1 << 10)
    step = 8 if narrow or arch.startswith(("gfx90a", "gfx94", "gfx95", "gfx9-4")) else 4
    return Allocation(((resources & 63) + 1) * step, 32 if narrow else 64)


def is_rdna(arch: str) -> bool:
    """Tell whether a target is gfx10 or later."""
    return arch.startswith("gfx1")


def rocm_folders() -> list[Path]:
    """List where ROCm may be installed: as its variables say, in /opt, or as Python packages."""
    named = [Path(home) for name in ("ROCM_PATH", "ROCM_HOME", "HIP_PATH") if (home := os.environ.get(name))]
    usual = [Path("/opt/rocm"), *sorted(Path("/opt").glob("rocm-*"), reverse=True)]
    wheels = [folder for entry in sys.path for folder in sorted(Path(entry).glob("_rocm_sdk_*"))]
    return [folder for folder in (*named, *usual, *wheels) if folder.is_dir()]


def labels(code: Elf, name: str, size: int) -> dict[int, str]:
    """Give the names that the kernel's author left at addresses within it."""
    _, _, _, section, start, _ = _symbol(code, name)
    symbols, names = code.symbols(elf.SYMTAB)
    inside = symbols[
        (symbols["section"] == section) & (symbols["value"] > start) & (symbols["value"] - start < size)
    ]
    return {address: names[name_at] for name_at, _, _, _, address, _ in inside.tolist()}


def _symbol(code: Elf, name: str) -> tuple[int, ...]:
    symbols, names = code.symbols(elf.DYNSYM, elf.SYMTAB)
    rows: list[tuple[int, ...]] = symbols[symbols["info"] & 15 != 0].tolist()
    for row in rows:
        if row[3] and names[row[0]] == name:
            return row
    raise InputError(f"the code object has no symbol {name}")


def _at(code: Elf, section: int, address: int, size: int, what: str) -> memoryview:
    return cut(code.contents(section), address - int(code.section(section)["address"]), size, what)


def _sizes(code: Elf, functions: elf.Table) -> list[int]:
    """Size sorted functions. Tensile's state no size: they reach to the next, or to their section's end."""
    sizes = functions["size"].copy()
    for section in set(functions["section"][sizes == 0].tolist()):
        header, inside = code.section(section), functions["section"] == section
        starts = functions["value"][inside]
        end = np.array([min(int(header["address"]) + int(header["size"]), 1 << 63)], np.uint64)
        following = np.concatenate((starts, end))[np.searchsorted(starts, starts, "right")]
        sizes[inside] = np.where(sizes[inside], sizes[inside], np.maximum(following, starts) - starts)
    listed: list[int] = sizes.tolist()
    return listed


def _metadata(code: Elf) -> list[_Metadata]:
    try:
        return [_DECODER.decode(note) for note in code.notes(_METADATA_NOTE)]
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"a code object's metadata is damaged: {error}") from None
