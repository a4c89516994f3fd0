"""Compiles the plugin's two libraries against the program's own Python and PyTorch, once for each version."""

from __future__ import annotations

import fcntl
import hashlib
import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent


def frames_library(options: dict[str, Any]) -> Path:
    """Give the library that walks Python's stacks."""
    headers = Path(sysconfig.get_paths()["include"])
    if not (headers / "Python.h").exists():
        raise RuntimeError(f"{headers} has no Python.h. Install this Python's headers, such as python3-dev")
    return _library(options, options["cc"], "frames.c", [f"-I{headers}"], sys.version)


def operators_library(options: dict[str, Any], torch: Any) -> Path:
    """Give the library that hears of PyTorch's operators."""
    home = Path(torch.__file__).parent
    flags = [
        "-std=c++20" if torch.__version__ >= "2.10" else "-std=c++17",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-I{home / 'include'}", f"-L{home / 'lib'}", "-ltorch_cpu", "-lc10"),
    ]
    return _library(
        options, options["cxx"], "operators.cpp", flags, f"{torch.__version__} {torch.version.git_version}"
    )


def _library(
    options: dict[str, Any], compiler: list[str] | None, source: str, flags: list[str], version: str
) -> Path:
    # The agent's name holds a hash of the header that we share with it, and of the kind of machine.
    key = repr((version, [flag for flag in flags if "/" not in flag], Path(options["agent"]).name))
    digest = hashlib.sha256(key.encode() + (_HERE / source).read_bytes()).hexdigest()[:16]
    library = Path(options["cache"], f"libkernelscope-{Path(source).stem}-{digest}.so")
    if library.exists():
        return library
    if not compiler:
        raise RuntimeError(f"no compiler for {source} was found. Install g++ or clang++, or set CXX")
    # Of several ranks, one compiles and the others wait.
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Kept for this run alone, so that each worker does not wait for the same failure.
        if (failure := Path(options["run"], f"{digest}.failure")).exists():
            raise RuntimeError(failure.read_text(encoding="utf-8"))
        if not library.exists():
            draft = library.with_suffix(".draft")
            common = ["-shared", "-fPIC", "-O2", "-DNDEBUG", "-w", f"-I{options['headers']}"]
            done = subprocess.run(
                [*compiler, *common, _HERE / source, *flags, "-o", draft],
                env={name: value for name, value in os.environ.items() if name != "LD_PRELOAD"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if not draft.exists() or done.returncode:
                lines = done.stderr.splitlines() or [""]
                why = f"{source} did not compile: {next((x for x in lines if 'error' in x), lines[0])}"
                failure.write_text(why, encoding="utf-8")
                raise RuntimeError(why)
            draft.replace(library)
    return library
