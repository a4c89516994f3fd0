"""Plans and writes Tensile's tuning configs, and runs them if asked."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelscope.core.atomic import real
from kernelscope.core.errors import InputError, Progress
from kernelscope.core.files import StrPath
from kernelscope.core.gemm import Gemm
from kernelscope.core.outputs import Folder, check_outputs
from kernelscope.gemm.hipblaslt.workspace import PYTORCH_WORKSPACE
from kernelscope.gemm.inputs import read_workload
from kernelscope.gemm.ranking import rank
from kernelscope.gemm.tensile.checkout import Checkout
from kernelscope.gemm.tensile.config import MARK, LibraryType, config_text
from kernelscope.gemm.tensile.families import MFMA, family_of
from kernelscope.gemm.tensile.grid import read_grid
from kernelscope.gemm.tensile.groups import GroupMaker, Search
from kernelscope.gemm.tensile.install import fit_to_library, tune_and_merge
from kernelscope.gemm.tensile.model.learn import winners_in
from kernelscope.gemm.tensile.model.predict import Model, built_in_model
from kernelscope.gemm.tensile.model.winners import WinnerTable
from kernelscope.gemm.tensile.plan import Job, Planner, Wanted, wanted_shapes
from kernelscope.gemm.tensile.results import ConfigFile, Skipped, TensilePlan
from kernelscope.gemm.tensile.run import Runner
from kernelscope.gemm.tensile.target import Target, Version, choose_target, count_from_environment
from kernelscope.gemm.tensile.template import OUR_TEMPLATE, read_template
from kernelscope.gemm.workload import Workload

_log = logging.getLogger(__name__)
_NOT_EXHAUSTIVE = "--exhaustive has no space for RDNA, swizzled operands or block scales: use --budget"
_ONLY_PRESWIZZLED = (
    "MX kernels read their scales pre-swizzled (BLK32_UE8M0_32_8_EXT), which a log does not tell. hipBLASLt gives "
    "calls with plain scales to rocRoller: without rocRoller, these kernels would get them and compute wrong results"
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `tune_tensile`."""

    logs: Sequence[StrPath]
    output: Path
    arch: str | None
    cus: int | None
    version: Version | None
    grid: StrPath | None = None
    template: StrPath | None = None
    gpus: int = 1
    topk: int | None = None
    iters: int = 100
    budget: int | None = None
    fast: bool = False
    exhaustive: bool = False
    groups: bool = False
    full_mfma: bool = False
    full_stage: bool = False
    num_stages: int = 8
    logic: StrPath | None = None
    run: StrPath | None = None
    workspace: int = PYTORCH_WORKSPACE


