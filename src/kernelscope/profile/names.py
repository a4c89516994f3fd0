"""Kernel names as people read them, and as they compare between profilers."""

from kernelscope.binary.demangle import demangle
from kernelscope.core.kernel import bare_name


def display_name(name: str) -> str:
    """Give the name as in the source code."""
    return demangle(bare_name(name)) or "(no name)"
