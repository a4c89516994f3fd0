"""Opening and merging stored tunings."""

from pathlib import Path

from kernelscope.core.errors import InputError
from kernelscope.core.files import StrPath
from kernelscope.gemm.cuda import merge as cuda_merge
from kernelscope.gemm.cuda import tuning as cuda
from kernelscope.gemm.hipblaslt import merge as amd_merge
from kernelscope.gemm.hipblaslt import tuning as amd
from kernelscope.gemm.tuning_folder import is_for_amd, is_tuning, locked, tuning_folder
from kernelscope.speedups.table import open_gemm_tuning

# Long enough for another merge to end. A search takes longer, and is not waited for.
_PATIENCE = 10


def open_tuning(folder: StrPath) -> cuda.Tuning | amd.HipblasltTuning:
    """Open what `tune_gemms`, `tune_hipblaslt` or `optimize` found. A damaged tuning is an InputError."""
    if found := open_gemm_tuning(Path(folder)):
        return found
    kind = "is a bare override file, which holds" if Path(folder).is_file() else "holds"
    raise InputError(f"{folder} {kind} no timings of GEMMs. Name a folder that `gemm tune` wrote")


def merge_tunings(
    *inputs: StrPath, output: StrPath, dry_run: bool = False
) -> cuda.Tuning | amd.HipblasltTuning:
    """Write to `output` each GEMM's best result among tunings for one GPU and library. It may be an input."""
    folders, folder = [tuning_folder(path) for path in inputs], tuning_folder(output)
    if not folders:
        raise InputError("merge_tunings needs at least one tuning")
    if len({type(open_tuning(path)) for path in folders}) > 1:
        raise InputError(
            f"of {' and '.join(map(str, folders))}, one is for AMD and one for NVIDIA. They cannot merge"
        )
    merge, check = (
        (amd_merge.merge, amd.check_output)
        if is_for_amd(folders[0])
        else (cuda_merge.merge, cuda.check_output)
    )
    # What cannot merge is refused before the output is made.
    merged = merge(folders, None)
    if dry_run:
        return merged
    check(folder)
    with locked(folder, _PATIENCE):
        # What the output holds already is not lost.
        return merge([*folders, folder] if is_tuning(folder) else folders, folder)
