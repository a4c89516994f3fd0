"""Instruction words, from whatever file has them."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from kernelscope.binary import cubin, elf
from kernelscope.binary.containers import is_known
from kernelscope.binary.index import index_file
from kernelscope.binary.place import read_place
from kernelscope.core.errors import InputError
from kernelscope.core.files import open_bytes, open_text, sniff_encoding
from kernelscope.core.kernel import Kernel
from kernelscope.isa import Refused
from kernelscope.isa.bits import WORD_BYTES, from_bytes, from_hex

_BATCH_WORDS = 1 << 14
_HEX = re.compile(r"[0-9a-fA-F]{32}")
_NEARLY_HEX = re.compile(r"[0-9a-fA-F]{17,}")
_HALF = re.compile(r"/\* 0x([0-9a-fA-F]{16}) \*/")
_ADDRESSED = re.compile(r"\s*/\*[0-9a-fA-F]+\*/")
_TARGET = re.compile(r"\s*(?:arch = |code for |\.target\s+)(sm_\w+)")
_CACHE_LINE = re.compile(r"(.*?) ?--- ([0-9a-fA-F]{32})\s*")


def same_encodings(first: str, second: str) -> bool:
    """Tell whether two targets are one architecture, as sm_90 and sm_90a are."""
    return first.rstrip("af") == second.rstrip("af")


def require_target(name: object, target: str, spec_target: str) -> None:
    """Refuse code that a spec cannot read. `name` is what the error calls it."""
    if not same_encodings(target, spec_target):
        raise InputError(f"{name} is code for {target}, and the spec is for {spec_target}")


def kernel_words(kernel: Kernel) -> list[int]:
    """Read one kernel's words from its file."""
    data = read_place(Path(kernel.file), kernel.place)
    return from_bytes(data[cubin.kernel_span(data, kernel.name)])


def is_text(path: Path) -> bool:
    """Tell a listing from a binary. A pipe can be read only once, so it is taken for a listing."""
    if not path.is_file():
        return True
    with open_bytes(path) as stream:
        start = stream.read(4096)
    return b"\0" not in start or sniff_encoding(start[:4]).startswith("utf-16")


def read_words(path: Path, arch: str) -> Iterator[list[int]]:
    """Yield a file's words for a target, some at a time. Finding none is an error."""
    others: set[str] = set()
    if is_text(path):
        batches = _from_text(path, arch, others)
    else:
        with open_bytes(path) as stream:
            is_container = is_known(memoryview(stream.read(4096)))
        batches = _from_binary(path, arch, others) if is_container else _from_raw(path)
    empty = True
    for words in filter(None, batches):
        empty = False
        yield words
    if empty and others:
        raise InputError(f"{path} has no code for {arch}. Its targets are {', '.join(sorted(others))}")
    if empty:
        raise InputError(
            f"{path} holds no instruction words. Give a cubin, a library, the output of `cuobjdump -sass` or "
            "`nvdisasm -hex`, lines of 32 hex digits, or raw words"
        )


def _from_binary(path: Path, arch: str, others: set[str]) -> Iterator[list[int]]:
    for code in index_file(path).objects:
        if not same_encodings(code.arch, arch):
            others.add(code.arch)
            continue
        image = cubin.open_cubin(read_place(path, code.place))
        for index in image.of_type(elf.PROGBITS):
            if image.section(index)["flags"] & elf.EXECUTABLE:
                yield from_bytes(image.contents(index))


def _from_raw(path: Path) -> Iterator[list[int]]:
    with open_bytes(path) as stream:
        while piece := stream.read(_BATCH_WORDS * WORD_BYTES):
            if len(piece) % WORD_BYTES:
                raise InputError(
                    f"{path} is no cubin or library, nor raw words: its length is no multiple of 16"
                )
            yield from_bytes(piece)


def _from_text(path: Path, arch: str, others: set[str]) -> Iterator[list[int]]:
    words: list[int] = []
    low, target = None, arch
    with open_text(path) as lines:
        for number, line in enumerate(lines, 1):
            if half := _HALF.search(line):
                if not same_encodings(target, arch):
                    others.add(target)
                elif _ADDRESSED.match(line):
                    low = int(half[1], 16)
                elif low is not None:
                    words.append(int(half[1], 16) << 64 | low)
                    low = None
            elif named := _TARGET.match(line):
                target = named[1]
            elif _HEX.fullmatch(line.strip()):
                words.append(from_hex(line.strip()))
            elif _NEARLY_HEX.fullmatch(line.strip()):
                raise InputError(f"{path}:{number} has {len(line.strip())} hex digits, and a word has 32")
            if len(words) == _BATCH_WORDS:
                yield words
                words = []
    yield words


def parse_word(line: str) -> int:
    """Read 32 hex digits, which are the 16 bytes in memory order."""
    digits = "".join(line.split())
    if not _HEX.fullmatch(digits):
        raise Refused(f"{line.strip()[:40]!r} is not 32 hex digits")
    return from_hex(digits)


def read_nv_isa_solver_cache(path: Path) -> dict[int, str]:
    """Read nv_isa_solver's `TEXT --- HEX` lines. The text is empty for a word that nvdisasm did not print."""
    texts = {}
    with open_text(path) as lines:
        first = [line for _, line in zip(range(100), lines, strict=False)]
        if not any(map(_CACHE_LINE.fullmatch, first)):
            raise InputError(f"{path} is a cache of neither kernelscope nor nv_isa_solver. Name another file")
        # nv_isa_solver's own files have stray `.headerflags` lines.
        for found in filter(None, map(_CACHE_LINE.fullmatch, chain(first, lines))):
            texts[from_hex(found[2])] = "" if ".headerflags" in found[1] else found[1].strip(" \t;")
    return texts
