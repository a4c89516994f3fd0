"""Each search's result, kept for every program on this kind of GPU with this cuBLASLt."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from kernelscope.core.environment import driver_cuda_version
from kernelscope.core.errors import InputError
from kernelscope.core.files import cache_folder
from kernelscope.core.stored import to_json
from kernelscope.gemm.cuda.compiler import cached_code, triton_identity
from kernelscope.gemm.cuda.tuning import TunedGemm, Tuning, read_tuning, stored_code, write_tuning


class ResultCache:
    """An entry is a tuning with one Gemm, so it is checked like any other when it is read."""

    def __init__(self, empty: Tuning, scratch_limit: int) -> None:
        gpu, self._empty = empty.gpu, empty
        tools = driver_cuda_version(), bool(triton_identity()), _tuner_digest()
        self._setting = gpu.name, gpu.compute_units, empty.library_version, scratch_limit, tools
        self._homes: dict[str, Path] = {}

    def find(self, wanted: TunedGemm) -> TunedGemm | None:
        """Give an earlier result of the same search."""
        with suppress(InputError):
            for found in read_tuning(folder := self._entry(wanted)).gemms:
                self._homes |= dict.fromkeys(found.codes, folder)
                return msgspec.structs.replace(found, gemm=wanted.gemm) if found.settled else None
        return None

    def keep(self, tuned: TunedGemm) -> None:
        """Store a result, unless its search is still to be finished."""
        if tuned.settled:
            write_tuning(
                msgspec.structs.replace(self._empty, gemms=(tuned,)), self._entry(tuned), cached_code
            )

    def code(self, digest: str) -> bytes:
        """Read a cubin of a result that was found here, or of one that was just searched for."""
        return stored_code(self._homes[digest], digest) if digest in self._homes else cached_code(digest)

    def _entry(self, tuned: TunedGemm) -> Path:
        return (
            cache_folder("winners")
            / hashlib.sha256(to_json([self._setting, tuned.identity])).hexdigest()[:32]
        )


@cache
def _tuner_digest() -> str:
    """Another version of the tuner may have better candidates, or stricter checks."""
    files = sorted(path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".cu", ".cuh"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
