"""Run an unmodified program with a tuning's winners."""

import logging
from collections.abc import Sequence
from pathlib import Path

import msgspec

from kernelscope.core.environment import nvidia_gpus
from kernelscope.core.files import StrPath
from kernelscope.core.programs import Stream
from kernelscope.gemm.cuda.compatibility import too_old_for_tuning
from kernelscope.gemm.cuda.tuning import MANIFEST, read_tuning
from kernelscope.gemm.hipblaslt.override import is_override, override_variables
from kernelscope.launch.program import ExitStatus, check_program, interrupt_caller, run_program
from kernelscope.speedups.cublas.routing import Routing, router

_log = logging.getLogger(__name__)


class Applied(msgspec.Struct, frozen=True, kw_only=True):
    """How a tuned run ended, and what was rerouted in it."""

    exit_code: int
    routing: Routing


def apply(tuning: StrPath, command: Sequence[str], *, verify: bool = False, stdout: Stream = None) -> Applied:
    """Run a program with its exactly matching GEMM calls sent to the winners.

    With `verify`, each winner's first live call is compared with cuBLAS's result, and a winner that differs
    is dropped for the rest of the run. `stdout` takes the program's standard output. On AMD, `tuning` may
    also be an override file, and hipBLASLt does the routing, so no calls are counted.
    """
    check_program(command)
    if is_override(Path(tuning)):
        if verify:
            _log.warning("--verify does nothing on AMD, where every winner is one of hipBLASLt's own kernels")
        variables = override_variables(Path(tuning))
        ending = run_program(command, variables, stdout=stdout)
        return _applied(ending, Routing(mismatched=not variables))
    folder = Path(tuning).parent if Path(tuning).name == MANIFEST else Path(tuning)
    winners = read_tuning(folder)
    gpus = nvidia_gpus()
    if not any(gpu.is_like(winners.gpu) for gpu in gpus):
        here = f"the {gpus[0].name}" if gpus else "no NVIDIA GPU"
        _log.warning(
            f"the tuning was made for the {winners.gpu.name} and this machine has {here}, so it changes nothing"
        )
        ending = run_program(command, {}, stdout=stdout)
        return _applied(ending, Routing(mismatched=True))
    if problem := too_old_for_tuning(winners, folder):
        _log.warning(f"{problem}. Until then, their calls go to cuBLAS")
    with router(winners, folder, verify=verify) as routes:
        ending = run_program(command, routes.variables, stdout=stdout)
        routing = routes.routing()
    for warning in routing.warnings(verifying=verify):
        _log.warning(warning)
    return _applied(ending, routing)


def _applied(ending: ExitStatus, routing: Routing) -> Applied:
    interrupt_caller(ending)
    return Applied(exit_code=ending.shell_code, routing=routing)
