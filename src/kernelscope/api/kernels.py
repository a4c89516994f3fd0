"""The kernels that a file, a folder or a capture holds."""

import hashlib
import re
from pathlib import Path

from kernelscope.api.inputs import code_files
from kernelscope.binary.catalog import Catalog
from kernelscope.binary.place import read_place
from kernelscope.core.atomic import write_atomic
from kernelscope.core.errors import InputError, KernelscopeError, Progress, silent
from kernelscope.core.files import StrPath
from kernelscope.core.kernel import Kernel
from kernelscope.core.outputs import Folder, check_outputs
from kernelscope.core.targets import parse_arch


def list_kernels(
    *paths: StrPath, kernel: str | None = None, arch: str | None = None, progress: Progress = silent
) -> list[Kernel]:
    """List the kernels for `arch` whose name, mangled or not, holds `kernel`. Of a capture, those that ran.

    Finding none is an error, which says why.
    """
    if arch:
        parse_arch(arch)
    catalog = open_catalog([Path(path) for path in paths], progress)
    kernels = catalog.kernels(kernel, arch)
    if not kernels:
        raise InputError(catalog.why_none(kernel, arch))
    return kernels


def extract_code(kernel: Kernel, output: StrPath) -> Path:
    """Write the code object that holds a kernel to a file, or into a folder that exists. Returns the file."""
    source, path = Path(kernel.file), Path(output)
    data = read_place(source, kernel.place)
    content = bytes(data).rstrip(b"\0") if kernel.is_ptx else bytes(data)
    if not path.is_dir():
        check_outputs([path], code_files([source], [path]))
        write_atomic(path, content)
        return path
    suffix = "hsaco" if kernel.is_amd else "ptx" if kernel.is_ptx else "cubin"
    # Of all that the binary says, only the target gets into the name, and only as plain characters.
    target = re.sub(r"[^\w+-]", "_", kernel.arch, flags=re.ASCII)[:40]
    name = f"{source.name[:150]}.{target}.{hashlib.sha256(data).hexdigest()[:8]}.{suffix}"
    Folder(path).add(name, content)
    return path / name


def looks_like_capture(path: Path) -> bool:
    """Tell a capture from a binary without loading pyarrow, which takes longer than a cached search."""
    return (path / "capture.json").is_file()


def open_catalog(paths: list[Path], progress: Progress = silent) -> Catalog:
    """Index files, folders and captures."""
    if not paths:
        raise InputError("name a file, a folder or a capture")
    ran: dict[Path, set[str]] = {}
    for path in filter(looks_like_capture, paths):
        from kernelscope.profile.code import kernels_by_code
        from kernelscope.profile.readers import open_capture

        code = kernels_by_code(open_capture(path))
        if not code:
            raise _without_code(path)
        ran |= code
    binaries = [path for path in paths if not looks_like_capture(path)]
    catalog = Catalog([*binaries, *ran], progress, only=ran, where=paths)
    if not catalog.targets() and (profile := next(filter(_is_profile, binaries), None)):
        raise _without_code(profile)
    return catalog


def _is_profile(path: Path) -> bool:
    from kernelscope.profile.readers import open_capture

    try:
        open_capture(path)
    except KernelscopeError:
        return False
    return True


def _without_code(profile: Path) -> InputError:
    return InputError(
        f"{profile} is a profile that holds no code. To find a kernel in the library that it came from, run: "
        f"kernelscope asm {profile} -d ID --library PATH"
    )
