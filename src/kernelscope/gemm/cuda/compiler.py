"""Compiles our kernels to cubins, in parallel and through a cache. It needs no GPU."""

import hashlib
import multiprocessing
import os
from collections.abc import Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from kernelscope.core.errors import KernelscopeError, install_hint
from kernelscope.core.files import cache_folder, write_atomic

KERNELS = Path(__file__).parent / "kernels"


class Compiled(msgspec.Struct, frozen=True):
    """A cubin in the cache, by its SHA-256, with the dynamic shared memory that it needs."""

    code: str
    shared_bytes: int = 0


def cached_code(digest: str) -> bytes:
    """Read a compiled cubin."""
    return (cache_folder("kernels") / f"{digest}.cubin").read_bytes()


class Compiler:
    """Compiles the files of kernels/ for one target: `.cu` with NVRTC, `.py` with Triton."""

    def __init__(self, arch: str) -> None:
        self.capability = int(arch.removeprefix("sm_"))
        # A forked child would inherit a CUDA context that it cannot use.
        context = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(min(len(os.sched_getaffinity(0)), 16), context)

    def submit(self, file: str, constants: Mapping[str, Any]) -> Future[Compiled]:
        """Start compiling a file with the given constants."""
        tool = version("triton") if file.endswith(".py") else _nvrtc_version()
        inputs = [file, self.capability, tool, constants, (KERNELS / file).read_bytes(), _shared_header()]
        entry = cache_folder("kernels") / f"{hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()}.json"
        try:
            compiled = msgspec.json.decode(entry.read_bytes(), type=Compiled)
            intact = hashlib.sha256(cached_code(compiled.code)).hexdigest() == compiled.code
        except (OSError, msgspec.DecodeError):
            intact = False
        if not intact:
            return self._pool.submit(_compile, file, dict(constants), self.capability, entry)
        done: Future[Compiled] = Future()
        done.set_result(compiled)
        return done

    def close(self) -> None:
        """End the compiling processes."""
        self._pool.shutdown(cancel_futures=True)


@cache
def _nvrtc_version() -> str:
    from cuda.bindings import nvrtc

    try:
        return str(nvrtc.nvrtcVersion()[1:])
    except RuntimeError:
        raise KernelscopeError(f"NVRTC was not found. {install_hint('nvidia')}") from None


def _shared_header() -> bytes:
    return (KERNELS / "elements.cuh").read_bytes()


def _compile(file: str, constants: dict[str, Any], capability: int, entry: Path) -> Compiled:
    if file.endswith(".py"):
        from kernelscope.gemm.cuda.kernels.tiled import compile_tiled

        cubin, shared_bytes = compile_tiled(constants, capability)
    else:
        cubin, shared_bytes = _nvrtc(file, constants, capability), 0
    compiled = Compiled(hashlib.sha256(cubin).hexdigest(), shared_bytes)
    write_atomic(entry.with_name(f"{compiled.code}.cubin"), cubin)
    write_atomic(entry, msgspec.json.encode(compiled))
    return compiled


def _nvrtc(file: str, constants: Mapping[str, int], capability: int) -> bytes:
    from cuda.bindings import nvrtc

    options = [
        f"-arch=sm_{capability}",
        "-std=c++17",
        *(f"-D{name}={value:d}" for name, value in constants.items()),
    ]
    source = (KERNELS / file).read_bytes()
    _, program = nvrtc.nvrtcCreateProgram(source, file.encode(), 1, [_shared_header()], [b"elements.cuh"])
    try:
        if int(nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])[0]):
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise KernelscopeError(f"NVRTC cannot compile {file}: {' '.join(log[:-1].decode().split())}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
