"""What this process was given at its start, which a user's program must get from us unchanged."""

import locale
import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")
_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh")


@dataclass(frozen=True)
class Inheritance:
    """The environment, the open descriptors above 2, and the ignored signals."""

    variables: dict[str, str]
    descriptors: list[int]
    ignored: set[int]


_at_start: Inheritance | None = None


def inheritance() -> Inheritance:
    """Give what the command line was started with, or what a Python caller has now."""
    return _at_start or Inheritance(_variables(), _descriptors(), _ignored())


def save_inheritance() -> None:
    """Take a snapshot now, so that nothing that we or our libraries do from now on reaches a program."""
    global _at_start
    _at_start = inheritance()
    # For those who pass os.environ on by themselves, as submitit does.
    os.environ.pop("LC_CTYPE", None)
    os.environ.update(_at_start.variables)
    # While it is ignored, the kernel discards our children's exit codes.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def signal_set(pid: int, field: str) -> set[int]:
    """Read a process's ignored (SigIgn), caught (SigCgt) or pending (ShdPnd) signals."""
    mask = int(_proc(pid, "status").partition(f"\n{field}:")[2].partition("\n")[0] or "0", 16)
    return {number for number in range(1, signal.NSIG) if mask >> (number - 1) & 1}


def _variables() -> dict[str, str]:
    """Give os.environ without the LC_CTYPE that Python sets for itself in the C locale (PEP 538)."""
    variables = dict(os.environ)
    first = dict(entry.partition("=")[::2] for entry in _proc(os.getpid(), "environ").split("\0"))
    asked = first.get("LC_ALL") or first.get("LC_CTYPE") or first.get("LANG")
    in_use = locale.setlocale(locale.LC_CTYPE)
    if in_use in _COERCED_LOCALES and variables.get("LC_CTYPE") == in_use != asked:
        del variables["LC_CTYPE"]
        if "LC_CTYPE" in first:
            variables["LC_CTYPE"] = first["LC_CTYPE"]
    return variables


def _descriptors() -> list[int]:
    found = []
    for number in (int(entry.name) for entry in Path("/proc/self/fd").glob("*")):
        with suppress(OSError):
            found += [number] if number > 2 and os.get_inheritable(number) else []
    return found


def _ignored() -> set[int]:
    ignored = {int(n) for n in signal.valid_signals() if signal.getsignal(n) == signal.SIG_IGN}
    # Python ignores these two at its start, and forgets how it found them. A shell passes on what it ignores.
    forgotten = {signal.SIGPIPE, signal.SIGXFSZ}
    if _proc(os.getppid(), "cmdline").partition("\0")[0].rpartition("/")[2].lstrip("-") in _SHELLS:
        forgotten -= signal_set(os.getppid(), "SigIgn")
    return ignored - forgotten


def _proc(pid: int, name: str) -> str:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except OSError:
        return ""
