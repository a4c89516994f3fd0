"""The settings that all of a config's candidates share, from the user's template or from ours."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.gemm.tensile import yaml_files
from kernelscope.gemm.tensile.target import Target

OUR_TEMPLATE = Path(__file__).with_name("tuning_template.yaml")

_SEARCHED = ("MatrixInstruction", "DepthU", "GlobalSplitU", "Groups")
# AMD's own template has them, and the current Tensile stops at them or warns.
_GONE = ("GlobalSplitUCoalesced", "GlobalSplitUWorkGroupMappingRoundRobin", "MinKForGSU", "NewClient")
_VALIDATED_ELEMENTS = 128
# Short GEMMs are repeated, up to --iters times, until they have done this much.
FLOPS_PER_TIMING = 10**11

Parameters = list[dict[str, list[Any]]]


class _Group(msgspec.Struct, rename="pascal"):
    benchmark_common_parameters: Parameters | None = None
    fork_parameters: Parameters | None = None
    benchmark_final_parameters: list[dict[str, Any]] | None = None


class _Config(msgspec.Struct, rename="pascal"):
    benchmark_problems: list[list[Any]]
    global_parameters: dict[str, Any] | None = None


@dataclass(frozen=True)
class Template:
    """`forks` holds each kernel parameter with the values to try. `final` is what follows the sizes."""

    global_parameters: dict[str, Any]
    forks: dict[str, list[Any]]
    final: list[dict[str, Any]]

    @property
    def variants(self) -> int:
        """How many solutions Tensile makes of each candidate that we name."""
        return math.prod(map(len, self.forks.values()))

    def within(self, candidates: int) -> "Template":
        """Give up the last values of the longest forks, until one kernel's variants fit a budget."""
        forks = dict(self.forks)
        while math.prod(map(len, forks.values())) > candidates:
            longest = max(forks, key=lambda name: len(forks[name]))
            forks[longest] = forks[longest][:-1]
        return replace(self, forks=forks)

    @property
    def lds_buffers(self) -> int:
        """The fewest LDS buffers among the variants."""
        double = self.forks.get("1LDSBuffer", [0]) == [0] and 0 not in self.forks.get(
            "PrefetchGlobalRead", []
        )
        return 2 if double else 1


def read_template(path: Path, target: Target, iterations: int) -> Template:
    """Take a template's global parameters and those of its first problem, and fit them to the target."""
    text = yaml_files.read_text(path)
    yaml_files.warn_of_quoted_numbers(text, path)
    try:
        config = msgspec.convert(yaml_files.parse(text, path), _Config)
        group = msgspec.convert(config.benchmark_problems[0][1], _Group)
    except (msgspec.ValidationError, IndexError) as error:
        why = "BenchmarkProblems has no [ProblemType, group] pair" if isinstance(error, IndexError) else error
        raise InputError(
            f"{path} is not a Tensile config: {why}. Leave out --tensile-config to use ours"
        ) from None
    listed = (group.benchmark_common_parameters or []) + (group.fork_parameters or [])
    forks = {name: values for item in listed for name, values in item.items() if name not in _SEARCHED}
    if empty := [name for name, values in forks.items() if not values]:
        raise InputError(f"{path} gives no value for {empty[0]}")
    forks |= {"WorkGroupMappingXCC": [target.xccs], "WorkGroupMappingXCCGroup": [target.cus]}
    settings = dict(config.global_parameters or {})
    settings |= {
        "NumElementsToValidate": settings.get("NumElementsToValidate") or _VALIDATED_ELEMENTS,
        "NumWarmups": 20,
        "EnqueuesPerSync": min(20, iterations),
        "MaxEnqueuesPerSync": iterations,
        "MinFlopsPerSync": FLOPS_PER_TIMING,
        "MaxWorkspaceSize": target.workspace,
        # Speeds are then in GFLOPS. Otherwise Tensile 6.4 asks on stdin when it cannot read the clock.
        "UseEffLike": False,
    }
    if target.version == "current":
        _modernise(path, settings, forks)
    final = group.benchmark_final_parameters or []
    return Template(
        settings, forks, [item for item in final if not {"ProblemSizes", "BiasTypeArgs"} & set(item)]
    )


def _modernise(path: Path, settings: dict[str, Any], forks: dict[str, list[Any]]) -> None:
    dropped = [name for name in _GONE for held in (settings, forks) if held.pop(name, None) is not None]
    if dropped:
        logging.getLogger(__name__).warning(
            f"left out {', '.join(dropped)} of {path}: the current Tensile does not know them. "
            "For ROCm 6.4, add --tensile-version 6.4"
        )
    # It also checks the types of values.
    if isinstance(settings.get("BoundsCheck"), bool):
        settings["BoundsCheck"] = int(settings["BoundsCheck"])