def generate_configs(request: Request, progress: Progress) -> TensilePlan:
    """Write a config for each GPU, and run Tensile on them if asked."""
    checkout = Checkout.at(Path(request.run)) if request.run else None
    template_path = Path(request.template) if request.template else OUR_TEMPLATE
    configs = _Configs(Folder(request.output), template_path)
    configs.check(
        request.gpus, [Path(path) for path in (*request.logs, request.grid, request.template) if path]
    )
    work = Folder(real(request.output)).inner("tensile-run").path if checkout else None
    workload = (
        _grid_workload(Path(request.grid))
        if request.grid
        else read_workload([Path(log) for log in request.logs])
    )
    version = request.version or (checkout.version if checkout else "current")
    target = choose_target(request.arch, request.cus, version, workload.amd_gpu)
    chip = target.chip if not checkout or checkout.chip_folder(target) else None
    target = target._replace(chip=chip, workspace=request.workspace)
    settings = read_template(template_path, target, request.iters)
    shapes, skipped = wanted_shapes(rank(workload, target.device).gemms, target)
    if request.exhaustive:
        special = {shape.gemm for shape in shapes if family_of(shape.problem, target.arch) is not MFMA}
        skipped |= {shape.gemm: _NOT_EXHAUSTIVE for shape in shapes if shape.gemm in special}
        shapes = [shape for shape in shapes if shape.gemm not in special]
    if any(shape.problem.scale_ab == "block" for shape in shapes):
        _log.warning(_ONLY_PRESWIZZLED)
    if request.grid and request.topk:
        _log.warning("a grid is tuned whole: --topk is for logs")
    shapes = sorted(shapes, key=lambda shape: shape.size) if request.grid else shapes[: request.topk]
    library_type: LibraryType = "GridBased" if request.grid else "Equality"
    if checkout:
        fit_to_library(shapes, checkout, target, library_type)
    candidates = request.budget or (64 if request.fast else 400)
    search = Search(
        instructions=8 if request.fast else max(8, candidates * 32 // 400),
        candidates=candidates,
        cache_policies=request.groups,
        rare_instructions=request.full_mfma,
        stages=request.num_stages,
        all_stages=request.full_stage,
        max_edge=count_from_environment("MAX_MT"),
    )
    if (
        settings.variants > max(1, candidates // search.instructions)
        and not request.exhaustive
        and request.template
    ):
        _log.warning(
            f"{request.template} makes {settings.variants} variants of each kernel: consider a larger --budget"
        )
    settings = settings if request.exhaustive else settings.within(candidates)
    model = _model(Path(request.logic) if request.logic else None, target, shapes, progress)
    planner = Planner(GroupMaker(model, target, settings, search), target, settings)
    partitions = (
        planner.exhaustive(shapes, request.gpus, progress)
        if request.exhaustive
        else planner.ranked(shapes, request.gpus, progress, grid=bool(request.grid))
    )
    jobs = [job for partition in partitions for job in partition]
    _report_skipped(shapes, jobs, skipped)
    texts = [
        config_text([job.group for job in partition], settings, target, library_type)
        for partition in partitions
    ]
    paths = configs.write(texts)
    ran = None
    if checkout and work:
        searched = repr((search, request.logic))
        runner = Runner(checkout, work, target, settings, library_type, searched, request.gpus)
        ran = tune_and_merge(runner, jobs, progress)
    return TensilePlan.of(
        target,
        library_type,
        [ConfigFile.of(path, partition) for path, partition in zip(paths, partitions, strict=True)],
        [Skipped(gemm.label, why) for gemm, why in skipped.items()],
        ran,
    )


def _grid_workload(path: Path) -> Workload:
    workload = Workload()
    for gemm in read_grid(path):
        workload.add(gemm)
    return workload


def _model(logic: Path | None, target: Target, shapes: Sequence[Wanted], progress: Progress) -> Model:
    if not logic:
        return built_in_model()

    winners = winners_in(logic, target.arch, {shape.problem.element_bytes for shape in shapes}, progress)
    progress(f"learning from {len(winners):,} winners in {logic}")
    return built_in_model().with_winners(WinnerTable.of(winners))


def _report_skipped(shapes: Sequence[Wanted], jobs: Sequence[Job], skipped: dict[Gemm, str]) -> None:
    planned = {shape.gemm for job in jobs for shape in job.shapes}
    skipped |= {shape.gemm: "no kernel fits: raise MAX_MT" for shape in shapes if shape.gemm not in planned}
    reasons = "".join(f"\n  {gemm.label}: {why}" for gemm, why in list(skipped.items())[:5])
    if not jobs:
        raise InputError(f"none of the {len(skipped):,} GEMMs can be tuned with Tensile:{reasons}")
    if skipped:
        _log.warning(f"GEMMs that cannot be tuned with Tensile: {len(skipped):,}{reasons}")


class _Configs:
    """The files NAME.0.EXT and so on, which are named after the template."""

    def __init__(self, folder: Folder, template: Path) -> None:
        name = Path(template.name.removesuffix(".gz"))
        self._folder, self._stem, self._extension = folder, name.stem, name.suffix or ".yaml"

    def check(self, count: int, inputs: Sequence[Path]) -> None:
        self._folder.check_writable()
        for name in self._present() & {*self._names(count)}:
            self._folder.check(name, MARK)
        paths = (self._folder.path / name for name in self._present())
        check_outputs((path for path in paths if path.is_file() and not path.is_symlink()), inputs)

    def write(self, texts: Sequence[str]) -> list[Path]:
        """Write them, and remove those that an earlier run for more GPUs wrote."""
        names = self._names(len(texts))
        for name, text in zip(names, texts, strict=True):
            self._folder.write(name, text)
        for name in sorted(self._present() - {*names}):
            self._folder.remove(name, MARK)
            if (self._folder.path / name).exists():
                _log.warning(f"{self._folder.path / name} is yours and stays, but is no part of this plan")
        return [self._folder.path / name for name in names]

    def _names(self, count: int) -> list[str]:
        return [f"{self._stem}.{index}{self._extension}" for index in range(count)]

    def _present(self) -> set[str]:
        numbered = re.compile(rf"{re.escape(self._stem)}\.\d+{re.escape(self._extension)}")
        names = [path.name for path in self._folder.path.iterdir()] if self._folder.path.is_dir() else []
        return set(filter(numbered.fullmatch, names))
