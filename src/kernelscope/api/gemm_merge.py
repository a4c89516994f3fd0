"""Merges tuned Tensile logic into a library's."""

from pathlib import Path

from kernelscope.core.files import StrPath
from kernelscope.gemm.hipblaslt.workspace import workspace_in_bytes
from kernelscope.gemm.tensile.merge import Checks, MergeResult, incremental_files, merge_folder
from kernelscope.gemm.tensile.merge_tables import Policy


def merge_logic(
    base: StrPath,
    incremental: StrPath,
    output: StrPath,
    *,
    force_merge: bool | None = None,
    no_eff: bool = False,
    trim: bool = True,
    add_solution_tags: bool = False,
    dry_run: bool = False,
    strict: bool = False,
    workspace_mib: int | None = None,
) -> MergeResult:
    """Write to `output` the folder `base` with the sizes of `incremental` merged in. It may be `base`.

    The result lists the calls whose kernel changes, in a program that lends hipBLASLt `workspace_mib`.
    `strict` leaves out winners that would never be reached, and files that capture sizes that were not tuned.
    """
    checks = Checks(strict, workspace_in_bytes(workspace_mib))
    policy = Policy(no_efficiency=no_eff, trim=trim, solution_tags=add_solution_tags)
    files = incremental_files(Path(incremental))
    return merge_folder(Path(base), files, Path(output), policy, checks, force=force_merge, dry_run=dry_run)
