"""The codec's one error."""

from kernelscope.core.errors import InputError


class Refused(InputError):
    """The spec does not vouch for this word or line. The message says why."""
