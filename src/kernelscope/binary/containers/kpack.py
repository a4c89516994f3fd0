"""ROCm's kpack: the code objects of several libraries, which keep only a reference to it."""

import glob
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from kernelscope.binary.data import cut, fields
from kernelscope.binary.place import Part
from kernelscope.core.errors import InputError

MAGIC = b"KPAK"
REFERENCE_SECTION = ".rocm_kpack_ref"

_HEADER = struct.Struct("<4sIQ")
_COUNT = struct.Struct("<I")
_Size = Annotated[int, msgspec.Meta(ge=0)]


class _Object(msgspec.Struct):
    ordinal: _Size
    original_size: _Size | None = None


class _Blob(msgspec.Struct):
    offset: _Size
    size: _Size


class _Contents(msgspec.Struct):
    toc: dict[str, dict[str, _Object]]
    compression_scheme: str = "none"
    zstd_offset: _Size = 0
    blobs: list[_Blob] = []


class Reference(msgspec.Struct, frozen=True):
    """Where a library's code went: its name within the packs, and their paths."""

    kernel_name: str
    kpack_search_paths: list[str]

    def packs(self, library: Path) -> list[Path]:
        """List the packs that are installed. Finding none is an error."""
        folder = library.resolve().parent
        paths = (folder / path for path in self.kpack_search_paths if "\0" not in path)
        patterns = (glob.escape(str(path))[1:].replace("@GFXARCH@", "*") for path in paths)
        found = {path.resolve() for pattern in patterns if pattern for path in Path("/").glob(pattern)}
        if not found:
            raise InputError(
                f"{library} keeps its kernels in {' or '.join(self.kpack_search_paths)}, which is not there. "
                "Install ROCm's package for your GPU"
            )
        return sorted(found)

    def owns(self, member: str) -> bool:
        """Tell whether a pack's member belongs to this library."""
        return self.kernel_name in (member, member.rpartition("#")[0])


def read_reference(section: memoryview) -> Reference:
    """Read a library's reference to its packs."""
    try:
        return msgspec.msgpack.decode(bytes(section).rstrip(b"\0"), type=Reference)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{REFERENCE_SECTION} is damaged: {error}") from None


def extent(data: memoryview) -> int:
    """A pack ends where its file ends."""
    return len(data)


def members(pack: Part) -> Iterator[Part]:
    """Yield the code objects, unpacked."""
    _, version, at = fields(_HEADER, pack.data, 0, "a kpack's header")
    if version != 1:
        raise InputError(f"a kpack is damaged or of an unknown version ({version})")
    try:
        contents = msgspec.msgpack.decode(cut(pack.data, at, len(pack.data) - at, "a kpack"), type=_Contents)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"a kpack's table is truncated or damaged: {error}") from None
    if contents.compression_scheme not in ("none", "zstd-per-kernel"):
        raise InputError(f"a kpack has the unknown compression {contents.compression_scheme!r}")
    packed = contents.compression_scheme != "none"
    blobs = _frames(pack.data, contents.zstd_offset) if packed else contents.blobs
    for name, targets in contents.toc.items():
        for item in targets.values():
            if item.ordinal >= len(blobs):
                raise InputError(f"a kpack is damaged: it names object {item.ordinal} of {len(blobs)}")
            member = pack.cut(
                blobs[item.ordinal].offset, blobs[item.ordinal].size, "a kpack's object", f"kpack {name}"
            )
            member.member = name
            yield member.unpacked("zstd", item.original_size) if packed else member


def _frames(data: memoryview, at: int) -> list[_Blob]:
    frames = []
    (count,) = fields(_COUNT, data, at, "a kpack")
    for _ in range(count):
        (size,) = fields(_COUNT, data, at + 4, "a kpack")
        if not size:
            raise InputError("a kpack is damaged: it holds an empty frame")
        frames.append(_Blob(at + 8, size))
        at += 4 + size
    return frames
