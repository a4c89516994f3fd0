"""C++ symbol names, made readable."""

import atexit
import ctypes
import os
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache

from kernelscope.core import programs
from kernelscope.core.kernel import bare_name

# A longer name is left alone: the demanglers recurse, and could overflow the stack.
_MAX_LENGTH = 16_384
# References to earlier parts let 300 characters stand for gigabytes, and neither demangler has a limit.
_REFERENCE = re.compile(r"[ST][0-9A-Z]{0,3}_|Dp|sp")
_SAFE_CHARACTERS = 1 << 26
_TIMEOUT_SECONDS = 0.25


def display_name(name: str) -> str:
    """Give a kernel's name as in the source code, whichever profiler spelled it."""
    return demangle(bare_name(name)) or "(no name)"


@lru_cache(maxsize=1 << 16)
def demangle(name: str) -> str:
    """Return the C++ spelling of a symbol, or the name itself where it is not mangled."""
    if not name.startswith("_Z") or len(name) > _MAX_LENGTH or not (name.isascii() and name.isprintable()):
        return name
    convert = _demangler() if _longest_spelling(name) <= _SAFE_CHARACTERS else _helper(os.getpid()).demangle
    return convert(name.removesuffix(".kd")) or name


def _longest_spelling(name: str) -> int:
    """Estimate from above: every use of a part may repeat all before it, and a pack once for each member."""
    length = len(name)
    for reference, uses in Counter(_REFERENCE.findall(name)).items():
        length *= uses + 1 if reference[0] == "S" else (2 if reference[0] == "T" else len(name)) ** uses
    return length


class _Helper:
    """A process that demangles a name a line, and that dies of a name which takes too long."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)

    def demangle(self, name: str) -> str | None:
        with self._lock:
            answer = b""
            try:
                pipe, command = subprocess.PIPE, programs.our_function(__name__, "_serve")
                process = self._process = self._process or programs.start(
                    command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
                )
                assert process.stdin
                assert process.stdout
                with suppress(BrokenPipeError):
                    os.write(process.stdin.fileno(), name.encode() + b"\n")
                    answer = process.stdout.readline()
            finally:
                # After Ctrl-C too, or the next name would get this one's answer.
                if not answer.endswith(b"\n"):
                    self._stop()
            return answer[:-1].decode() if self._process else None

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            with process:
                process.kill()


@cache
def _helper(pid: int) -> _Helper:
    return _Helper()


def _serve() -> None:
    convert = _demangler()
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, _TIMEOUT_SECONDS)
        print(convert(line[:-1]) or "", flush=True)


@cache
def _demangler() -> Callable[[str], str | None]:
    # LLVM's is preferred: libstdc++'s gives up on names over 1,024 characters and on recent clang's.
    try:
        from pycxxfilt import demangle as llvm_demangle
    except ImportError:
        return _libstdcxx_demangler()

    def with_llvm(name: str) -> str | None:
        try:
            text: str | None = llvm_demangle(name)
        except ValueError:
            return None
        return text

    return with_llvm


def _libstdcxx_demangler() -> Callable[[str], str | None]:
    try:
        convert, free = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"], ctypes.CDLL(None).free
    except (OSError, AttributeError):
        return lambda name: None
    convert.restype = ctypes.c_void_p
    free.argtypes = [ctypes.c_void_p]

    def with_libstdcxx(name: str) -> str | None:
        text = convert(name.encode(), None, None, ctypes.byref(ctypes.c_int()))
        if not text:
            return None
        try:
            return ctypes.string_at(text).decode(errors="replace")
        finally:
            free(text)

    return with_libstdcxx
