"""A made-up instruction set, and cubins that hold it. No GPU or nvdisasm knows these words."""

import struct

from kernelscope.isa.bits import to_bytes, to_hex
from kernelscope.isa.control import DEFAULT
from kernelscope.isa.spec import Case, Encoding, Field, Role, Schedule, Spec, Table

_ALWAYS = 7 << 12
_ANY = Schedule(paces=(1 << 32) - 1, hints=(1 << 32) - 1, write_barrier=True, read_barrier=True, wait=True)


def _register(at):
    return Field("R", tuple(range(at, at + 8)), zero=255)


def _encoding(shape, opcode, fields=(), tables=(), **more):
    marks = ((0,) if tables else (), *[()] * (2 * len(fields)))
    word = to_hex(DEFAULT | _ALWAYS | opcode)
    return Encoding(shape, word, fields, tables, marks, guard="P", schedule=_ANY, **more)


def toy_spec(copies=0):
    """Give four forms that use every key of the format, and `copies` more."""
    mood = Table((80,), (0,), {0: ("",), 1: (".GLAD",)})
    number = Field("I", tuple(range(40, 56)), lowest=-8, scale=2, inverted=1)
    half = Field("F", tuple(range(40, 56)), float_format="f16")
    stir = _encoding(
        "STIR R,R,I",
        1,
        (_register(16), _register(24), number),
        (mood,),
        excluded=(Case(to_hex(0xFF << 16), to_hex(13 << 16)),),
        aliases=(Case(to_hex(0xFF << 24), to_hex(255 << 24), ".ALONE"),),
        ignored=(81, 82),
        roles=(Role(0, "W", 1, {".GLAD": 2}), Role(1, "R", 1)),
    )
    descriptor = Field("UR", tuple(range(64, 70)), zero=63)
    return Spec(
        "sm_90a",
        "0.0.0",
        (
            stir,
            _encoding("POUR R,F,I", 2, (_register(16), half, Field("I", fixed=3)), descriptor=descriptor),
            _encoding("REST", 3),
            _encoding("GUESS", 4, unproven="GUESS"),
            *(
                _encoding(f"TOY{n} R,R", 5 + n, (_register(16), _register(24)), (mood,))
                for n in range(copies)
            ),
        ),
    )


def toy_cubin(words):
    """Give an ELF file for sm_90a whose one kernel, `toy`, has these words and 32 registers."""
    names, code = b"\0.strtab\0.symtab\0.text.toy\0toy\0".ljust(32, b"\0"), to_bytes(words)
    symbols = bytes(24) + struct.pack("<IBBHQQ", 27, 0x12, 0x10, 3, 0, len(code))
    # Name, type, flags, address, offset, size, link, info, alignment and the size of an entry.
    sections = (
        [0] * 10,
        [1, 3, 0, 0, 64, len(names), 0, 0, 1, 0],
        [9, 2, 0, 0, 96, len(symbols), 1, 1, 8, 24],
        [17, 1, 6, 0, 144, len(code), 2, 32 << 24 | 1, 16, 0],
    )
    head = struct.pack(
        "<4s5B7xHHIQQQI6H",
        b"\x7fELF",
        2,
        1,
        1,
        0x33,
        7,
        2,
        190,
        1,
        0,
        0,
        144 + len(code),
        0x85A,
        64,
        0,
        0,
        64,
        4,
        1,
    )
    return head + names + symbols + code + b"".join(struct.pack("<IIQQQQIIQQ", *row) for row in sections)
