"""The way from a file to a code object within it.

A place is a string of steps, such as `0x4000+812/zstd=9000/0x1000+5432`: take 812 bytes at 0x4000, unpack
them to 9,000, and take 5,432 of those at 0x1000. The empty place is the whole file.
"""

import mmap
import re
import stat
from dataclasses import dataclass, replace
from pathlib import Path

from kernelscope.binary.compression import unpack
from kernelscope.binary.data import cut
from kernelscope.core.errors import InputError

_STEP = re.compile(r"0x([0-9a-f]+)\+(\d+)|(zstd|lz4|zlib|gzip)=(\d+)")


@dataclass(slots=True)
class Part:
    """Some bytes of a file, and how they were reached."""

    data: memoryview
    container: tuple[str, ...] = ()
    # The steps to the buffer that `data` views, and where in it `data` starts if it is not all of it.
    steps: tuple[str, ...] = ()
    start: int | None = None
    # What the container says about its content.
    arch: str | None = None
    member: str = ""

    @property
    def place(self) -> str:
        """The steps from the file to these bytes."""
        last = () if self.start is None else (f"{self.start:#x}+{len(self.data)}",)
        return "/".join(self.steps + last)

    def cut(self, offset: int, size: int, what: str, *labels: str) -> "Part":
        """Take a range, which must be there."""
        data, start = cut(self.data, offset, size, what), (self.start or 0) + offset
        return Part(data, self.container + labels, self.steps, start, self.arch, self.member)

    def rest(self, offset: int) -> "Part":
        """Take all from an offset on."""
        return self.cut(offset, len(self.data) - offset, "a container")

    def unpacked(self, codec: str, raw_size: int | None = None) -> "Part":
        """Unpack these bytes."""
        raw = unpack(codec, self.data, raw_size)
        steps = tuple(filter(None, (self.place, f"{codec}={len(raw)}")))
        return replace(self, data=raw, container=(*self.container, codec), steps=steps, start=None)

    def release(self) -> None:
        """Let go of the file's pages that were read, so that a large library does not stay in memory."""
        if isinstance(self.data.obj, mmap.mmap) and self.data:
            first = (self.start or 0) & -mmap.PAGESIZE
            self.data.obj.madvise(mmap.MADV_DONTNEED, first, (self.start or 0) + len(self.data) - first)


def map_file(path: Path) -> memoryview:
    """Map a file into memory, for as long as a view of it lives."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a regular file")
        with path.open("rb") as stream:
            empty = not status.st_size
            return memoryview(b"" if empty else mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_place(path: Path, place: str) -> memoryview:
    """Return the bytes at a place in a file."""
    data = map_file(path)
    for text in filter(None, place.split("/")):
        step = _STEP.fullmatch(text)
        if not step:
            raise InputError(f"{place!r} is not a place in a file")
        offset, size, codec, raw_size = step.groups()
        data = (
            unpack(codec, data, int(raw_size)) if codec else cut(data, int(offset, 16), int(size), str(path))
        )
    return data
