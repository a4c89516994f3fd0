"""The entry point: finds the command, and turns errors into one message and an exit code."""

import atexit
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from kernelscope import __version__
from kernelscope.cli.ending import die_of
from kernelscope.cli.parsing import Parser, Subcommands, split_arguments
from kernelscope.cli.streams import guard_streams, stdout_error
from kernelscope.core.errors import InputError, KernelscopeError
from kernelscope.core.inherited import save_inheritance

# Modules of this package, in the order of the help. Each has `register(commands)`.
# `gemm_list` is the command `gemm list`: its first word names a group.
COMMANDS = (
    "optimize",
    "demo",
    "doctor",
    "record",
    "analyze",
    "apply",
    "which",
    "kernels",
    "asm",
    "gemm_list",
    "gemm_tune",
    "gemm_tensile",
    "gemm_merge",
    "isa_solve",
    "isa_codec",
    "isa_kernels",
    "experiment_new",
    "experiment_build",
    "experiment_run",
    "experiment_report",
    "experiment_compare",
    "experiment_import",
)
GROUPS = {
    "gemm": "list and tune matrix products",
    "isa": "derive NVIDIA's instruction encodings, and assemble with them",
    "experiment": "find which software stack works on this machine, and which is fastest",
}


def build_parser(first_word: str = "") -> Parser:
    """Build the parser of all commands, or for a quick start only of those that begin with `first_word`."""
    named = [module for module in COMMANDS if module.partition("_")[0] == first_word]
    parser = Parser(
        prog="kernelscope", description="See what a GPU program runs, make it faster, and prove it."
    )
    parser.add_argument("--version", action="version", version=f"kernelscope {__version__}")
    if not named:
        import shtab

        shtab.add_argument_to(parser, "--print-completion")
    top = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    groups: dict[str, Subcommands] = {}
    for module in named or COMMANDS:
        group = module.partition("_")[0]
        if group in GROUPS and group not in groups:
            parent = top.add_parser(group, help=GROUPS[group], description=GROUPS[group])
            groups[group] = parent.add_subparsers(title="commands", metavar="COMMAND", required=True)
        import_module(f"kernelscope.cli.{module}").register(groups.get(group, top))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line and return its exit code. With no `argv`, the process is ours, to end as we must."""
    code = _run_process() if argv is None else _run(argv)
    return code if code >= 0 else 128 - code


def _run_process() -> int:
    code = 0
    # Registered first, it runs after all that Python and the libraries tidy up at exit.
    atexit.register(lambda: die_of(-code) if code < 0 else None)
    guard_streams()
    save_inheritance()
    _speed_up_process()
    try:
        code = _run(sys.argv[1:])
    except SystemExit as ending:
        # After --help and --version, stdout is still to be checked.
        if ending.code:
            raise
    sys.stdout.flush()
    if (error := stdout_error()) and not isinstance(error, BrokenPipeError):
        print(f"error: cannot write to stdout: {error.strerror}", file=sys.stderr)
        code = code or 1
    return code


def _speed_up_process() -> None:
    # The garbage collections at exit take 0.03 s. Indexes and reports make millions of objects, and no cycles.
    atexit.register(gc.freeze)
    gc.set_threshold(100_000)
    # Each of OpenBLAS's idle threads spins for 0.1 s when numpy loads. putenv leaves os.environ alone, from which
    # our children get their variables. The exception is sbatch, which submitit starts for an experiment.
    if "OPENBLAS_NUM_THREADS" not in os.environ and sys.argv[1:3] != ["experiment", "run"]:
        os.putenv("OPENBLAS_NUM_THREADS", "1")


def _run(argv: Sequence[str]) -> int:
    """Give the exit code, which is negative for a signal that we are to die of."""
    ours, program = split_arguments(argv)
    logger, handler = logging.getLogger("kernelscope"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        args, unknown = build_parser(*ours[:1]).parse_known_args(ours or ["--help"])
        if unknown:
            hint = "The program goes after `--`" if args.takes_program else "List the flags with --help"
            raise InputError(f"unknown arguments: {' '.join(unknown)}. {hint}")
        if program and not args.takes_program:
            raise InputError(f"this command takes nothing after `--`, but got: {' '.join(program)}")
        args.program = program
        code: int = args.run(args) or 0
        sys.stdout.flush()
        return code
    except KernelscopeError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt as interrupt:
        print("interrupted", file=sys.stderr)
        return -int(interrupt.args[0] if interrupt.args else signal.SIGINT)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    finally:
        logger.removeHandler(handler)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"warning: {record.getMessage()}", file=sys.stderr)
