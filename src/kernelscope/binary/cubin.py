"""NVIDIA's code objects."""

import re
import struct
from collections.abc import Iterator
from math import prod

import numpy as np

from kernelscope.binary import elf
from kernelscope.binary.data import Bytes, Entry, cut
from kernelscope.binary.elf import Elf, Table
from kernelscope.core.errors import InputError
from kernelscope.core.targets import sm_number

_STO_CUDA_ENTRY = 0x10  # in a symbol's st_other
INFO, _SHARED, _COMPATIBILITY = 0x70000000, 0x7000000A, 0x70000086  # section types
_MAX_THREADS, _REQNTID, _MIN_STACK_SIZE, _REGCOUNT = 0x05, 0x10, 0x12, 0x2F  # EIATTR_*, in .nv.info
_ARCH_SPECIFIC = 0x09  # in .nv.compat: the `a` of sm_90a
_TOOL_NOTE = 2000
_ATTRIBUTE = struct.Struct("<BBH")
_PAIR = struct.Struct("<II")
_PAIR_RECORD = 0x00080004  # the header of an attribute that holds a pair, less its kind


def kernel_names(data: Bytes) -> list[str]:
    """List the kernel symbols of one cubin."""
    return _entries(open_cubin(data))[0]


def kernel_span(data: Bytes, name: str) -> slice:
    """Tell where in a cubin a kernel's instructions lie."""
    cubin = open_cubin(data)
    section = cubin.section(find_kernel(cubin, name)[1])
    start = int(section["offset"])
    return slice(start, start + len(cut(cubin.data, start, int(section["size"]), f"the code of {name}")))


def open_cubin(data: Bytes) -> Elf:
    """Read a cubin's headers."""
    cubin = Elf(data)
    if cubin.machine != elf.CUDA:
        raise InputError(f"this ELF file is no cubin: its machine is {cubin.machine}")
    return cubin


def find_kernel(cubin: Elf, name: str) -> tuple[int, int]:
    """Return a kernel's index in the symbol table, and the index of its section."""
    names, indices, symbols = _entries(cubin)
    if name not in names:
        raise InputError(f"the cubin has no kernel {name}")
    at = names.index(name)
    return indices[at], int(symbols[at]["section"])


def kernel_sections(cubin: Elf) -> dict[str, int]:
    """Give the index of each kernel's section."""
    names, _, symbols = _entries(cubin)
    return dict(zip(names, symbols["section"].tolist(), strict=True))


def target(cubin: Elf) -> str:
    """Name a cubin's target."""
    if cubin.abi_version < 8:
        return f"sm_{cubin.flags & 0xFF}" + ("a" if cubin.flags & 0x800 else "")
    arch = f"sm_{cubin.flags >> 8 & 0xFF}"
    marks = (found for index in cubin.of_type(_COMPATIBILITY) for found in attributes(cubin.contents(index)))
    if cubin.flags & 8 or any(kind == _ARCH_SPECIFIC and value[0] for kind, value in marks if value):
        return arch + "a"
    # Only the recorded command line of ptxas tells a family's target.
    family = re.compile(rf"-arch {arch}f\b".encode())
    return arch + "f" * any(family.search(note) for note in cubin.notes(_TOOL_NOTE))


def entries(cubin: Elf) -> list[Entry]:
    """List the kernels, with the resources that cuobjdump would report."""
    names, indices, symbols = _entries(cubin)
    if not names:
        return []
    kinds, owners, sizes = cubin.sections["type"], cubin.sections["info"], cubin.sections["size"]
    is_shared = (kinds == _SHARED) | (kinds == elf.NOBITS)
    shared = dict(zip(owners[is_shared].tolist(), sizes[is_shared].tolist(), strict=True))
    tables = [cubin.contents(index) for index in ((kinds == INFO) & (owners == 0)).nonzero()[0][:1]]
    registers, stack = _by_symbol(tables[0]) if tables else ({}, {})
    homes = symbols["section"].tolist()
    cubin.section(max(homes))
    code = zip(homes, sizes[homes].tolist(), (owners[homes] >> 24).tolist(), strict=True)
    return [
        Entry(
            name,
            0,
            size,
            registers.get(index, in_header or None),
            shared.get(home, 0),
            # All ones stand for a depth that recursion leaves open.
            None if stack.get(index) == 0xFFFFFFFF else stack.get(index, 0),
            32,
        )
        for name, index, (home, size, in_header) in zip(names, indices, code, strict=True)
    ]


def thread_limit(cubin: Elf, name: str) -> int | None:
    """Return the block size that a kernel was compiled for, if it names one."""
    home = find_kernel(cubin, name)[1]
    for index in ((cubin.sections["type"] == INFO) & (cubin.sections["info"] == home)).nonzero()[0]:
        for attribute, value in attributes(cubin.contents(index)):
            if attribute in (_MAX_THREADS, _REQNTID) and len(value) == 12:
                return int(prod(struct.unpack("<III", value))) or None
    return None


def subroutines(cubin: Elf, section: int) -> dict[int, str]:
    """Name the functions that lie within a kernel's code, by their addresses."""
    symbols, names = cubin.symbols(elf.SYMTAB)
    inside = symbols[(symbols["section"] == section) & (symbols["info"] & 15 == elf.FUNCTION)]
    # Their symbols read `$kernel$function`.
    return {at: names[name].rpartition("$")[2] for name, _, _, _, at, _ in inside.tolist() if at}


def stands_alone(cubin: Elf, section: int) -> bool:
    """Tell whether a kernel's bytes say all: 128-bit instructions, no relocations and no source lines."""
    sections = cubin.sections
    relocates = (sections["type"] == elf.REL) | (sections["type"] == elf.RELA)
    if (relocates & (sections["info"] == section) & (sections["size"] > 0)).any():
        return False
    return sm_number(target(cubin)) >= 70 and ".debug_line" not in cubin.section_names()


def _by_symbol(info: memoryview) -> tuple[dict[int, int], dict[int, int]]:
    """Read each function's registers and stack."""
    rows = np.frombuffer(info, "<u4", len(info) // 12 * 3).reshape(-1, 3)
    if not (rows[:, 0] & 0xFFFF00FF == _PAIR_RECORD).all():
        pairs = [(kind << 8, *_PAIR.unpack(value)) for kind, value in attributes(info) if len(value) == 8]
        rows = np.array(pairs, "<u4").reshape(-1, 3)
    kinds = rows[:, 0] >> 8 & 0xFF
    return dict(rows[kinds == _REGCOUNT, 1:].tolist()), dict(rows[kinds == _MIN_STACK_SIZE, 1:].tolist())


def attributes(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the kind and the value of each record in an info section."""
    at, end = 0, len(data) - _ATTRIBUTE.size
    while at <= end:
        form, attribute, size = _ATTRIBUTE.unpack_from(data, at)
        at += 4
        if form == 4:  # the others hold their value in place of a size
            yield attribute, data[at : at + size]
            at += size
        else:
            yield attribute, data[at - 2 : at]


def _entries(cubin: Elf) -> tuple[list[str], list[int], Table]:
    """Return the kernels' names, their indices in the symbol table, and their symbols."""
    symbols, names = cubin.symbols(elf.SYMTAB)
    marked = (symbols["other"] & _STO_CUDA_ENTRY).nonzero()[0]
    chosen = symbols[marked]
    defined = (chosen["info"] & 15 == elf.FUNCTION) & (chosen["section"] != 0)
    chosen = chosen[defined]
    return names.all_at(chosen["name"]), marked[defined].tolist(), chosen
