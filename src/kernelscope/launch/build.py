"""Builds the C libraries on first use, and caches them."""

import hashlib
import os
import platform
import re
import shlex
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.files import atomic_path, cache_folder
from kernelscope.core.programs import find_program, run

Library = Literal["agent", "interposer", "loader"]
SOURCES = Path(__file__).parent / "native"
FLAGS = ("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra")
# The dynamic linker splits a path at these, or expands it, and has no way to quote them.
_SPECIAL = re.compile(r"[\s:$]")


def find_compiler(language: Literal["c", "c++"] = "c") -> list[str] | None:
    """Give the command of a compiler: CC or CXX, else the first usual one on the PATH."""
    variable, *usual = ("CC", "cc", "gcc", "clang") if language == "c" else ("CXX", "c++", "g++", "clang++")
    named = shlex.split(os.environ.get(variable, ""))
    commands = [named] if named else [[name] for name in usual]
    return next((command for command in commands if find_program(command[0])), None)


def native_library(name: Library) -> Path:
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


def injectable(name: Library) -> Path:
    """Return a path of a built library that LD_PRELOAD and a container's mounts can name."""
    return plain_path(native_library(name))


def plain_path(path: Path) -> Path:
    """Give a path to the same file that can stand in a list such as LD_PRELOAD or PYTHONPATH."""
    if not _SPECIAL.search(str(path)):
        return path
    # The link stays, since a program's children may outlive us.
    parent = "/tmp" if _SPECIAL.search(tempfile.gettempdir()) else tempfile.gettempdir()
    links = Path(parent, f"kernelscope-links-{os.geteuid()}")
    links.mkdir(mode=0o755, exist_ok=True)
    if (found := links.lstat()).st_uid != os.geteuid() or found.st_mode & 0o022:
        raise KernelscopeError(
            f"a search path cannot name {path}, and {links} is no place for a link to it, since others can "
            "change it. Set KERNELSCOPE_CACHE to a folder with no space, colon or $, or set TMPDIR"
        )
    link = links / hashlib.sha256(bytes(path.parent)).hexdigest()[:16]
    with suppress(FileExistsError):
        link.symlink_to(path.parent)
    return link / path.name


def preload_variables(name: Library = "interposer") -> dict[str, str]:
    """Give the variable that puts a library into a program, after what the user preloads."""
    library = injectable(name)
    # A shared ASan runtime wants "libasan.so" in the first library's name, lest that replace malloc, as ours does
    # not. ASAN_OPTIONS could lift the check too, but wrapper scripts overwrite it. The name is only a link's,
    # because a static runtime refuses to run beside a file of that name.
    alias = library.with_suffix(".before-libasan.so")
    with suppress(OSError):
        alias.symlink_to(library.name)
    return {
        "LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {alias if alias.exists() else library}".strip()
    }


def merge_variables(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, str]:
    """Join two sets of variables. The second wins, except that the libraries of both are preloaded."""
    merged = {**first, **second}
    if "LD_PRELOAD" in first and "LD_PRELOAD" in second:
        more = [one for one in second["LD_PRELOAD"].split() if one not in first["LD_PRELOAD"].split()]
        merged["LD_PRELOAD"] = " ".join([first["LD_PRELOAD"], *more])
    return merged
