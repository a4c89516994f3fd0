"""Kernel names as people read them, and as they compare between profilers."""

import re

from kernelscope.binary.demangle import demangle

# AMD's older profilers name the kernel descriptor, not the kernel.
_DESCRIPTOR = re.compile(r"( \[clone \.kd\]| \(\.kd\)|\.kd)$")


def bare_name(name: str) -> str:
    """Drop the suffix that differs between AMD's profilers."""
    return _DESCRIPTOR.sub("", name.strip())


def display_name(name: str) -> str:
    """Give the name as in the source code."""
    return demangle(bare_name(name)) or "(no name)"
