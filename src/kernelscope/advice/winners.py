"""The code of those winners of a tuning that are kernels of ours."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kernelscope.advice.trail import MAX_LISTINGS, GemmTrail, Trail, within_limit
from kernelscope.binary.catalog import Catalog
from kernelscope.binary.listing import Listing, make_listing
from kernelscope.binary.occupancy import LaunchConfig
from kernelscope.core.errors import KernelscopeError
from kernelscope.gemm.cuda.plan import KernelStep
from kernelscope.gemm.cuda.tuning import TunedGemm
from kernelscope.gemm.tuning_folder import tuning_folder


@dataclass(frozen=True)
class WinnerCode:
    """A GEMM's winner, with the listing of its kernel or the reason why there is none."""

    gemm: GemmTrail
    name: str
    beside_library: bool
    code: Listing | str


def winners_code(trail: Trail, tuning: Path) -> list[WinnerCode]:
    """Disassemble those of the costliest GEMMs. A plan that also packs or reduces shows its largest kernel."""
    folder, found = tuning_folder(tuning), []
    for one in trail.gemms:
        winner = one.tuned.winner if isinstance(one.tuned, TunedGemm) and one.ranks else None
        if winner and (steps := [step for step in winner.plan.steps if isinstance(step, KernelStep)]):
            found.append((one, winner, steps))
    del found[MAX_LISTINGS:]

    def listing(steps: list[KernelStep]) -> Listing | str:
        try:
            listings = [
                make_listing(kernel, LaunchConfig(step.threads, step.shared_bytes))
                for step in steps
                for kernel in Catalog([folder / "kernels" / f"{step.code}.cubin"]).named(
                    step.name, whole=True
                )
            ]
        except KernelscopeError as error:
            return str(error)
        return (
            max(listings, key=lambda one: len(one.instructions)) if listings else "its cubin lacks the kernel"
        )

    with ThreadPoolExecutor(4) as threads:
        code = within_limit(threads.map(listing, (steps for _, _, steps in found)))
    return [
        WinnerCode(one, winner.name, len(steps) < len(winner.plan.steps), own)
        for (one, winner, steps), own in zip(found, code, strict=True)
    ]
