"""Writes a tuning config. Its text is put together here: a YAML library takes seconds over a grid."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

from kernelscope.gemm.tensile import yaml_files
from kernelscope.gemm.tensile.problem import Problem, Size
from kernelscope.gemm.tensile.target import Target
from kernelscope.gemm.tensile.template import Template

LibraryType = Literal["Equality", "GridBased"]
# One item of `Groups`: the parameters that go together.
Entry = dict[str, Any]

FIRST_WORDS = "# Written by kernelscope gemm tensile"
# A config as we write it has no other comment.
MARK = rb"%b[^#]*\Z" % FIRST_WORDS.encode()
# These reach a kernel as arguments, so their values share one build.
_ARGUMENTS = ("GlobalSplitU", "StaggerU", "StaggerUStride", "StaggerUMapping", "WorkGroupMapping")
# The kernels read their scales swizzled. Random scales let validation notice a wrong one.
_MX_SETTINGS = {"MXScaleFormat": 1, "DataInitTypeMXSA": 3, "DataInitTypeMXSB": 3}


@dataclass(frozen=True)
class Group:
    """Sizes that are tuned together. Tensile times each entry, with each mix of the forks, on each size."""

    problem: Problem
    sizes: list[Size]
    forks: dict[str, list[Any]]
    entries: list[Entry]

    @property
    def candidates(self) -> int:
        """The solutions that Tensile is asked for."""
        return max(1, len(self.entries)) * math.prod(map(len, self.forks.values()))

    @property
    def instructions(self) -> int:
        """The distinct MatrixInstructions among them."""
        named = {str(entry["MatrixInstruction"]) for entry in self.entries}
        return len(named or self.forks["MatrixInstruction"])

    @cached_property
    def kernels(self) -> int:
        """The kernels that it has to build."""
        built = {str([item for item in entry.items() if item[0] not in _ARGUMENTS]) for entry in self.entries}
        variants = (len(values) for name, values in self.forks.items() if name not in _ARGUMENTS)
        return max(1, len(built)) * math.prod(variants)


def config_text(
    groups: Sequence[Group], template: Template, target: Target, library_type: LibraryType
) -> str:
    """Write a whole config."""
    # Tensile names result files by problem type and group number, so a type listed twice loses results.
    by_type = defaultdict(list)
    for group in groups:
        by_type[yaml_files.one_line(group.problem.config(target))].append(group)
    # The current Tensile takes only a name, and adds the count itself.
    counted = target.version == "6.4" and target.logic_cus
    chips = [target.chip] if target.chip else target.facts.device_names
    logic = {
        "ScheduleName": target.facts.schedule,
        "ArchitectureName": {"Architecture": target.arch, "CUCount": target.cus} if counted else target.arch,
        "DeviceNames": [f"Device {name}" for name in chips],
        "LibraryType": library_type,
    }
    version = (
        "the current Tensile" if target.version == "current" else f"the Tensile of ROCm {target.version}"
    )
    lines = [f"{FIRST_WORDS} for {version}, on {target.arch} with {target.cus} CUs.", "GlobalParameters:"]
    settings = template.global_parameters
    if any(group.problem.scale_ab == "block" for group in groups):
        settings = _MX_SETTINGS | settings
    lines += [f"  {_pair(name, value)}" for name, value in settings.items()]
    lines += ["LibraryLogic:", *(f"  {_pair(name, value)}" for name, value in logic.items())]
    lines.append("BenchmarkProblems:")
    for problem_type, its_groups in by_type.items():
        lines.append(f"- - {problem_type}")
        for group in its_groups:
            lines += _group_lines(group, template, target)
    return "\n".join(lines) + "\n"


def _group_lines(group: Group, template: Template, target: Target) -> list[str]:
    forks = dict(group.forks)
    lines = ["  - BenchmarkCommonParameters:"]
    lines.append(f"    - {_pair('KernelLanguage', forks.pop('KernelLanguage', ['Assembly']))}")
    lines += ["    BenchmarkFinalParameters:", "    - ProblemSizes:"]
    lines += [f"      - Exact: {list(size)}" for size in group.sizes]
    if group.problem.bias_type:
        # Each further bias type would time every candidate again.
        lines.append(f"    - BiasTypeArgs: [{group.problem.config(target)['BiasDataTypeList'][0]}]")
    lines += [f"    - {yaml_files.one_line(item)}" for item in template.final]
    lines += ["    ForkParameters:", *(f"    - {_pair(name, values)}" for name, values in forks.items())]
    if group.entries:
        maps = [", ".join([f"{name}: {value}" for name, value in entry.items()]) for entry in group.entries]
        lines += ["    - Groups:", "      - - {" + "}\n        - {".join(maps) + "}"]
    return lines


def _pair(name: str, value: Any) -> str:
    if isinstance(value, list) and all(type(item) in (int, str, bool) for item in value):
        return _flat_pair(name, *value)
    return yaml_files.one_line({name: value})[1:-1]


@lru_cache(maxsize=1024, typed=True)
def _flat_pair(name: str, *values: object) -> str:
    return yaml_files.one_line({name: list(values)})[1:-1]
