"""Running a cell with a tuning, and finding out whether the tuning served any call."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from kernelscope.core.errors import InputError
from kernelscope.experiment.hashes import file_hash
from kernelscope.experiment.matrix import Cell
from kernelscope.gemm.cuda import tuning as cuda
from kernelscope.gemm.hipblaslt import tuning as hipblaslt
from kernelscope.gemm.hipblaslt.override import is_override, override_variables
from kernelscope.gemm.tuning_folder import tuning_folder
from kernelscope.speedups.cublas.routing import Routing, router

if TYPE_CHECKING:
    from kernelscope.profile.capture import Capture

# A row of an override file ends in its solution, which newer builds follow with the target and its CUs.
_SOLUTION = re.compile(r",(\d+)(?:,gfx[^,\n]*,\d+)?[ \t]*$", re.MULTILINE)


def check_tunings(cells: Iterable[Cell]) -> None:
    """Stop before anything runs if a tuning is missing, damaged, or for the other vendor."""
    for (path, gpu), cell in {(cell.tuning, cell.run.gpu): cell for cell in cells if cell.tuning}.items():
        try:
            if not is_override(path):
                cuda.read_tuning(tuning_folder(path))
            elif _is_ours(path):
                hipblaslt.read_tuning(tuning_folder(path))
        except (InputError, OSError) as error:
            raise InputError(f"`run.tuning` of {cell}: {error}") from None
        if gpu == ("cuda" if cell.has_override else "rocm"):
            vendor = "AMD" if cell.has_override else "NVIDIA"
            raise InputError(
                f"`run.tuning` of {cell} is for {vendor}, and `run.gpu` is {gpu}. Exclude such cells"
            )


def tuning_hash(path: Path) -> str | None:
    """Hash a tuning's manifest, which holds the hashes of its code, or an override file."""
    return file_hash(path) or file_hash(path / hipblaslt.MANIFEST) or file_hash(path / cuda.MANIFEST)


@contextmanager
def applying(cell: Cell) -> Iterator[tuple[dict[str, str], Callable[[], Routing | None]]]:
    """Give the variables of one run, and a way to ask afterwards what became of its calls, where that is known."""
    if not cell.tuning:
        yield {}, lambda: None
    elif cell.has_override:
        variables = override_variables(cell.tuning)
        yield variables, lambda: None if variables else Routing(mismatched=True)
    else:
        with router(cuda.read_tuning(tuning_folder(cell.tuning)), tuning_folder(cell.tuning)) as routes:
            yield routes.variables, routes.routing


def overridden(path: Path, capture: "Capture") -> Routing:
    """Count the calls for which hipBLASLt logged a solution of an override."""
    from kernelscope.gemm.hipblaslt.served import bench_calls, count_overridden

    if _is_ours(path):
        served = count_overridden(capture, hipblaslt.read_tuning(tuning_folder(path)))
    else:
        clean_copy = Path(override_variables(path)[hipblaslt.OVERRIDE_VARIABLE])
        solutions = set(map(int, _SOLUTION.findall(clean_copy.read_text(errors="replace"))))
        calls = (call for _, call in bench_calls(capture) if call.library == "hipblaslt")
        served = sum(call.count for call in calls if call.solution_index in solutions)
    return Routing(calls=len(capture.gemm_calls), rerouted=served)


def why_idle(routing: Routing) -> str:
    """Say why a tuning served no call."""
    if routing.mismatched:
        return "no call was rerouted: the tuning was made for another GPU, or another version of the library"
    if routing.winners:
        return "; ".join(routing.warnings()) or "no call was rerouted"
    return f"no call was rerouted: none of the {routing.calls:,} GEMM calls that were seen took a winner"


def _is_ours(path: Path) -> bool:
    return path.is_dir() or path.name == hipblaslt.MANIFEST
