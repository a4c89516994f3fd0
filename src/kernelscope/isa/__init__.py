"""NVIDIA's instruction encodings: the spec, the codec that works from it, and its solver."""

from kernelscope.core.errors import InputError


class Refused(InputError):
    """The spec does not cover this word or line. The message says why."""
