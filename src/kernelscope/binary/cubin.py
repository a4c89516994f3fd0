"""NVIDIA's code objects."""

from kernelscope.binary import elf
from kernelscope.binary.data import Bytes, cut
from kernelscope.binary.elf import Elf, Table
from kernelscope.core.errors import InputError

_ENTRY = 0x10  # in a symbol's st_other


def kernel_names(data: Bytes) -> list[str]:
    """List the kernel symbols of one cubin."""
    return _entries(open_cubin(data))[0]


def kernel_span(data: Bytes, name: str) -> slice:
    """Tell where in a cubin a kernel's instructions lie."""
    cubin = open_cubin(data)
    names, _, symbols = _entries(cubin)
    if name not in names:
        raise InputError(f"the cubin has no kernel {name}")
    section = cubin.section(int(symbols[names.index(name)]["section"]))
    start = int(section["offset"])
    return slice(start, start + len(cut(cubin.data, start, int(section["size"]), f"the code of {name}")))


def open_cubin(data: Bytes) -> Elf:
    """Read a cubin's headers."""
    cubin = Elf(data)
    if cubin.machine != elf.CUDA:
        raise InputError(f"this ELF file is no cubin: its machine is {cubin.machine}")
    return cubin


def _entries(cubin: Elf) -> tuple[list[str], list[int], Table]:
    """Return the kernels' names, their indices in the symbol table, and their symbols."""
    symbols, names = cubin.symbols(elf.SYMTAB)
    marked = (symbols["other"] & _ENTRY).nonzero()[0]
    chosen = symbols[marked]
    defined = (chosen["info"] & 15 == elf.FUNCTION) & (chosen["section"] != 0)
    chosen = chosen[defined]
    return [names[offset] for offset in chosen["name"].tolist()], marked[defined].tolist(), chosen
