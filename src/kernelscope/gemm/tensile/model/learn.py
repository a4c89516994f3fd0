"""Collects the winners in the logic files of a user's hipBLASLt checkout."""

import logging
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from kernelscope.core.errors import InputError, Progress
from kernelscope.core.files import open_text
from kernelscope.gemm.tensile import yaml_files
from kernelscope.gemm.tensile.logic import Header, Solution, read_header, read_logic
from kernelscope.gemm.tensile.model.winners import Shape, Winner
from kernelscope.gemm.tensile.problem import Problem, Size
from kernelscope.gemm.tensile.rules import MAX_WAVE_TILE, Instruction
from kernelscope.gemm.tensile.target import architectures

# Tensile's type codes. Which of the 8-bit floats it is makes no difference to a tile.
_TYPES = {0: "f32", 1: "f64", 4: "f16", 6: "i32", 7: "bf16", 8: "i8"} | dict.fromkeys(range(11, 19), "f8e4m3")
_XF32 = 10
# Most of a file is plain values of solutions that are not needed here, and would be slow to parse.
_UNNEEDED = re.compile(r"\n {2,}(?!DepthU:|GlobalSplitU:|Architecture:|CUCount:)\w+: [^\n&\[{},]+(?=\n)")
_CUS_IN_PATH = re.compile(r"(\d+)cu\b", re.IGNORECASE)


def winners_in(folder: Path, arch: str, element_bytes: Collection[int], progress: Progress) -> list[Winner]:
    """Find the winners for a target and element sizes. GridBased tables serve where Equality has none."""
    if not folder.exists():
        raise InputError(f"{folder} does not exist. --logic takes a hipBLASLt checkout or a folder in it")
    paths = sorted(folder.rglob("*.yaml*")) if folder.is_dir() else [folder]
    found: dict[tuple[int, str], list[tuple[Header, Problem]]] = {}
    for done, path in enumerate(paths):
        progress("looking for logic files", done, len(paths))
        if (header := _header_for(path, arch)) and (problem := _problem(header)):
            found.setdefault((problem.element_bytes, header.library_type), []).append((header, problem))
    files = [
        file
        for size in sorted(element_bytes)
        for file in found.get((size, "Equality")) or found.get((size, "GridBased"), [])
    ]
    winners = []
    for done, (header, problem) in enumerate(files):
        progress("reading winners", done, len(files))
        try:
            winners += list(_winners(header, problem))
        except InputError as error:
            logging.getLogger(__name__).warning(f"{error}. It is left out")
    if not winners:
        logging.getLogger(__name__).warning(
            f"{folder} has no {arch} winners for these types: using ours alone"
        )
    return winners


def _header_for(path: Path, arch: str) -> Header | None:
    try:
        with open_text(path) as stream:
            start = stream.read(4096)
        header = read_header(path) if arch in start and "BenchmarkProblems" not in start else None
    except InputError:
        return None
    return header if header and header.arch == arch else None


def _problem(header: Header) -> Problem | None:
    given = header.problem_type
    inputs, result = (_TYPES.get(code) if isinstance(code, int) else None for code in _codes(header))
    if not inputs or not result or inputs == "i32" or given.get("Sparse") or given.get("GroupedGemm"):
        return None
    math = "tf32" if given.get("F32XdlMathOp") == _XF32 else "f8" if inputs == "f8e4m3" else inputs
    return Problem(inputs, inputs, result, math, bool(given.get("TransposeA")), bool(given.get("TransposeB")))


def _codes(header: Header) -> tuple[object, object]:
    inputs = header.problem_type.get("MacDataTypeA", header.problem_type.get("DataType"))
    return inputs, header.problem_type.get("DestDataType", inputs)


def _winners(header: Header, problem: Problem) -> Iterator[Winner]:
    logic = read_logic(header.path, _UNNEEDED.sub("", yaml_files.read_text(header.path)))
    in_path = _CUS_IN_PATH.search("/".join(header.path.parts[-3:-1]))
    cus = header.cus or (int(in_path[1]) if in_path else architectures()[header.arch].full_cus)
    instructions = [_instruction(solution) for solution in logic.solutions]
    for size, position, _ in logic.rows:
        solution = logic.solutions[position]
        depth, split = solution.get("DepthU", 0), solution.get("GlobalSplitU", 1)
        if (instruction := instructions[position]) and len(size) > 3 and type(depth) is type(split) is int:
            yield Winner(Shape(header.arch, cus, problem, Size(*size[:4])), instruction, depth, max(1, split))


def _instruction(solution: Solution) -> Instruction | None:
    try:
        numbers = list(solution["MatrixInstruction"])
        if len(numbers) == 4:
            numbers += [
                solution.get("MIBlock", [1] * 6)[4],
                *solution["MIWaveTile"],
                *solution["MIWaveGroup"],
            ]
        instruction = Instruction(*map(int, numbers))
    except (KeyError, TypeError, ValueError, IndexError):
        # It uses no MFMA.
        return None
    sound = min(instruction) > 0 and instruction.blocks_m <= instruction.blocks
    return instruction if sound and max(instruction[3:]) <= MAX_WAVE_TILE else None
