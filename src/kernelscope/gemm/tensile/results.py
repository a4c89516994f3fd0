"""What `gemm tensile` gives back. Every `seconds` is a rough estimate of Tensile's time."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from kernelscope.gemm.tensile.config import LibraryType
from kernelscope.gemm.tensile.merge import MergeResult
from kernelscope.gemm.tensile.plan import Job
from kernelscope.gemm.tensile.run import Failure
from kernelscope.gemm.tensile.target import Target, Version


class PlannedShape(msgspec.Struct, frozen=True, kw_only=True):
    """A shape, what its calls cost the program, and how much will be tried on it."""

    label: str
    m: int
    n: int
    batch: int
    k: int
    calls: int
    total_ns: float
    instructions: int
    candidates: int


class ConfigFile(msgspec.Struct, frozen=True, kw_only=True):
    """One GPU's config. A candidate that several shapes share counts once."""

    path: Path
    shapes: list[PlannedShape]
    candidates: int
    kernels: int
    seconds: float

    @classmethod
    def of(cls, path: Path, jobs: Sequence[Job]) -> "ConfigFile":
        """Sum up a GPU's jobs."""
        shapes = []
        for job in jobs:
            counts = {"instructions": job.group.instructions, "candidates": job.group.candidates}
            shapes += [
                PlannedShape(
                    label=s.gemm.label, calls=s.calls, total_ns=s.total_ns, **s.size._asdict(), **counts
                )
                for s in job.shapes
            ]
        return cls(
            path=path,
            shapes=shapes,
            candidates=sum(job.group.candidates for job in jobs),
            kernels=sum(job.group.kernels for job in jobs),
            seconds=sum(job.seconds for job in jobs),
        )


class Skipped(msgspec.Struct, frozen=True):
    """A GEMM that is in no config."""

    label: str
    why: str


class TensileRun(msgspec.Struct, frozen=True, kw_only=True):
    """What running Tensile gave. `merge` is None if no group was tuned."""

    folder: Path
    group_count: int
    resumed: int
    failures: list[Failure]
    merge: MergeResult | None
    build_commands: list[str]


class TensilePlan(msgspec.Struct, frozen=True, kw_only=True):
    """The configs that were written. `seconds` is that of the longest, since the GPUs work side by side."""

    arch: str
    compute_units: int
    tensile_version: Version
    library_type: LibraryType
    candidates: int
    seconds: float
    configs: list[ConfigFile]
    skipped: list[Skipped]
    run: TensileRun | None

    @classmethod
    def of(
        cls,
        target: Target,
        library_type: LibraryType,
        configs: list[ConfigFile],
        skipped: list[Skipped],
        run: TensileRun | None,
    ) -> "TensilePlan":
        """Sum up the configs."""
        return cls(
            arch=target.arch,
            compute_units=target.cus,
            tensile_version=target.version,
            library_type=library_type,
            candidates=sum(config.candidates for config in configs),
            seconds=max(config.seconds for config in configs),
            configs=configs,
            skipped=skipped,
            run=run,
        )
