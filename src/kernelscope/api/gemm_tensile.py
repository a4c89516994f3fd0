"""From a log or a grid to Tensile's tuning configs, and on to a merged library."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from kernelscope.core.atomic import real
from kernelscope.core.errors import InputError, Progress, silent
from kernelscope.core.files import StrPath
from kernelscope.core.gemm import Gemm
from kernelscope.core.outputs import Folder, check_outputs
from kernelscope.gemm.inputs import read_workload
from kernelscope.gemm.ranking import rank
from kernelscope.gemm.tensile.checkout import Checkout
from kernelscope.gemm.tensile.config import MARK, LibraryType, config_text
from kernelscope.gemm.tensile.grid import read_grid
from kernelscope.gemm.tensile.groups import GroupMaker, Search
from kernelscope.gemm.tensile.merge import merge_folder
from kernelscope.gemm.tensile.merge_tables import Policy
from kernelscope.gemm.tensile.model.learn import winners_in
from kernelscope.gemm.tensile.model.predict import Model, built_in_model
from kernelscope.gemm.tensile.model.winners import WinnerTable
from kernelscope.gemm.tensile.plan import Job, Planner, Wanted, wanted_shapes
from kernelscope.gemm.tensile.results import ConfigFile, Skipped, TensilePlan, TensileRun
from kernelscope.gemm.tensile.run import Runner
from kernelscope.gemm.tensile.target import Target, Version, choose_target, count_from_environment
from kernelscope.gemm.tensile.template import OUR_TEMPLATE, Template, read_template
from kernelscope.gemm.workload import Workload

_log = logging.getLogger(__name__)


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
    progress: Progress = silent,
) -> TensilePlan:
    """Write a config for each GPU. With `run`, a hipBLASLt checkout, also tune them and merge the winners."""
    if bool(logs) == bool(grid):
        raise InputError(
            "give either --hipblaslt-log, for Equality tuning, or --gridbase-config, for GridBased"
        )
    if exhaustive and (fast or budget):
        raise InputError("--exhaustive has no limit, so it does not go with --fast or --budget")
    if min(number for number in (gpus, iters, num_stages, topk, budget) if number is not None) < 1:
        raise InputError("gpus, iters, num_stages, topk and budget must be at least 1")
    checkout = Checkout.at(Path(run)) if run else None
    template_path = Path(template) if template else OUR_TEMPLATE
    configs = _Configs(Folder(Path(output)), template_path)
    configs.check(gpus, [Path(path) for path in (*logs, grid, template) if path])
    work = Folder(real(Path(output))).inner("tensile-run").path if checkout else None
    workload = _grid_workload(Path(grid)) if grid else read_workload([Path(log) for log in logs])
    version = tensile_version or (checkout.version if checkout else "current")
    target = choose_target(arch, cus, version, workload.arch)
    settings = read_template(template_path, target, iters)
    shapes, skipped = wanted_shapes(rank(workload, target.device).gemms, target)
    if grid and topk:
        _log.warning("a grid is tuned whole: --topk is for logs")
    shapes = sorted(shapes, key=lambda shape: shape.size) if grid else shapes[:topk]
    candidates = budget or (64 if fast else 400)
    search = Search(
        instructions=8 if fast else max(8, candidates * 32 // 400),
        candidates=candidates,
        cache_policies=groups,
        rare_instructions=full_mfma,
        stages=num_stages,
        all_stages=full_stage,
        max_edge=count_from_environment("MAX_MT"),
    )
    if settings.variants > max(1, candidates // search.instructions) and not exhaustive and template:
        _log.warning(
            f"{template} makes {settings.variants} variants of each kernel: consider a larger --budget"
        )
    settings = settings if exhaustive else settings.within(candidates)
    model = _model(Path(logic) if logic else None, target, shapes, progress)
    planner = Planner(GroupMaker(model, target, settings, search), target, settings)
    hands = (
        planner.exhaustive(shapes, gpus, progress)
        if exhaustive
        else planner.ranked(shapes, gpus, progress, grid=bool(grid))
    )
    jobs = [job for hand in hands for job in hand]
    _report_skipped(shapes, jobs, skipped)
    library_type: LibraryType = "GridBased" if grid else "Equality"
    texts = [config_text([job.group for job in hand], settings, target, library_type) for hand in hands]
    paths = configs.write(texts)
    ran = None
    if checkout and work:
        ran = _run(
            checkout, work, jobs, target, settings, library_type, repr((search, logic)), gpus, progress
        )
    return TensilePlan.of(
        target,
        library_type,
        [ConfigFile.of(path, hand) for path, hand in zip(paths, hands, strict=True)],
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


def _run(
    checkout: Checkout,
    work: Path,
    jobs: Sequence[Job],
    target: Target,
    template: Template,
    library_type: LibraryType,
    settings: str,
    gpus: int,
    progress: Progress,
) -> TensileRun:

    library = checkout.logic_folder(target, library_type)
    outcome = Runner(checkout, work, target, template, library_type, settings, gpus).run(jobs, progress)
    merged = None
    if outcome.logic_files:
        progress(f"merging into {library}")
        library.mkdir(parents=True, exist_ok=True)
        # The library's efficiencies are in other units than a new run's, so AMD stores none.
        policy = Policy(no_efficiency=True)
        merged = merge_folder(library, outcome.logic_files, library, policy, force=True, dry_run=False)
    return TensileRun(
        folder=work,
        group_count=len(jobs),
        resumed=outcome.resumed,
        failures=outcome.failures,
        merge=merged,
        build_commands=checkout.build_commands(target) if merged else [],
    )
