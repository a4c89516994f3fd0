"""The pages of assembly that an experiment's breakdowns link to."""

from functools import cache
from pathlib import Path

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.outputs import Folder
from kernelscope.experiment.findings.model import Findings
from kernelscope.experiment.hashes import digest
from kernelscope.experiment.journal import CAPTURES
from kernelscope.report.experiment_kernels import MAX_BREAKDOWNS

# Of each breakdown. Disassembling a kernel of cuBLAS takes about a second.
_MOST_PAGES = 5


def write_assembly_pages(folder: Path, findings: Findings) -> None:
    """Link the largest parts to a diff of their main kernels, or to the listing of one that only one side ran."""
    breakdowns = [pairs[0].breakdown for pairs in findings.broken_down()[:MAX_BREAKDOWNS]]
    if not any(breakdowns):
        return
    from kernelscope.api.asm import asm, diff_asm
    from kernelscope.report.assembly_page import assembly_page

    listing = cache(lambda capture, dispatch: asm(folder / capture, dispatch=dispatch))
    for found in filter(None, breakdowns):
        troubles = []
        for part in found.parts[:_MOST_PAGES]:
            sides = [
                (at, side) for at, side in ((found.a_capture, part.a), (found.b_capture, part.b)) if side
            ]
            # A code object is named by its hash, so a page that exists is still right.
            kernels = [(side.code, side.kernels[0]) for _, side in sides]
            if not all(code for code, _ in kernels) or kernels[1:] == kernels[:1]:
                continue
            page = f"{CAPTURES}/assembly/{digest(kernels)}.html"
            try:
                if not (folder / page).is_file():
                    first, *other = (listing(capture, side.dispatch) for capture, side in sides)
                    Folder(folder).add(page, assembly_page(diff_asm(first, other[0]) if other else first))
                part.assembly = page
            except KernelscopeError as error:
                troubles.append(str(error).replace(f"{folder}/", "").removesuffix("."))
        found.notes += [f"Assembly is missing: {trouble}." for trouble in troubles[:1]]
