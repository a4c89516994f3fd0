"""From a log or a grid to Tensile's tuning configs, and on to a merged library."""

from pathlib import Path

from kernelscope.core.errors import InputError, Progress, silent
from kernelscope.core.files import StrPath
from kernelscope.gemm.hipblaslt.workspace import workspace_in_bytes
from kernelscope.gemm.tensile.generate import Request, generate_configs
from kernelscope.gemm.tensile.results import TensilePlan
from kernelscope.gemm.tensile.target import Version


def tune_tensile(
    *logs: StrPath,
    grid: StrPath | None = None,
    template: StrPath | None = None,
    output: StrPath = ".",
    arch: str | None = None,
    cus: int | None = None,
    tensile_version: Version | None = None,
    gpus: int = 1,
    topk: int | None = None,
    iters: int = 100,
    budget: int | None = None,
    fast: bool = False,
    exhaustive: bool = False,
    groups: bool = False,
    full_mfma: bool = False,
    full_stage: bool = False,
    num_stages: int = 8,
    logic: StrPath | None = None,
    run: StrPath | None = None,
    workspace_mib: int | None = None,
    progress: Progress = silent,
) -> TensilePlan:
    """Write a config for each GPU. With `run`, a hipBLASLt checkout, also tune them and merge the winners.

    `workspace_mib` is the workspace that the program lends hipBLASLt, by default PyTorch's.
    """
    if bool(logs) == bool(grid):
        raise InputError(
            "give either --hipblaslt-log, for Equality tuning, or --gridbase-config, for GridBased"
        )
    if exhaustive and (fast or budget):
        raise InputError("--exhaustive has no limit, so it does not go with --fast or --budget")
    if min(number for number in (gpus, iters, num_stages, topk, budget) if number is not None) < 1:
        raise InputError("gpus, iters, num_stages, topk and budget must be at least 1")
    request = Request(
        logs=logs, grid=grid, template=template, output=Path(output), arch=arch, cus=cus, version=tensile_version,
        gpus=gpus, topk=topk, iters=iters, budget=budget, fast=fast, exhaustive=exhaustive, groups=groups,
        full_mfma=full_mfma, full_stage=full_stage, num_stages=num_stages, logic=logic, run=run,
        workspace=workspace_in_bytes(workspace_mib),
    )  # fmt: skip
    return generate_configs(request, progress)
