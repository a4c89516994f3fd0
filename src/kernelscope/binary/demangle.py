"""C++ symbol names, made readable."""

import ctypes
from collections.abc import Callable
from functools import cache, lru_cache

# A longer name is left alone: the demanglers recurse, and could overflow the stack.
_MAX_LENGTH = 16_384


@lru_cache(maxsize=1 << 16)
def demangle(name: str) -> str:
    """Return the C++ spelling of a symbol, or the name itself where it is not mangled."""
    if not name.startswith("_Z") or len(name) > _MAX_LENGTH or not name.isascii() or "\0" in name:
        return name
    return _demangler()(name.removesuffix(".kd")) or name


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
