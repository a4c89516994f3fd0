"""The one way to run an outside program."""

import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from kernelscope.core.errors import InputError, KernelscopeError
from kernelscope.core.files import StrPath
from kernelscope.core.inherited import inheritance

Stream = int | IO[Any] | None
# Room for a struct sigaction, which takes 152.
_SIGACTION_BYTES = 256


def find_program(name: str, *folders: Path) -> Path | None:
    """Look for a program in `folders`, then on the PATH."""
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), *os.get_exec_path()]))
    return Path(found) if found else None


def package_folders(package: str) -> list[Path]:
    """List where a wheel's top-level package lies, without importing it."""
    spec = find_spec(package)
    return [Path(folder) for folder in spec.submodule_search_locations or ()] if spec else []


def our_function(module: str, function: str) -> list[str]:
    """Give the command that runs a function of ours in a new Python."""
    # In place of the working folder, whose files could hide the modules that we need.
    home = str(Path(__file__).parents[2])
    return [sys.executable, "-c", f"import sys; sys.path[0] = {home!r}; import {module} as m; m.{function}()"]


def start(
    command: Sequence[StrPath],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
    new_session: bool = False,
    user_program: bool = False,
    descriptors: Collection[int] = (),
    prepare: Callable[[], None] | None = None,
) -> subprocess.Popen[bytes]:
    """Start a program with no shell, and with `env` added to our own variables.

    For a `user_program`, `env` is added to the variables that we inherited instead. `descriptors` stay
    open in it, and `prepare` runs between fork and exec.
    """
    variables = {**(inheritance().variables if user_program else os.environ), **(env or {})}

    def spawn(words: Sequence[StrPath]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            words,
            env=variables,
            cwd=cwd,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=new_session,
            pass_fds=descriptors,
            preexec_fn=prepare,
        )

    try:
        return spawn(command)
    except FileNotFoundError:
        raise InputError(f"cannot run {command[0]}: no such program. Check its name and the PATH") from None
    except OSError as error:
        if error.errno == errno.ENOEXEC and (script := _script(os.fspath(command[0]), variables, cwd)):
            return spawn(["/bin/sh", script, *command[1:]])
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None


def _script(name: str, variables: Mapping[str, str], cwd: Path | None) -> str | None:
    """Find a program if it is a script with no `#!` line, which a shell would run all the same."""
    found = name if "/" in name else shutil.which(name, path=variables.get("PATH"))
    with suppress(OSError), Path(cwd or "", found or "").open("rb") as file:
        return None if b"\0" in file.readline(80) else found
    return None


def run(
    command: Sequence[StrPath],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    feed: bytes = b"",
    timeout: float | None = None,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    """Run a tool to its end and return what it printed. With `check`, a failure is an error."""
    pipe = subprocess.PIPE
    with start(command, env=env, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        try:
            out, err = process.communicate(feed, timeout)
        except subprocess.TimeoutExpired:
            raise KernelscopeError(f"{command[0]} did not finish in {timeout:g} s") from None
        finally:
            process.kill()
    done = subprocess.CompletedProcess(
        command, process.returncode, out.decode(errors="replace"), err.decode(errors="replace")
    )
    if check and done.returncode:
        said = (done.stderr or done.stdout).strip()[-2000:]
        raise KernelscopeError(f"{command[0]} {describe_exit(done.returncode)}: {said}")
    return done


@contextmanager
def handling_signals(numbers: Iterable[int], handler: Callable[[int, Any], None] | int) -> Iterator[None]:
    """Set a handler for a while. Python cannot see or restore one set from C, such as faulthandler's."""
    sigaction = ctypes.CDLL(None).sigaction
    with ExitStack() as stack:
        for number in numbers:
            sigaction(number, None, before := ctypes.create_string_buffer(_SIGACTION_BYTES))
            stack.callback(sigaction, number, before, None)
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def ending_as_interrupt() -> Iterator[None]:
    """Take a scheduler's SIGTERM or a closed terminal like Ctrl-C, so that nothing we started is left running."""
    in_main = threading.current_thread() is threading.main_thread()
    fatal = {n for n in (signal.SIGTERM, signal.SIGHUP) if in_main and signal.getsignal(n) == signal.SIG_DFL}
    with handling_signals(fatal, _interrupt):
        yield


def _interrupt(number: int, _frame: object) -> None:
    # The command line dies of the signal that the exception names.
    raise KeyboardInterrupt(number)


def describe_exit(code: int) -> str:
    """Put a process's return code into words."""
    if code >= 0:
        return f"exited with code {code}"
    # A log may state any number.
    name = f" ({signal.strsignal(-code)})" if -code < signal.NSIG else ""
    return f"was ended by signal {-code}{name}"
