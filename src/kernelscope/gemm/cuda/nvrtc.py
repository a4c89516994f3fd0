"""NVRTC, loaded from the file that suits the driver."""

import ctypes
from collections.abc import Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache

from kernelscope.core.errors import KernelscopeError
from kernelscope.gemm.cuda.compatibility import require_nvrtc


@cache
def _library() -> ctypes.CDLL:
    path = require_nvrtc("the tuner")
    try:
        # NVRTC opens its builtins by name, and not every wheel has a run path that leads to them.
        for builtins in path.parent.glob(f"libnvrtc-builtins.so{path.suffix}.*"):
            ctypes.CDLL(str(builtins))
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise KernelscopeError(f"cannot load NVRTC: {error}") from None


def version() -> tuple[int, int]:
    """Give NVRTC's major and minor version."""
    major, minor = c_int(), c_int()
    _library().nvrtcVersion(byref(major), byref(minor))
    return major.value, minor.value


def compile_cubin(name: str, source: bytes, headers: Mapping[str, bytes], options: Sequence[str]) -> bytes:
    """Compile CUDA C++ for the target that `options` name."""
    nvrtc, program = _library(), c_void_p()

    def strings(texts: Sequence[bytes]) -> ctypes.Array[c_char_p]:
        return (c_char_p * len(texts))(*texts)

    def output(kind: str) -> bytes:
        size = c_size_t()
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, byref(size))
        data = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, data)
        return data.raw

    included = strings([*headers.values()]), strings([*map(str.encode, headers)])
    nvrtc.nvrtcCreateProgram(byref(program), source, name.encode(), len(headers), *included)
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), strings([*map(str.encode, options)])):
            log = " ".join(output("ProgramLog")[:-1].decode().split())
            raise KernelscopeError(f"NVRTC cannot compile {name}: {log}")
        return output("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))
