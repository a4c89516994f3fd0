"""The launch of a kernel in Triton's cache, from the metadata beside its code."""

import logging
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
    text = ""
    try:
        text = read_text(path, _LIMIT_MIB, "Triton's metadata") if path.is_file() else ""
        metadata = msgspec.json.decode(text, type=Metadata, strict=False)
    except (InputError, msgspec.DecodeError, RecursionError) as why:
        if "num_warps" in text:
            logging.getLogger(__name__).warning(
                "the occupancy does without %s, which is damaged: %s", path, why
            )
        return None
    return metadata if metadata.name == kernel.name else None
