"""Prepares an override file for a program: ours, or one that hipblaslt-bench wrote."""

import hashlib
import logging
import re
from pathlib import Path

from kernelscope.core.atomic import write_atomic
from kernelscope.core.files import cache_folder, open_text, read_text
from kernelscope.gemm.amd_gpus import amd_gpus
from kernelscope.gemm.hipblaslt.tuning import MANIFEST, OVERRIDE_VARIABLE, VERSION_PREFIX, HipblasltTuning

_LIMIT_MIB = 64
_OTHER_SEPARATOR = re.compile(r"\w[;\t]\w")
_FROM_SEMICOLONS = str.maketrans(",;\t", ".,,")


def is_override(path: Path) -> bool:
    """Tell whether a path is an AMD tuning of ours, or an override file."""
    if not path.is_file():
        return (path / MANIFEST).is_file()
    with open_text(path) as stream:
        return path.name == MANIFEST or stream.read(len(VERSION_PREFIX)) == VERSION_PREFIX


def fits_gpus(tuning: HipblasltTuning) -> bool:
    """Tell whether a tuning's indices mean the same kernels on this machine's GPUs, and warn if not."""
    gpus, wanted = amd_gpus(), (tuning.arch, tuning.compute_units)
    if not gpus or not tuning.compute_units or any((gpu.arch, gpu.compute_units) == wanted for gpu in gpus):
        return True
    logging.getLogger(__name__).warning(
        f"the tuning is for {tuning.arch} with {tuning.compute_units} CUs, not the {gpus[0].name}: it is not used"
    )
    return False


def override_variables(text: str) -> dict[str, str]:
    """Give the variable that makes hipBLASLt use an override file with this text."""
    # hipBLASLt ignores a file with CRLF or a byte-order mark without a word, so it gets a clean copy.
    copy = cache_folder("overrides") / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.txt"
    write_atomic(copy, text)
    return {OVERRIDE_VARIABLE: str(copy)}


def read_override(path: Path) -> str:
    """Undo what an editor or a spreadsheet does. hipBLASLt compares the first line whole, and splits at commas."""
    text = read_text(path, _LIMIT_MIB, "an override file")
    lines = filter(None, (line.rstrip(",; \t") for line in text.replace('"', "").split("\n")))
    return "".join(
        (line.translate(_FROM_SEMICOLONS) if _OTHER_SEPARATOR.search(line) else line) + "\n" for line in lines
    )
