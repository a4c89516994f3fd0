"""PTX, the text that NVIDIA's driver compiles."""

import re

from kernelscope.binary.data import Entry

_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|//[^\n]*\n|/\*(?:[^*]|\*(?!/))*\*/)*\.version\s+\d")
_TARGET = re.compile(rb"\.target\s+sm_(\d+[af]?)")
_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)")
_BRACE = re.compile(rb"[{}]")
_HEAD = 1 << 13


def is_ptx(data: memoryview) -> bool:
    """Tell whether data starts like PTX."""
    return _START.match(data[:_HEAD]) is not None


def target(data: memoryview) -> str:
    """Name the target of a PTX text."""
    found = _TARGET.search(data[: 2 * _HEAD])
    return f"compute_{found[1].decode() if found else 'unknown'}"


def entries(data: memoryview) -> list[Entry]:
    """List the kernels. Each address is an offset into the text, and each size reaches to its last brace."""
    text = bytes(data)
    starts = [found for found in _ENTRY.finditer(text) if not _is_declaration(text, found.start())]
    limits = [found.start() for found in starts[1:]] + [len(text)]
    return [
        Entry(found[1].decode(), found.start(), _end(text, found.end(), limit) - found.start())
        for found, limit in zip(starts, limits, strict=False)
    ]


def _is_declaration(text: bytes, at: int) -> bool:
    line = text[max(0, at - 200) : at].rpartition(b"\n")[2]
    return b"//" in line or b".extern" in line


def _end(text: bytes, start: int, limit: int) -> int:
    # Compilers write inner blocks' braces at the margin too, so only counting finds the kernel's own.
    if text.find(b".func", start, limit) < 0 and text.find(b".section", start, limit) < 0:
        return text.rfind(b"}", start, limit) + 1 or limit
    depth = 0
    for brace in _BRACE.finditer(text, start, limit):
        depth += 1 if brace[0] == b"{" else -1
        if not depth:
            return brace.end()
    return limit
