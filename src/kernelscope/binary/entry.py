"""What a code object says about one of its kernels."""

import msgspec


class Entry(msgspec.Struct, array_like=True, gc=False):
    """The fields of a Kernel that differ within a code object, in the compact form that the index stores."""

    name: str
    address: int
    size: int
    registers: int | None = None
    shared_bytes: int | None = None
    stack_bytes: int | None = None
    wave_size: int | None = None
    scalar_registers: int | None = None
    accumulator_registers: int | None = None
    spills: int | None = None
    max_threads: int | None = None
