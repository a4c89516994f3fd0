"""The workspace that a program lends hipBLASLt, which passes over any kernel that needs more."""

from kernelscope.core.errors import InputError

PYTORCH_WORKSPACE = 76 << 20
# What hipblaslt-bench and Tensile's client lend when they are told nothing.
BENCH_WORKSPACE = 128 << 20
# However much it is lent, hipBLASLt takes no kernel whose split-K needs more.
MAX_SPLIT_WORKSPACE = 128 << 20


def workspace_in_bytes(mebibytes: int | None) -> int:
    """Check a `--workspace`. None stands for PyTorch's."""
    if mebibytes is not None and not 0 <= mebibytes <= 1 << 20:
        raise InputError(f"a workspace of {mebibytes} MiB cannot be. Give its size in MiB, such as 76")
    return PYTORCH_WORKSPACE if mebibytes is None else mebibytes << 20
