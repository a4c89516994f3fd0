"""Reads tuning configs as Tensile does, and makes small logic files."""

import itertools
from dataclasses import dataclass

import yaml


def load(path):
    return yaml.load(path.read_text(), yaml.CSafeLoader)


@dataclass
class ReadGroup:
    problem_type: dict
    sizes: list
    forks: dict
    entries: list

    @property
    def solutions(self):
        mixes = [dict(zip(self.forks, mix, strict=True)) for mix in itertools.product(*self.forks.values())]
        return [mix | entry for entry in self.entries for mix in mixes]

    @property
    def instructions(self):
        named = self.forks.get("MatrixInstruction") or [entry["MatrixInstruction"] for entry in self.entries]
        return set(map(tuple, named))


def groups_in(*paths):
    found = []
    for path in paths:
        for problem_type, *groups in load(path)["BenchmarkProblems"]:
            for group in groups:
                forks = {name: values for item in group["ForkParameters"] for name, values in item.items()}
                (entries,) = forks.pop("Groups", [[{}]])
                sizes = [
                    tuple(size["Exact"]) for size in group["BenchmarkFinalParameters"][0]["ProblemSizes"]
                ]
                found.append(ReadGroup(problem_type, sizes, forks, entries))
    return found


def solution(instruction=(16, 16, 16, 1, 1, 2, 2, 2, 2), depth=64, **more):
    return {
        "MatrixInstruction": list(instruction[:4]),
        "MIBlock": [*instruction[:5], 1],
        "MIWaveTile": list(instruction[5:7]),
        "MIWaveGroup": list(instruction[7:]),
        "DepthU": depth,
        "GlobalSplitU": 1,
        **more,
    }


def write_logic(
    path, table, *, arch="gfx942", cus=None, mapping=False, kind="Equality", device="0049", **problem_type
):
    """`table` lists (size, solution, efficiency)."""
    problem_type = {"OperationType": "GEMM", "DataType": 4, "DestDataType": 4, **problem_type}
    solutions = [{**each, "SolutionIndex": index} for index, (_, each, _) in enumerate(table)]
    rows = [[list(size), [index, efficiency]] for index, (size, _, efficiency) in enumerate(table)]
    if mapping:
        document = {
            "MinimumRequiredVersion": "4.33.0",
            "ScheduleName": "x",
            "ArchitectureName": arch,
            "CUCount": cus,
            "ProblemType": problem_type,
            "DefaultSolution": {"GlobalSplitU": 1},
            "Solutions": [
                {k: v for k, v in each.items() if (k, v) != ("GlobalSplitU", 1)} for each in solutions
            ],
            "ExactLogic": rows,
            "LibraryType": kind,
        }
    else:
        named = {"Architecture": arch, "CUCount": cus} if cus else arch
        head = [{"MinimumRequiredVersion": "4.33.0"}, "x", named, [f"Device {device}"], problem_type]
        document = [*head, solutions, [2, 3, 0, 1], rows, None, None, "DeviceEfficiency", kind]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.dump(document, Dumper=yaml.CSafeDumper, default_flow_style=None, sort_keys=False))
    return path
