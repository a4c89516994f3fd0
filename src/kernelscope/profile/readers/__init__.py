"""Opens any profile as a Capture."""

from pathlib import Path

from kernelscope.core.errors import InputError
from kernelscope.core.files import StrPath
from kernelscope.profile.capture import Capture, is_capture, read_capture


def open_capture(path: StrPath) -> Capture:
    """Open a capture."""
    place = Path(path)
    if not place.exists():
        raise InputError(f"{place} does not exist")
    if not is_capture(place):
        raise InputError(f"{place} is not a capture. Make one with: kernelscope record -o CAPTURE -- PROGRAM")
    return read_capture(place)
