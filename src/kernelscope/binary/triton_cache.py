"""The launch of a kernel in Triton's cache, from the metadata beside its code."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.core.files import read_text
from kernelscope.core.kernel import Kernel

_LIMIT_MIB = 1
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 30)]


class Metadata(msgspec.Struct):
    """What we use of NAME.json. `shared` is the dynamic shared memory of every launch."""

    name: str
    shared: _Count
    num_warps: _Count


def triton_metadata(kernel: Kernel) -> Metadata | None:
    """Read a kernel's metadata. A file of that name may be something else, and is then passed over."""
    path = Path(kernel.file.removesuffix(".gz")).with_suffix(".json")
    if path.is_file():
        with suppress(InputError, msgspec.DecodeError, RecursionError):
            metadata = msgspec.json.decode(read_text(path, _LIMIT_MIB, "Triton's metadata"), type=Metadata)
            return metadata if metadata.name == kernel.name else None
    return None
