"""One kernel's assembly, and how two kernels differ."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelscope.api.kernels import looks_like_capture, open_catalog
from kernelscope.binary.catalog import Catalog, best_matches
from kernelscope.binary.choice import choose, only_name
from kernelscope.binary.cubin import kernel_span
from kernelscope.binary.difference import Difference, compare_listings
from kernelscope.binary.listing import Listing, make_listing
from kernelscope.binary.occupancy import Launch
from kernelscope.binary.place import read_place
from kernelscope.core.errors import InputError, Progress, silent
from kernelscope.core.files import StrPath, as_paths
from kernelscope.core.kernel import Kernel
from kernelscope.core.targets import parse_arch, sm_number
from kernelscope.isa.bits import FIRST_TARGET, WORD_BYTES, from_bytes
from kernelscope.isa.control import beside_listing


def asm(
    source: StrPath | Kernel,
    kernel: str | None = None,
    *,
    arch: str | None = None,
    dispatch: int | None = None,
    library: StrPath | Sequence[StrPath] = (),
    pick: int | None = None,
    threads: int | None = None,
    control: bool = False,
    progress: Progress = silent,
) -> Listing:
    """Disassemble a Kernel, or the kernel of that name or dispatch id in a file, folder or capture.

    `library` is where to look for a profile's kernels by name. `pick` takes one of several matches,
    counted from 1. `threads` is the block size for the occupancy. `control` adds NVIDIA's scheduling fields.
    """
    if arch:
        parse_arch(arch)
    libraries = as_paths(library)
    launch = Launch()
    if isinstance(source, Kernel):
        found = source
    elif dispatch is not None or libraries or looks_like_capture(Path(source)):
        found, launch = _from_capture(Path(source), kernel, arch, dispatch, libraries, pick, progress)
    else:
        found = choose(open_catalog([Path(source)], progress).named(kernel, arch), arch, pick)
    if control and (found.is_amd or found.is_ptx or sm_number(found.arch) < FIRST_TARGET):
        raise InputError(
            f"--control is for NVIDIA's machine code from sm_{FIRST_TARGET} on, not for {found.arch}"
        )
    listing = make_listing(found, replace(launch, threads=threads or launch.threads))
    if control:
        data = read_place(Path(found.file), found.place)
        words = from_bytes(data[kernel_span(data, found.name)])
        for instruction in listing.instructions:
            instruction.control = beside_listing(words[instruction.address // WORD_BYTES], instruction.text)
    return listing


def diff_asm(a: Listing, b: Listing) -> Difference:
    """Compare two listings with addresses and register numbers set aside."""
    return compare_listings(a, b)


def _from_capture(
    path: Path,
    name: str | None,
    arch: str | None,
    number: int | None,
    libraries: list[Path],
    pick: int | None,
    progress: Progress,
) -> tuple[Kernel, Launch]:
    from kernelscope.profile import code
    from kernelscope.profile.readers import open_capture

    capture = open_capture(path)
    if number is not None:
        dispatch = code.dispatch_by_id(capture, number, path)
        if name and not best_matches(name, [dispatch.kernel]):
            raise InputError(f"dispatch {number} ran {dispatch.kernel!r}, not {name!r}. Give either -d or -k")
    else:
        names = best_matches(name, code.kernel_names(capture))
        if not names:
            raise InputError(
                f"no kernel like {name!r} ran in {path}. List them with: kernelscope analyze {path}"
            )
        dispatch, *others = code.first_dispatches(capture, only_name(names, pick))
        pick = pick if len(names) == 1 else None
        if others:
            logging.getLogger(__name__).warning(
                "%d builds of this kernel ran, and this is that of dispatch %d. For another, use -d with: %s",
                len(others) + 1,
                dispatch.id,
                ", ".join(str(other.id) for other in others),
            )
    library = Catalog(libraries, progress) if libraries and not dispatch.code else None
    return code.code_of(dispatch, capture, library, arch, pick), dispatch.launch
