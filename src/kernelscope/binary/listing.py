"""One kernel's assembly, with its summary."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import takewhile, zip_longest
from pathlib import Path

import msgspec

from kernelscope.binary.disassembly import disassemble
from kernelscope.binary.disassembly.instruction import Instruction
from kernelscope.binary.elf import Elf
from kernelscope.binary.loops import find_loops
from kernelscope.binary.occupancy import LaunchConfig, Occupancy, occupancy
from kernelscope.binary.place import read_place
from kernelscope.core.errors import InputError
from kernelscope.core.kernel import Kernel
from kernelscope.core.stored import load_table

MATRIX = "matrix"
_LOCAL = "local memory"
_POLLING_INSTRUCTIONS = 4
# A binary names these files, so nothing but source code is read and shown.
_SOURCE_SUFFIXES = {".c", ".cc", ".cl", ".cpp", ".cu", ".cuh", ".cxx", ".h", ".hip", ".hpp", ".inl", ".py"}
_MAX_SOURCE_BYTES = 1 << 23


class Loop(msgspec.Struct, frozen=True, kw_only=True):
    """A loop. Its counts include the loops within it, and an outermost one has depth 1."""

    label: str
    address: int
    last_address: int
    depth: int
    instructions: int
    mix: dict[str, int]
    matrix_instructions: dict[str, int]
    samples: int | None = None


class Sampling(msgspec.Struct, frozen=True, kw_only=True):
    """A kernel's samples. `unplaced` of them belong to no instruction of the listing."""

    samples: int
    dispatches: int
    stalls: dict[str, int]
    unplaced: int


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """Counts of instructions in the code, not of those that run. A loop comes before those within it."""

    mix: dict[str, int]
    matrix_instructions: dict[str, int]
    loops: list[Loop]
    # Loads and stores of a thread's own memory, where spilled registers and indexed arrays go.
    local_memory_instructions: int
    occupancy: Occupancy | None
    sampling: Sampling | None = None

    @property
    def is_sampled(self) -> bool:
        """Whether most of the kernel's samples lie on its instructions."""
        return self.sampling is not None and self.sampling.samples > 2 * self.sampling.unplaced

    @property
    def hot_loop(self) -> Loop | None:
        """The loop that takes the time. Without samples: the innermost with most matrix work, else with arithmetic."""
        if self.is_sampled:
            return _most_sampled(self.loops)
        # A loop that only polls a barrier or prefetches can lie within the one that does the work.
        longer = [loop for loop in self.loops if loop.instructions > _POLLING_INSTRUCTIONS]
        working = (
            [loop for loop in self.loops if MATRIX in loop.mix]
            or [loop for loop in longer if "floating point" in loop.mix]
            or longer
        )
        innermost = (a for a, b in zip_longest(working, working[1:]) if not b or b.depth <= a.depth)
        return max(innermost, key=lambda x: (x.mix.get(MATRIX, 0), x.depth, x.instructions), default=None)


def _most_sampled(loops: Sequence[Loop]) -> Loop | None:
    """Take the loop with most samples or, in its place, the deepest within it that has over half of them."""
    top = max(loops, key=lambda loop: loop.samples or 0, default=None)
    if not top or not (total := top.samples):
        return None
    within = takewhile(lambda loop: loop.depth > top.depth, loops[loops.index(top) + 1 :])
    return max(
        (loop for loop in within if 2 * (loop.samples or 0) > total), key=lambda x: x.depth, default=top
    )


class Listing(msgspec.Struct, frozen=True, kw_only=True):
    """A kernel's whole assembly. `sources` has the text of each `file:line` that is on this machine."""

    kernel: Kernel
    disassembler: str
    passed_over: list[str]
    summary: Summary | None
    instructions: list[Instruction]
    sources: dict[str, str]


def make_listing(kernel: Kernel, launch: LaunchConfig) -> Listing:
    """Disassemble a kernel and sum it up. PTX gets no summary: it is not what runs."""
    data = read_place(Path(kernel.file), kernel.place)
    try:
        found = disassemble(kernel, data)
        fits = None if kernel.is_ptx else occupancy(kernel, Elf(data), launch)
    except InputError as error:
        raise InputError(f"{kernel.file}: {error}") from None
    return Listing(
        kernel=kernel,
        disassembler=found.disassembler,
        passed_over=found.passed_over,
        summary=None if kernel.is_ptx else summarise(found.instructions, kernel, fits),
        instructions=found.instructions,
        sources=_source_texts({i.source for i in found.instructions if i.source}),
    )


def summarise(instructions: Sequence[Instruction], kernel: Kernel, fits: Occupancy | None = None) -> Summary:
    """Count instructions by kind, in the whole kernel and in each loop."""
    opcodes = [instruction.opcode for instruction in instructions]
    kinds = [kind_of(opcode, kernel.is_amd) for opcode in opcodes]
    if kernel.is_amd and kernel.stack_bytes:
        # Before gfx940, scratch memory is reached through the buffer that s[0:3] describes.
        for at, instruction in enumerate(instructions):
            if instruction.text.startswith("buffer_") and ", s[0:3], " in instruction.text:
                kinds[at] = _LOCAL

    def counts(indices: Sequence[int]) -> tuple[dict[str, int], dict[str, int]]:
        matrix = Counter(opcodes[at] for at in indices if kinds[at] == MATRIX)
        return dict(Counter(kinds[at] for at in indices).most_common()), dict(matrix.most_common())

    bodies, loops = find_loops(instructions), []
    # Each loop's heads from the outermost down. A loop's head may lie after those of the loops within it.
    largest_first = sorted(bodies, key=lambda head: -len(bodies[head]))
    nests = {head: [outer for outer in largest_first if head in bodies[outer]] for head in bodies}
    for head in sorted(bodies, key=nests.__getitem__):
        members = sorted(bodies[head])
        mix, matrix = counts(members)
        loop = Loop(
            label=instructions[head].label or f"{instructions[head].address:#x}",
            address=instructions[head].address,
            last_address=instructions[members[-1]].address,
            depth=len(nests[head]),
            instructions=len(members),
            mix=mix,
            matrix_instructions=matrix,
        )
        loops.append(loop)
    mix, matrix = counts(range(len(instructions)))
    return Summary(
        mix=mix,
        matrix_instructions=matrix,
        loops=loops,
        local_memory_instructions=mix.get(_LOCAL, 0),
        occupancy=fits,
    )


@cache
def kind_of(opcode: str, amd: bool) -> str:
    """Name the kind of an instruction, as opcodes.toml does."""
    patterns = _patterns()["amd" if amd else "nvidia"]
    return next((kind for kind, pattern in patterns.items() if re.match(pattern, opcode)), "other")


@cache
def _patterns() -> dict[str, dict[str, str]]:
    return load_table("kernelscope.binary", "opcodes.toml", dict[str, dict[str, str]])


def _source_texts(places: set[str]) -> dict[str, str]:
    texts, files = {}, {}
    for place in sorted(places):
        name, _, number = place.rpartition(":")
        if name not in files:
            files[name] = _source_lines(Path(name))
        if 0 < int(number) <= len(files[name]):
            texts[place] = files[name][int(number) - 1].strip()
    return texts


def _source_lines(path: Path) -> list[str]:
    try:
        if path.suffix in _SOURCE_SUFFIXES and path.is_file() and path.stat().st_size <= _MAX_SOURCE_BYTES:
            return path.read_text("utf-8-sig", errors="replace").split("\n")
    except (OSError, ValueError):
        pass
    return []
