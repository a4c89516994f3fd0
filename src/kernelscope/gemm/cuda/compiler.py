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
_HEADERS = ("elements.cuh", "hopper.cuh")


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

    def submit(self, file: str, constants: Mapping[str, Any], *, specific: bool = False) -> Future[Compiled]:
        """Start compiling a file with the given constants. A `specific` one uses what only this target has."""
        target = f"sm_{self.capability}{'a' * specific}"
        tool = version("triton") if file.endswith(".py") else _nvrtc_version()
        inputs = [file, target, tool, constants, _text(file), *map(_text, _HEADERS)]
        entry = cache_folder("kernels") / f"{hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()}.json"
        try:
            compiled = msgspec.json.decode(entry.read_bytes(), type=Compiled)
            intact = hashlib.sha256(cached_code(compiled.code)).hexdigest() == compiled.code
        except (OSError, msgspec.DecodeError):
            intact = False
        if not intact:
            return self._pool.submit(_compile, file, dict(constants), target, entry)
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


@cache
def _text(file: str) -> bytes:
    return (KERNELS / file).read_bytes()


def _compile(file: str, constants: dict[str, Any], target: str, entry: Path) -> Compiled:
    if file.endswith(".py"):
        from kernelscope.gemm.cuda.kernels.tiled import compile_tiled

        cubin, shared_bytes = compile_tiled(constants, int(target.removeprefix("sm_")))
    else:
        cubin, shared_bytes = _nvrtc(file, constants, target), 0
    compiled = Compiled(hashlib.sha256(cubin).hexdigest(), shared_bytes)
    write_atomic(entry.with_name(f"{compiled.code}.cubin"), cubin)
    write_atomic(entry, msgspec.json.encode(compiled))
    return compiled


def _nvrtc(file: str, constants: Mapping[str, int | str], target: str) -> bytes:
    from cuda.bindings import nvrtc

    options = [f"-arch={target}", "-std=c++17"]
    definitions = "".join(
        f"#define {name} {value if isinstance(value, str) else int(value)}\n"
        for name, value in constants.items()
    )
    source = f"{definitions}#line 1\n".encode() + _text(file)
    headers = list(map(_text, _HEADERS)), [name.encode() for name in _HEADERS]
    _, program = nvrtc.nvrtcCreateProgram(source, file.encode(), len(_HEADERS), *headers)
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
