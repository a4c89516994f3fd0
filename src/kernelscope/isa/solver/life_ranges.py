"""Reads register use from nvdisasm's liveness analysis (--life-range-mode), which needs a cubin."""

import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from kernelscope.binary import elf
from kernelscope.core.targets import sm_number
from kernelscope.isa.bits import to_bytes
from kernelscope.isa.solver.prober import Prober

_REGISTER_FILES = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}
_HEADER = struct.Struct("<4s5B7xHHIQQQI6H")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_ROW = re.compile(r"^[ \t]+/\*([0-9a-f]+)\*/.*?// (\|.*)$", re.MULTILINE)
_ACCESS_MARK = re.compile(r"[v^x]")  # read, written, both


class Use(NamedTuple):
    """The registers that one instruction reads and writes, each a kind and a number."""

    reads: set[tuple[str, int]]
    writes: set[tuple[str, int]]


def list_uses(prober: Prober, words: Sequence[int], exit_word: int) -> list[Use | None] | None:
    """Lay words out as one kernel, which ends in `exit_word`. Returns None if nvdisasm refuses it."""
    listing = prober.list_life_ranges(_cubin(prober, to_bytes([*words, exit_word])))
    if listing is None:
        return None
    columns = _columns(listing)
    uses: list[Use | None] = [None] * (len(words) + 1)
    for address, row in _ROW.findall(listing):
        use = uses[prober.position(address, len(uses))] = Use(set(), set())
        for mark in _ACCESS_MARK.finditer(row):
            if register := columns.get(mark.start()):
                if mark[0] != "^":
                    use.reads.add(register)
                if mark[0] != "v":
                    use.writes.add(register)
    return uses[:-1]


def _columns(listing: str) -> dict[int, tuple[str, int]]:
    """Read the table's header: the register files' names, and below them each number from top to bottom."""
    head = re.search(r"// \+-.*\n((?:.*// \|.*\n)+)", listing)
    if not head:
        return {}
    names, *digits = (line[line.index("// |") + 3 :] for line in head[1].split("\n")[:-1])
    columns = {}
    for cell in re.finditer(r"[^|]+", names):
        for at in range(*cell.span()):
            number = "".join(row[at : at + 1] for row in digits).strip()
            if number.isdecimal() and len(number) < 4 and cell[0].strip() in _REGISTER_FILES:
                columns[at] = _REGISTER_FILES[cell[0].strip()], int(number)
    return columns


def _cubin(prober: Prober, code: bytes) -> bytes:
    """Wrap code in the smallest ELF file that nvdisasm analyses."""
    names = b"\0.shstrtab\0.symtab\0.text.k\0k\0"
    entry = _SYMBOL.pack(len(names) - 2, 0x10 | elf.FUNCTION, 0x10, 3, 0, len(code))
    # A name, type, flags, content, link, info and the size of an entry. The code claims 254 registers:
    # nvdisasm 13.0 refuses 255.
    sections = (
        (b".shstrtab", elf.STRTAB, 0, names, 0, 0, 0),
        (b".symtab", elf.SYMTAB, 0, bytes(_SYMBOL.size) + entry, 1, 1, _SYMBOL.size),
        (b".text.k", elf.PROGBITS, 2 | elf.EXECUTABLE, code, 2, 1 | 254 << 24, 0),
    )
    body, table = bytes(128), bytes(_SECTION.size)
    for name, kind, flags, content, link, info, size in sections:
        table += _SECTION.pack(
            names.index(name), kind, flags, 0, len(body), len(content), link, info, 128, size
        )
        body += content + bytes(-len(content) % 128)
    number, arch_specific = sm_number(prober.arch), prober.arch.endswith("a")
    # CUDA 13 moved every target to the header that Blackwell brought.
    if number >= 100 or int(prober.version.partition(".")[0]) >= 13:
        abi, version, flags = (0x41, 8), 1, 0x600_0002 | number << 8 | 8 * arch_specific
    else:
        abi, version, flags = (0x33, 7), 0x7C, number << 16 | 0x500 | number | 0x800 * arch_specific
    sizes = _HEADER.size, 56, 0, _SECTION.size, len(sections) + 1, 1
    header = _HEADER.pack(elf.MAGIC, 2, 1, 1, *abi, 2, elf.CUDA, version, 0, 0, len(body), flags, *sizes)
    return header + body[len(header) :] + table
