"""One GPU kernel, and where its code lies."""

import re

import msgspec

# AMD's older profilers name the kernel descriptor, not the kernel.
_DESCRIPTOR = re.compile(r"( \[clone \.kd\]| \(\.kd\)|\.kd)$")


class Kernel(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A kernel in one code object. What its format does not record is None."""

    name: str  # as in the symbol table
    demangled: str | None = None  # None where the name is not mangled
    arch: str  # `gfx90a:xnack-`, `sm_90a`, or for PTX `compute_90`
    file: str
    container: str = ""  # the wrappings, for people: `.nv_fatbin, fatbin, zstd`
    place: str = ""  # the steps from the file to the code object: see binary/place.py
    address: int = 0
    size: int = 0  # in bytes
    registers: int | None = None  # a thread's: VGPRs on AMD
    scalar_registers: int | None = None
    accumulator_registers: int | None = None
    shared_bytes: int | None = None  # static shared memory, or LDS
    stack_bytes: int | None = None  # a thread's local or scratch memory
    spills: int | None = None  # registers spilled
    wave_size: int | None = None
    max_threads: int | None = None  # in a block

    @property
    def label(self) -> str:
        """The name for people."""
        return self.demangled or self.name

    @property
    def is_amd(self) -> bool:
        """Whether this is AMD machine code."""
        return self.arch.startswith("gfx")

    @property
    def is_ptx(self) -> bool:
        """Whether this is PTX, which the driver has yet to compile."""
        return self.arch.startswith("compute_")


def bare_name(name: str) -> str:
    """Drop the suffix that differs between AMD's profilers."""
    return _DESCRIPTOR.sub("", name.strip())
