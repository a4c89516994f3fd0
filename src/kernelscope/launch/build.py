"""Builds the two C libraries on first use, and caches them."""

import hashlib
import os
import platform
import shlex
from pathlib import Path
from typing import Literal

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.files import atomic_path, cache_folder
from kernelscope.core.programs import find_program, run

SOURCES = Path(__file__).parent / "native"
FLAGS = ("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra")


def find_compiler() -> list[str] | None:
    """Give the command of the C compiler: CC, else the first usual one on the PATH."""
    named = shlex.split(os.environ.get("CC", ""))
    commands = [named] if named else [["cc"], ["gcc"], ["clang"]]
    return next((command for command in commands if find_program(command[0])), None)


def native_library(name: Literal["agent", "interposer"]) -> Path:
    """Return the path of a built library."""
    sources = sorted(path for path in (*SOURCES.iterdir(), *(SOURCES / name).iterdir()) if path.is_file())
    # Machines of several kinds may share one home folder.
    digest = hashlib.sha256(repr((FLAGS, platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"))).encode())
    for source in sources:
        digest.update(source.read_bytes())
    library = cache_folder("native") / f"libkernelscope-{name}-{digest.hexdigest()[:16]}.so"
    if not library.exists():
        inputs = [str(source) for source in sources if source.suffix == ".c"]
        inputs += [f"-Wl,--version-script={source}" for source in sources if source.suffix == ".map"]
        compile_c(["-shared", *inputs], library)
    return library


def compile_c(arguments: list[str], output: Path) -> None:
    """Compile and link C sources."""
    compiler = find_compiler()
    if not compiler:
        raise KernelscopeError(
            f"no C compiler was found, and {output.name} must be built once. "
            "Install gcc or clang, or set CC to a compiler"
        )
    with atomic_path(output) as draft:
        run([*compiler, *FLAGS, *arguments, "-o", draft, "-ldl", "-lpthread"])


def preload_variables() -> dict[str, str]:
    """Give the variable that puts the interposer into a program, after what the user preloads."""
    library = str(native_library("interposer"))
    if " " in library or ":" in library:
        raise KernelscopeError(
            f"LD_PRELOAD cannot name {library}, which has a space or colon. Set KERNELSCOPE_CACHE to another folder"
        )
    return {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}".strip()}
