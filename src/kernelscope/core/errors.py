"""The errors that reach the user. A message says what was wrong, where, and what to do next."""

from importlib.util import find_spec


class KernelscopeError(Exception):
    """The work failed."""

    exit_code = 1


class InputError(KernelscopeError):
    """The usage or the input was bad."""

    exit_code = 2


def is_installed(module: str) -> bool:
    """Tell whether a module can be imported, without importing it."""
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Stop with the way to install `extra` unless its `module` is there."""
    if not is_installed(module):
        raise KernelscopeError(f"{purpose} needs the `{extra}` extra. {install_hint(extra)}")


def install_hint(extra: str) -> str:
    """Say how to install an extra."""
    return f"In a kernelscope checkout, run: pip install '.[{extra}]'"
